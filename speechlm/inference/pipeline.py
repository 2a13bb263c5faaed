"""What `speechlm.load()` returns: any number of inputs of any length, batched through an engine."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, overload

from speechlm.audio import Audio, AudioSource
from speechlm.errors import BatchError, InputError, OptionError
from speechlm.inference import jobs
from speechlm.inference.engine import Engine, Piece
from speechlm.inference.options import Options
from speechlm.inference.results import Result
from speechlm.progress import Listener, listening, report
from speechlm.storage.files import PathLike
from speechlm.tasks import Tag, parse_tag

if TYPE_CHECKING:
    from speechlm.inference.live import Stream

_BATCHES_AHEAD = 4  # inputs are read until there are this many batches to sort by length
_LONGEST_PREFIX = 1000
_MOST_HYPOTHESES = 64  # in a batch, since each has a row of the cache


@dataclass(frozen=True)
class _Call:
    tag: Tag
    chain: Tag
    options: Options
    voice: Audio | None
    progress: Listener | None


class SpeechLM:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._busy = threading.RLock()

    @property
    def tags(self) -> list[str]:
        """Those that it was trained on."""
        return [str(tag) for tag in self.engine.tags]

    @overload
    def run(self, tag: str | Tag, source: list[Any], **options: Any) -> list[Result]: ...
    @overload
    def run(self, tag: str | Tag, source: Any, **options: Any) -> Result: ...
    def run(self, tag: str | Tag, source: Any, **options: Any) -> Result | list[Result]:
        """Answer one input, or a list of them. The keywords are those of `run_each`.

        If some of a list cannot be read, the rest are finished, and a `BatchError` carries them.
        """
        outcomes = list(self.run_each(tag, source if isinstance(source, list) else [source], **options))
        errors = [outcome for outcome in outcomes if isinstance(outcome, InputError)]
        if errors and isinstance(source, list):
            raise BatchError(f"{len(errors)} of {len(outcomes)} inputs failed; the first: {errors[0]}", outcomes)
        if errors:
            raise errors[0]
        results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
        return results if isinstance(source, list) else results[0]

    def run_each(
        self,
        tag: str | Tag,
        sources: Iterable[Any],
        *,
        voice: AudioSource | None = None,
        progress: Listener | None = None,
        **options: Any,
    ) -> Iterator[Result | InputError]:
        """Yield each input's result, or the error that kept it from being read, in order and a batch at a time.

        `voice` is a recording of the speaker to use. The other keywords are the fields of `Options`.
        """
        names = [option.name for option in fields(Options)]
        if unknown := sorted(options.keys() - names):
            raise OptionError(f"there is no option {unknown[0]}; the options are voice, progress, {', '.join(names)}")
        if isinstance(sources, str | bytes):
            raise InputError("run_each takes a collection of inputs; use run for one")
        tag, settings = parse_tag(tag), Options(**options)
        chain = self.engine.chain(tag, settings)
        if len(settings.prefix) > _LONGEST_PREFIX:
            raise OptionError(f"the prefix has {len(settings.prefix)} characters; the limit is {_LONGEST_PREFIX}")
        if voice is not None and not tag.speaks:
            raise OptionError(f"a voice is for tasks that make speech, and {tag} makes none")
        with self._busy, listening(progress):
            prompt = None if voice is None else jobs.voice_prompt(voice, self.engine)
        return self._outcomes(_Call(tag, chain, settings, prompt, progress), sources)

    def stream(self, tag: str | Tag, source: Any = None, **options: Any) -> "Stream":
        """Answer speech or text while it is still arriving. The arguments are those of `Stream`."""
        from speechlm.inference.live import Stream

        return Stream(self, tag, source, **options)

    def save(self, folder: PathLike, *, compact: bool = False) -> None:
        """Write a model folder: whole and self-contained, or compact, as a difference from hub weights."""
        self.engine.save(folder, compact=compact)

    def _outcomes(self, call: _Call, sources: Iterable[Any]) -> Iterator[Result | InputError]:
        waiting: list[jobs.Job | InputError] = []
        slots = 0
        for source in sources:
            waiting.append(job := self._job(call, source))
            slots += max(1, len(job.slots)) if isinstance(job, jobs.Job) else 1
            if slots >= _BATCHES_AHEAD * call.options.batch_size:
                yield from self._finished(call, waiting)
                waiting, slots = [], 0
        yield from self._finished(call, waiting)

    def _job(self, call: _Call, source: Any) -> jobs.Job | InputError:
        try:
            with self._busy, listening(call.progress):
                job = (jobs.speech_job if call.tag.hears else jobs.text_job)(source, call.tag, self.engine, call.voice)
        except InputError as error:
            return error
        for slot in job.slots:
            if slot.piece:
                slot.piece = replace(slot.piece, prefix=call.options.prefix)
                break
        return job

    def _finished(self, call: _Call, waiting: Sequence[jobs.Job | InputError]) -> list[Result | InputError]:
        todo = [(slot, slot.piece) for job in waiting if isinstance(job, jobs.Job) for slot in job.slots if slot.piece]
        options, beams = call.options, max(call.options.beams, call.options.nbest)
        size = options.batch_size if beams == 1 else min(options.batch_size, _MOST_HYPOTHESES // beams)
        todo.sort(key=lambda pair: -_length(pair[1]))
        with self._busy, listening(call.progress):
            for start in range(0, len(todo), size):
                report("Segments", start, len(todo))
                slots, pieces = zip(*todo[start : start + size], strict=True)
                for slot, segment in zip(slots, self.engine.answer(call.tag, pieces, call.options), strict=True):
                    slot.segment = segment
                report("Segments", start + len(slots), len(todo))
            return [
                jobs.finish(job, call.tag, call.chain, self.engine, call.options.nbest)
                if isinstance(job, jobs.Job)
                else job
                for job in waiting
            ]


def _length(piece: Piece) -> int:
    return len(piece.source if isinstance(piece.source, str) else piece.source.samples)
