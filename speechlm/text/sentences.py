"""Cutting long text into pieces of a length that a model knows."""

import regex

_TITLES = "Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Gen|Sen|Rep|Gov|Capt|Lt|Col|Sgt|Rev|vs|cf|MM|Mme|Mlle|Sra|Srta|av|apr"
_SENTENCE_END = regex.compile(
    rf"""(?x)
    (?<= [\p{{Sentence_Terminal}}] (?: ["'’”)\]] | \ ?» ){{0,4}} )
    (?<! \b(?: {_TITLES} | \p{{Lu}} | \p{{L}}\.\p{{L}} ) \. )    # a title or an initial
    (?<! ^\d{{1,3}}\. )                                           # the number of a list item
    (?! (?<= \b(?:No|no|pp?|[Ff]ig|[Vv]ol)\. ) \ \d )
    (?! (?<= (?: \.\. | ["'’”»)\]] | \b(?:etc|approx|Inc|Ltd|Co) ) \.? ) \ \p{{Ll}} )
    \ (?![»,;:!?])
    | (?<=[。！？])\ ?(?![」』。！？])
    """
)
_ENDED = regex.compile(r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"'\s]*$")
# Where an overlong sentence may be cut, best first.
_BREAKS = tuple(
    regex.compile(pattern)
    for pattern in (r"(?<=[;:]) | (?=[—–-] )", r"(?<=,) |(?<=[，、；])", r"(?<!\d) (?![!?;:»])", " ", r"\X\K")
)


def ends_sentence(text: str) -> bool:
    return bool(_ENDED.search(text[-40:]))


def split_sentences(line: str, limit: int) -> list[str]:
    """The sentences of one line of text, each cut further until it has at most `limit` characters."""
    sentences = _SENTENCE_END.split(" ".join(line.split()))
    return [piece for sentence in sentences for piece in shorten(sentence, limit)]


def shorten(sentence: str, limit: int) -> list[str]:
    """Pieces of about equal length, cut at the strongest break near each ideal place."""
    pieces, start = [], 0
    while (left := len(sentence) - start) > limit:
        ideal = left / -(-left // limit)
        window = sentence[start : start + limit + 1]
        low, high = limit // 4, min(limit, left - limit // 4)
        cut = limit
        for pattern in _BREAKS:
            if places := [found.end() for found in pattern.finditer(window) if low < found.end() <= high]:
                cut = min(places, key=lambda place: abs(place - ideal))
                break
        pieces.append(window[:cut])
        start += cut
    return [piece.strip() for piece in (*pieces, sentence[start:]) if piece.strip()]
