"""Case and punctuation for a transcript that has none, from a language model and the speaker's pauses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import regex

from speechlm.inference.results import Word
from speechlm.tasks import Tag
from speechlm.text.normalize import normalize

if TYPE_CHECKING:
    from speechlm.decoder.context import Context
    from speechlm.decoder.decoder import Decoder
    from speechlm.decoder.vocabulary import Token

_BEAMS = 2
_PAUSES = {"": 0.0, ",": 0.3, ".": 0.6, "?": 0.6}  # seconds that are usual after each mark
_PAUSE_WEIGHT = 8.0  # nats for each second that a pause differs from that
_CAPITAL_COST = 1.0  # nats, inside a sentence: the model is too ready to take a rare word for a name


@dataclass(frozen=True)
class _Draft:
    words: tuple[str, ...]
    tokens: list["Token"]
    score: float = 0.0
    row: int = 0  # of the cache


def is_bare(text: str) -> bool:
    """Whether it has letters of one case only, and no punctuation."""
    return (text.islower() or text.isupper()) and not regex.search(r"[\p{Sentence_Terminal},]", text)


def punctuated(words: Sequence[Word], language: str, decoder: "Decoder | None", given: int = 0) -> tuple[Word, ...]:
    """The same words, the first `given` of them unchanged. With no decoder, only pauses and rules decide."""
    from speechlm.decoder.context import Context

    context = Context(decoder.backend, 1, 64) if decoder else None
    drafts = [_Draft(tuple(word.text for word in words[:given]), [])]
    if decoder:  # asked to transcribe nothing, it is a model of how transcripts are written
        start = decoder.vocabulary.prompt(Tag(("ASR",), language), "")
        drafts = [replace(drafts[0], tokens=[*start, *decoder.vocabulary.part(" ".join(drafts[0].words))])]
    for index in range(given, len(words) + (given < len(words))):
        word = words[index].text.lower() if index < len(words) else None
        pause = words[index].start - words[index - 1].end if word and index else _PAUSES["."]
        grown = [
            (draft, mark, form)
            for draft in drafts
            for mark, form in _choices(draft.words, word, language, fixed=index == given)
        ]
        scored = _scored(grown, decoder, context)
        costs = [_cost(mark, form, pause) for _, mark, form in grown]
        drafts = [replace(draft, score=draft.score - cost) for draft, cost in zip(scored, costs, strict=True)]
        drafts = sorted(drafts, key=lambda draft: -draft.score)[:_BEAMS]
    return tuple(replace(word, text=text) for word, text in zip(words, drafts[0].words, strict=True))


def _choices(before: tuple[str, ...], word: str | None, language: str, *, fixed: bool) -> list[tuple[str, str]]:
    """Pairs of a mark for the word before, and a way to write this one."""
    if word is None:
        return [(".", ""), ("?", "")]
    capital = word[0].upper() + word[1:]
    forms = [capital] if language == "en" and normalize(f"so {word}", "en")[3] == "I" else [word, capital]
    if fixed:
        return [("", form) for form in (forms if before and before[-1][-1] not in ".!?" else [capital])]
    return [*((mark, form) for mark in ("", ",") for form in forms), (".", capital), ("?", capital)]


def _cost(mark: str, form: str, pause: float) -> float:
    is_name = mark in ("", ",") and form != form.lower() and form.partition("'")[0] != "I"
    return _PAUSE_WEIGHT * abs(min(pause, _PAUSES["."]) - _PAUSES[mark]) + _CAPITAL_COST * is_name


def _scored(grown: list[tuple[_Draft, str, str]], decoder: "Decoder | None", context: "Context | None") -> list[_Draft]:
    drafts = [
        replace(draft, words=(*draft.words[:-1], *(last + mark for last in draft.words[-1:]), *filter(None, [form])))
        for draft, mark, form in grown
    ]
    if not (decoder and context):
        return drafts
    added = [decoder.vocabulary.encode(f"{mark} {form}".rstrip()) for _, mark, form in grown]
    context.select([draft.row for draft in drafts])
    rows = list(enumerate(zip(drafts, added, strict=True)))
    logits = context.logits({row: ([*draft.tokens, *new[:-1]], len(new)) for row, (draft, new) in rows}, "text")
    head = decoder.vocabulary.heads["text"]
    for row, (draft, new) in rows:
        scores = logits[row] - logits[row].max(1, keepdims=True)
        chosen = scores[range(len(new)), [int((head == token).argmax()) for token in new]]
        score = draft.score + float((chosen - np.log(np.exp(scores).sum(1))).sum())
        drafts[row] = _Draft(draft.words, [*draft.tokens, *new], score, row)
    return drafts
