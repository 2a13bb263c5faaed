"""Giving speech to segments that so far have only text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from speechlm.audio import Audio
from speechlm.inference.engine import Engine, Piece
from speechlm.inference.options import Options
from speechlm.inference.results import Segment
from speechlm.tasks import Tag
from speechlm.text.normalize import clean, has_words
from speechlm.text.sentences import split_sentences
from speechlm.text.spoken import spoken

_PAUSE = 0.1  # seconds between the sentences of one segment


def speak_texts(
    engine: Engine, language: str, segments: Sequence[Segment], pieces: Sequence[Piece], options: Options
) -> list[Segment]:
    """Each segment with its text, of any length, spoken in the voice of its piece."""
    tag = Tag(("TTS",), language)
    todo = [
        (row, Piece(sentence, voice=piece.voice))
        for row, (segment, piece) in enumerate(zip(segments, pieces, strict=True))
        for sentence in split_sentences(spoken(clean(segment.text), language), engine.limits(tag).characters)
        if has_words(sentence)
    ]
    options, said = replace(options, prefix="", terms=None, direct=False), [list[Segment]() for _ in segments]
    for start in range(0, len(todo), options.batch_size):
        rows, batch = zip(*todo[start : start + options.batch_size], strict=True)
        for row, sentence in zip(rows, engine.answer(tag, batch, options), strict=True):
            said[row].append(sentence)
    return [
        replace(segment, audio=_joined(parts), warnings=(*segment.warnings, *(p for s in parts for p in s.warnings)))
        for segment, parts in zip(segments, said, strict=True)
    ]


def _joined(sentences: list[Segment]) -> Audio | None:
    sounds = [sentence.audio for sentence in sentences if sentence.audio]
    if not sounds:
        return None
    pause = np.zeros(round(_PAUSE * sounds[0].rate), np.float32)
    return Audio(np.concatenate([part for sound in sounds for part in (pause, sound.samples)][1:]), sounds[0].rate)
