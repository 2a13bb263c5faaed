"""The slots of any number of inputs, answered a window at a time, so that memory does not follow their length."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from speechlm.errors import InputError
from speechlm.inference.engine import Piece
from speechlm.inference.jobs import Call, Job, Slot, job_of
from speechlm.inference.options import Options
from speechlm.inference.results import Segment
from speechlm.inference.segmentation import halves
from speechlm.progress import report
from speechlm.tasks import Tag

_BATCHES_AHEAD = 4  # short inputs are read until there are this many batches to sort by length
_MOST_HYPOTHESES = 64  # in a batch, since each has a row of the cache


def answered(call: Call, sources: Iterable[Any]) -> Iterator[Slot | Job]:
    """For each input in turn, its slots with their segments, and then its job."""
    window: list[Slot | Job] = []
    size, slots = call.options.batch_size, 0
    for source in sources:
        job, own = Job(call, source), 0
        for slot in job.slots():
            # A recording's pieces are much of a length, so one batch of them is enough to start on.
            if own >= size * (1 if call.tag.hears else _BATCHES_AHEAD):
                job.long = True
                yield from _finished(call, window)
                window, slots, own = [], 0, 0
            window.append(slot)
            slots, own = slots + 1, own + 1
        window.append(job)
        if (slots := slots + (not own)) >= _BATCHES_AHEAD * size or job.long:
            yield from _finished(call, window)
            window, slots = [], 0
    yield from _finished(call, window)


def _finished(call: Call, window: Sequence[Slot | Job]) -> list[Slot | Job]:
    with call.turn():
        heard = [slot for slot in _waiting(window) if slot.job.sentences]
        transcribing = replace(call, tag=Tag(("ASR",), call.tag.source), options=_transcribing(call.options))
        _answer(transcribing, heard)
        window = _heard_again(transcribing, window)
        items = [item for each in window for item in _regrouped(each)]
        for slot in _waiting(items):
            try:
                slot.job.prepare(slot)
            except InputError as error:
                slot.job.error = error
        for regrouped in (False, True):
            slots = [slot for slot in _waiting(items) if bool(slot.job.sentences) == regrouped]
            _answer(call, slots)
        if call.tag.tasks == ("ASR",) and call.options.nbest == 1 and not call.options.prefix:
            items = _heard_again(call, items)
        if call.counts and window and (job := job_of(window[-1])).long:
            report("Segments", *job.progress())
    return items


def _transcribing(options: Options) -> Options:
    """The options that are meant for the last text part are kept from the transcript."""
    return replace(options, temperature=0, nbest=1, prefix="", terms=None)


def _heard_again(call: Call, items: Sequence[Slot | Job]) -> list[Slot | Job]:
    """A transcript that went astray is replaced by those of its piece's halves, if one of them does not."""
    again = {
        item: [Slot(item.job, Piece(half.audio, doubtful=half.doubtful), clip=half) for half in halves(item.clip)]
        for item in items
        if isinstance(item, Slot) and item.clip and _astray(item)
    }
    _answer(replace(call, counts=False), [half for slots in again.values() for half in slots])
    better: dict[Slot | Job, list[Slot]] = {
        slot: slots
        for slot, slots in again.items()
        if any(half.segment and not half.segment.warnings for half in slots)
    }
    return [each for item in items for each in better.get(item, [item])]


def _astray(slot: Slot) -> bool:
    kinds = {problem.kind for problem in slot.segment.warnings} if slot.segment else set()
    return bool(kinds) and kinds <= {"loop", "length", "mismatch"}


def _waiting(items: Iterable[Slot | Job]) -> list[Slot]:
    return [item for item in items if isinstance(item, Slot) and item.piece and not item.job.error]


def _regrouped(item: Slot | Job) -> list[Slot | Job]:
    job = job_of(item)
    if not job.sentences or job.error:
        return [item]
    if isinstance(item, Job):
        return [*(_sentence(job, segment) for segment in job.sentences.flush()), job]
    assert item.clip and item.segment
    return [_sentence(job, segment) for segment in job.sentences.push(item.clip, item.segment)]


def _sentence(job: Job, heard: Segment) -> Slot:
    piece = Piece(heard.audio, transcript=heard.text) if heard.audio else None
    return Slot(job, piece, replace(heard, audio=None))


def _answer(call: Call, slots: list[Slot]) -> None:
    todo = sorted(((slot, slot.piece) for slot in slots if slot.piece), key=lambda pair: -_length(pair[1]))
    size, counted = batch_size(call.options), call.counts and not any(slot.job.long for slot in slots)
    for start in range(0, len(todo), size):
        if counted:
            report("Segments", start, len(todo))
        batch, pieces = zip(*todo[start : start + size], strict=True)
        for slot, segment in zip(batch, call.engine.answer(call.tag, pieces, call.options), strict=True):
            slot.fill(segment)
        if counted:
            report("Segments", start + len(batch), len(todo))


def batch_size(options: Options) -> int:
    beams = max(options.beams, options.nbest)
    return options.batch_size if beams == 1 else min(options.batch_size, _MOST_HYPOTHESES // beams)


def _length(piece: Piece) -> int:
    return len(piece.source if isinstance(piece.source, str) else piece.source.samples)
