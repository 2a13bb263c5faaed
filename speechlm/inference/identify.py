"""Which of an engine's languages a clip or a text is in."""

import math
from collections.abc import Sequence

from speechlm.audio import Audio
from speechlm.inference.engine import Engine, Piece
from speechlm.inference.options import Options
from speechlm.inference.unified import UnifiedEngine
from speechlm.model import Model
from speechlm.tasks import Tag


def text_language(engine: Engine, text: str, languages: Sequence[str]) -> str | None:
    """The likeliest of `languages`, or None if one of them is unknown. On a word or two, profiles do better."""
    profiles = (engine.model if isinstance(engine, UnifiedEngine) else Model()).profiles
    if language := profiles.likeliest(text, languages):
        return language
    import py3langid

    scores = dict(py3langid.rank(text))
    return max(languages, key=scores.__getitem__) if scores.keys() >= set(languages) else None


def speech_language(engine: Engine, clip: Audio, tags: Sequence[Tag], *, closed: bool = False) -> str:
    """The language of a few seconds of 16 kHz speech: the source of one of `tags`.

    An engine that has `identify` may name any other, unless the choice is `closed`.
    """
    languages = [tag.source or "" for tag in tags]
    if (identify := getattr(engine, "identify", None)) and ((heard := identify(clip)) in languages or not closed):
        return str(heard)
    if len(languages) == 1:
        return languages[0]
    if isinstance(engine, UnifiedEngine) and all(map(engine.model.tokenizer.spells, languages)):
        spelling = engine.model.tokenizer.tokenize([clip.samples])[0].spelling
        if language := engine.model.profiles.likeliest(spelling.text if spelling else "", languages):
            return language
    return max(tags, key=lambda tag: _reading(engine, clip, tag)).source or ""


def _reading(engine: Engine, clip: Audio, tag: Tag) -> tuple[int, float]:
    """How well the clip reads under a tag."""
    [segment] = engine.answer(tag, [Piece(clip)], Options(nbest=2))
    return -len(segment.warnings), segment.alternatives[0].score if segment.alternatives else -math.inf
