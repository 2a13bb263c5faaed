"""What `speechlm.load()` returns: any number of inputs of any length, batched through an engine."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from itertools import chain
from typing import TYPE_CHECKING, Any, overload

from speechlm.audio import AudioSource
from speechlm.errors import BatchError, InputError, OptionError
from speechlm.inference import jobs
from speechlm.inference.answer import Answer
from speechlm.inference.batching import answered
from speechlm.inference.engine import Engine
from speechlm.inference.options import Options
from speechlm.inference.results import Result, Segment
from speechlm.progress import Listener, listening
from speechlm.storage.files import PathLike
from speechlm.tasks import Tag, parse_tag

if TYPE_CHECKING:
    from speechlm.inference.live import Stream

_LONGEST_PREFIX = 1000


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

    def run_each(self, tag: str | Tag, sources: Iterable[Any], **options: Any) -> Iterator[Result | InputError]:
        """Yield each input's result, or the error that kept it from being read, in order and a batch at a time.

        The keywords are the fields of `Options`, `progress`, and `voice`, a recording of the speaker to use.
        """
        return (answer.whole() for answer in self.answers(tag, sources, **options))

    def segments(self, tag: str | Tag, source: Any, **options: Any) -> Iterator[Segment]:
        """Yield the segments of one input as they are finished. Their sound is not kept, so memory stays flat."""
        return (segment for answer in self.answers(tag, [source], **options) for segment in answer.segments())

    def answers(self, tag: str | Tag, sources: Iterable[Any], **options: Any) -> Iterator[Answer]:
        """Yield an `Answer` for each input. Read it to its end before taking the next."""
        if isinstance(sources, str | bytes):
            raise InputError("run_each takes a collection of inputs; use run for one")
        call = self.checked_call(tag, **options)
        items = answered(call, sources)
        return (Answer(call, chain([first], items)) for first in items)

    def dub(
        self,
        tag: str | Tag,
        source: AudioSource,
        output: PathLike,
        *,
        script: PathLike | None = None,
        save_script: PathLike | None = None,
        takes: PathLike | None = None,
        original: float = 0.0,
        max_pace: float = 1.3,
        on_line: Callable[[Segment], None] | None = None,
        **options: Any,
    ) -> Result:
        """Write translated speech on the timeline of `source` to a sound or video file, and return its lines.

        `script` has edited lines to speak, as `save_script` wrote them. `takes` is the file that keeps the work done.
        `original` is the level of the source's own sound under the dub. The other keywords are those of `run_each`.
        """
        from speechlm.inference.dubbing import Dub

        dub = Dub(source, output, script, save_script, takes, original, max_pace)
        return dub.make(self.checked_call(tag, **options), options.get("voice"), on_line)

    def stream(self, tag: str | Tag, source: Any = None, **options: Any) -> "Stream":
        """Answer speech or text while it is still arriving. The arguments are those of `Stream`."""
        from speechlm.inference.live import Stream

        return Stream(self, tag, source, **options)

    def save(self, folder: PathLike, *, compact: bool = False) -> None:
        """Write a model folder: whole and self-contained, or compact, as a difference from hub weights."""
        self.engine.save(folder, compact=compact)

    def checked_call(
        self, tag: str | Tag, *, voice: AudioSource | None = None, progress: Listener | None = None, **options: Any
    ) -> jobs.Call:
        """What `run`, `dub` and `stream` all start with: whatever the engine cannot do is refused here."""
        names = [option.name for option in fields(Options)]
        if unknown := sorted(options.keys() - names):
            raise OptionError(f"there is no option {unknown[0]}; the options are voice, progress, {', '.join(names)}")
        tag, settings = parse_tag(tag), Options(**options)
        trained = self.engine.chain(tag, settings)
        if len(settings.prefix) > _LONGEST_PREFIX:
            raise OptionError(f"the prefix has {len(settings.prefix)} characters; the limit is {_LONGEST_PREFIX}")
        if voice is not None and not tag.speaks:
            raise OptionError(f"a voice is for tasks that make speech, and {tag} makes none")
        if voice is not None and not self.engine.voice_seconds:
            raise OptionError("this cascade has no renderer, so it cannot speak in a given voice")

        @contextmanager
        def turn() -> Iterator[None]:
            with self._busy, listening(progress):
                yield

        with turn():
            prompt = None if voice is None else jobs.voice_prompt(voice, self.engine)
        return jobs.Call(self.engine, tag, trained, settings, prompt, turn)
