"""Transcripts through a translator: a sentence at a time, and over several readings of the speech."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Protocol

import numpy as np

from speechlm.inference import checks
from speechlm.inference.engine import Piece
from speechlm.inference.options import Options
from speechlm.inference.results import Alternative, Segment, best_combinations
from speechlm.inference.words import join_words, split_words
from speechlm.tasks import Tag
from speechlm.text.normalize import has_words
from speechlm.text.sentences import split_sentences

LONGEST = 300  # characters translated at a time


class Translator(Protocol):
    def answer(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[Segment]: ...


def translated(
    translator: Translator, tag: Tag, heard: Sequence[Segment], pieces: Sequence[Piece], options: Options
) -> list[Segment]:
    """Each heard segment with its translation. `tag` is of MT."""
    sentences = [
        _sentences(segment.text, piece, tag.source or "") for segment, piece in zip(heard, pieces, strict=True)
    ]
    todo = [piece for row in sentences for piece in row if has_words(str(piece.source))]
    size, options = options.batch_size, replace(options, direct=False)
    answers = (s for at in range(0, len(todo), size) for s in translator.answer(tag, todo[at : at + size], options))
    done = []
    for segment, piece, row in zip(heard, pieces, sentences, strict=True):
        parts = [next(answers) if has_words(str(p.source)) else _unchanged(p, tag.source or "") for p in row]
        whole = joined(parts, tag.target or "", options.nbest)
        whole = replace(whole, attended=_times(segment, row, parts, tag.source or "") if piece.attend else ())
        warnings = (*segment.warnings, *whole.warnings)
        done.append(replace(whole, transcript=segment.transcript, words=segment.words, warnings=warnings))
    return done


def joined(parts: list[Segment], language: str, nbest: int) -> Segment:
    """Consecutive translations as one."""
    text = join_words([part.text for part in parts if part.text], language)
    combinations = best_combinations(parts, nbest)
    choices = (Alternative(join_words(list(filter(None, texts)), language), score) for texts, score in combinations)
    problems = (problem for part in parts for problem in part.warnings)
    return Segment(text, translation=text, alternatives=tuple(choices), warnings=tuple(problems))


def rescored(
    translator: Translator, tag: Tag, heard: Sequence[Segment], pieces: Sequence[Piece], options: Options, weight: float
) -> list[Segment]:
    """Translate every alternative of each transcript. A translation scores the sum of the ways to reach it."""
    readings = [
        (row, choice) for row, segment in enumerate(heard) for choice in segment.alternatives or [Alternative("", 0)]
    ]
    sources = [replace(heard[row], text=choice.text, transcript=choice.text) for row, choice in readings]
    scored = replace(options, nbest=max(2, options.nbest))  # a translator gives scores only with alternatives
    answers = translated(translator, tag, sources, [pieces[row] for row, _ in readings], scored)
    ways: list[dict[str, list[tuple[float, Segment]]]] = [{} for _ in heard]
    for (row, reading), answer in zip(readings, answers, strict=True):
        for choice in answer.alternatives or [Alternative(answer.text, 0)]:
            ways[row].setdefault(choice.text, []).append((reading.score + weight * choice.score, answer))
    done = []
    for first, found in zip(heard, ways, strict=True):
        choices = [Alternative(text, float(np.logaddexp.reduce([s for s, _ in way]))) for text, way in found.items()]
        choices.sort(key=lambda choice: -choice.score)
        text, best = choices[0].text, max(found[choices[0].text], key=lambda way: way[0])[1]
        # The transcript stays the recognizer's best, whose words are the ones that were timed.
        best = replace(best, text=text, translation=text, transcript=first.transcript)
        done.append(replace(best, alternatives=checks.distinct(choices, options.nbest)))
    return done


def _sentences(text: str, piece: Piece, language: str) -> list[Piece]:
    """A prefix may reach past the first sentence, so it goes with as many as can be translated together."""
    first, *rest = split_sentences(text, LONGEST) or [""]
    while piece.prefix and rest and len(first) + len(rest[0]) < LONGEST:
        first = join_words([first, rest.pop(0)], language)
    later = [Piece(sentence, partial=piece.partial, attend=piece.attend) for sentence in rest]
    return [replace(piece, source=first, transcript=None), *later]


def _unchanged(piece: Piece, language: str) -> Segment:
    text = piece.prefix or str(piece.source)
    return Segment(text, attended=(0.0,) * len(split_words(text, language)))


def _times(heard: Segment, sentences: list[Piece], parts: list[Segment], language: str) -> tuple[float, ...]:
    """The translator tells which word of its sentence each word draws on, and the recognizer when that ends."""
    starts = accumulate((len(split_words(str(piece.source), language)) for piece in sentences), initial=0)
    places = [start + int(place) for start, part in zip(starts, parts, strict=False) for place in part.attended]
    ends = [word.end for word in heard.words] or [0.0]
    return tuple(ends[min(place, len(ends) - 1)] for place in places)
