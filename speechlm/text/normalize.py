"""The one text normalizer: text as people type it becomes text as the decoder is trained on it."""

import unicodedata

import regex

_PLAIN_MARKS = str.maketrans(
    {
        **dict.fromkeys("‘’‚‛ʼ´`′", "'"),
        **dict.fromkeys("“”„‟″", '"'),
        **dict.fromkeys("‐‑‒−", "-"),
        "…": "...",
    }
)
# A flag, or a pictograph with its modifiers. Signs such as © count only when drawn as emoji.
_PICTURE = r"(?:\p{Emoji_Presentation}|[\p{Extended_Pictographic}--[©®™‼⁉]]|\p{Extended_Pictographic}(?=\uFE0F))"
EMOJI = regex.compile(rf"(?V1)(?:{_PICTURE}[\uFE0F\u200D]*)+")
# Terminal colours too. The two joiners are left in: they are part of the spelling of Persian and Indic words.
_INVISIBLE = regex.compile(r"(?V1)\x1b\[[\d;]*m|[[\p{Cc}\p{Cf}\p{Cs}\uFE0F]--[\s\u200C\u200D]]")
_WIDE_OR_JOINED = regex.compile(r"[\uFB00-\uFB06\uFF10-\uFF19\uFF21-\uFF3A\uFF41-\uFF5A]")
_ENDED = regex.compile(r"[\p{Sentence_Terminal},;:][\p{Pe}\p{Pf}\"'\s]*$")
_FIRST_LETTER = regex.compile(r"(^[^\p{L}\p{N}]*|[!?]\s+)(\p{Ll})(?!\p{Lu})")
_QUESTION = {
    "en": r"(?:who|what|where|when|why|how(?: much| many| long| old| far)?)(?:'s| (?:is|are|was|were|do|does|did|can"
    r"|could|will|would|should))|(?:is|are|am|was|were|does|did|can|could|will|would|should) (?:i|you|he|she|it|we"
    r"|they|this|that|there)|do (?:i|you|we|they)|what time",
    "fr": r"(?:qu')?est-ce|où (?:est|sont)|pourquoi|combien|quel(?:le)?s? (?:est|sont|heure)"
    r"|(?:(?:comment|où|quand|que) )?\p{L}+(?:ez-vous|[sx]-tu|-(?:t-)?(?:il|elle|on)s?)",
}


def clean(text: str) -> str:
    """One line of composed characters, with plain quotes, single spaces, and nothing invisible or pictorial."""
    text = _WIDE_OR_JOINED.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    text = _INVISIBLE.sub("", EMOJI.sub(" ", text))
    return " ".join(unicodedata.normalize("NFC", text).translate(_PLAIN_MARKS).split())


def normalize(text: str, language: str) -> str:
    """`clean`, then written as a sentence: no shouting, a capital first, a stop last."""
    text = clean(text)
    if not has_words(text):
        return text
    if text.isupper() and len(regex.findall(r"\p{Lu}", text)) > (1 if " " in text else 4):
        text = text.lower()
    if language == "en":
        text = regex.sub(r"(?<![\w.'-])i(?=[ ',]|$)", "I", text)
    text = _FIRST_LETTER.sub(lambda found: found[1] + found[2].title(), text)
    if not _ENDED.search(text[-40:]) and regex.search(r"[\p{Latin}\p{Cyrillic}\p{Greek}]", text):
        asks = language in _QUESTION and regex.match(rf"(?:{_QUESTION[language]})\b", text, regex.IGNORECASE)
        text += "?" if asks else "."
    text = regex.sub(r"([!?])[!?]+", r"\1", text)
    return regex.sub(r" ?([!?])(?!\w)", r" \1" if language == "fr" else r"\1", text)


def plain(text: str) -> str:
    """Lower case, with punctuation other than apostrophes turned into spaces: what WER compares."""
    return " ".join(regex.sub(r"[^\p{L}\p{M}\p{N}']", " ", clean(text).lower()).split())


def has_words(text: str) -> bool:
    return any(map(str.isalpha, text))
