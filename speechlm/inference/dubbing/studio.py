"""Giving the lines of a dub their translations and their speech, a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from speechlm.audio import Audio
from speechlm.inference.batching import batch_size
from speechlm.inference.engine import Piece
from speechlm.inference.jobs import Call
from speechlm.inference.results import Alternative, Segment
from speechlm.inference.speaking import speak_texts
from speechlm.inference.words import join_words
from speechlm.tasks import Tag
from speechlm.text.normalize import clean
from speechlm.text.numbers import lost_numbers
from speechlm.text.sentences import split_sentences
from speechlm.text.spoken import spoken

_CHOICES = 6
_LEAST_SHARE = 0.7  # of the best translation's length; under it, an alternative has left something out


@dataclass(eq=False)
class Line:
    segment: Segment
    until: float  # when the next line starts
    voice: Audio | None
    free: bool  # the model wrote it, so other words may be chosen


def translate(call: Call, lines: Sequence[Line]) -> None:
    """Fill in those that have only a transcript, which may have been edited to any length."""
    tag = Tag(("MT",), call.tag.source, call.tag.target)
    for line in lines:
        if line.free and line.segment.translation is None:
            texts = split_sentences(clean(line.segment.transcript or ""), call.engine.limits(tag).characters)
            parts = _translations(call, texts, 1)
            text = join_words([part.text for part in parts], tag.target or "")
            warnings = tuple(problem for part in parts for problem in part.warnings)
            line.segment = replace(line.segment, text=text, translation=text, warnings=warnings)


def speak(call: Call, lines: Sequence[Line], fastest: float) -> None:
    """A line that cannot end before the next one, even at the fastest pace, is tried in fewer words."""
    silent = [line for line in lines if line.segment.text and not line.segment.audio]
    written = {line: line.segment for line in silent}
    for line, segment in zip(silent, _spoken(call, silent, list(written.values())), strict=True):
        line.segment = segment
    for line in lines:
        line.segment = _trimmed(line.segment)
    if not call.regroups:
        return
    long = [line for line in silent if line.free and line.segment.transcript and _share(line, fastest) < 1]
    others = _translations(call, [line.segment.transcript or "" for line in long], _CHOICES)
    choices = {
        line: text
        for line, segment in zip(long, others, strict=True)
        if (text := _shorter(line, segment.alternatives, _share(line, fastest), call.tag))
    }
    drafts = [replace(written[line], text=text, translation=text) for line, text in choices.items()]
    for line, segment in zip(choices, map(_trimmed, _spoken(call, list(choices), drafts)), strict=True):
        if segment.audio and line.segment.audio and segment.audio.seconds < line.segment.audio.seconds:
            line.segment = segment


def _share(line: Line, fastest: float) -> float:
    """Of its speech, for which there is room."""
    audio = line.segment.audio
    return (line.until - (line.segment.start or 0)) * fastest / audio.seconds if audio and audio.seconds else 1


def _shorter(line: Line, alternatives: Sequence[Alternative], share: float, tag: Tag) -> str | None:
    """The likeliest that should fit, or else the shortest."""
    language, best = tag.target or "", line.segment.text
    length = max(1, len(spoken(best, language)))
    shares = {
        other.text: len(spoken(other.text, language)) / length
        for other in alternatives
        if not lost_numbers(best, language, other.text, language)
    }
    usable = [text for text, size in shares.items() if _LEAST_SHARE <= size < 1]
    return next((text for text in usable if shares[text] <= share), min(usable, key=shares.__getitem__, default=None))


def _translations(call: Call, texts: Sequence[str], nbest: int) -> list[Segment]:
    tag, options = Tag(("MT",), call.tag.source, call.tag.target), call.options
    options = replace(options, nbest=nbest, temperature=options.temperature * (nbest == 1))
    pieces, size = [Piece(text) for text in texts], batch_size(options)
    batches = (pieces[start : start + size] for start in range(0, len(pieces), size))
    return [segment for batch in batches for segment in call.engine.answer(tag, batch, options)]


def _spoken(call: Call, lines: Sequence[Line], segments: Sequence[Segment]) -> list[Segment]:
    pieces = [Piece("", voice=line.voice) for line in lines]
    said = speak_texts(call.engine, call.tag.target or "", segments, pieces, call.options)
    return [replace(segment, warnings=tuple(dict.fromkeys(segment.warnings))) for segment in said]


def _trimmed(segment: Segment) -> Segment:
    return replace(segment, audio=segment.audio and segment.audio.trimmed())
