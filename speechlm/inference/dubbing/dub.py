"""One dub, from its source and perhaps a script to its file."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from numbers import Real
from pathlib import Path
from typing import cast

from speechlm.audio import AudioSource, Tape, read_blocks, rereadable
from speechlm.audio.writing import writing_beside
from speechlm.errors import OptionError, TagError
from speechlm.inference.activity import RATE
from speechlm.inference.answer import Answer, joined
from speechlm.inference.batching import answered
from speechlm.inference.dubbing import studio
from speechlm.inference.dubbing.script import compared, read_script, script_format, script_text
from speechlm.inference.dubbing.studio import Line
from speechlm.inference.dubbing.takes import Takes, open_takes
from speechlm.inference.dubbing.timeline import Timeline
from speechlm.inference.engine import Engine
from speechlm.inference.jobs import Call
from speechlm.inference.results import Result, Segment
from speechlm.inference.voice import Voices
from speechlm.progress import report
from speechlm.storage.destinations import check_outputs
from speechlm.storage.files import PathLike, write_file
from speechlm.tasks import Tag

_MIXING_RATE = 48_000  # the original may have music, which needs a wider band than speech


@dataclass
class Dub:
    """The fields are the arguments of `SpeechLM.dub`."""

    source: AudioSource
    output: PathLike
    script: PathLike | None
    save_script: PathLike | None
    takes: PathLike | None
    original: float
    max_pace: float

    def make(self, call: Call, voice: AudioSource | None, on_line: Callable[[Segment], None] | None) -> Result:
        takes_path = Path(self.takes or Path(self.output).parent / f"{Path(self.output).stem}.takes")
        self._check(call, takes_path, voice)
        source = rereadable(self.source)
        with call.turn():
            report("Reading")
            seconds = sum(len(block.samples) for block in read_blocks(source, RATE)) / RATE
            script = read_script(self.script, seconds) if self.script else None
            rate = _MIXING_RATE if self.original else call.engine.sample_rate
        lines = []
        with writing_beside(source, self.output, rate) as write, open_takes(takes_path, call.engine) as takes:
            original = Tape(source, rate) if self.original else None
            timeline = Timeline(write, rate, seconds, self.max_pace, original, self.original)
            for line in self._spoken(replace(call, engine=cast(Engine, takes)), takes, source, script, seconds):
                placed = timeline.place(line.segment, line.until)
                lines.append(replace(placed, audio=None))
                if on_line:
                    on_line(placed)
            timeline.finish()
        if self.save_script:
            write_file(self.save_script, script_text(lines, self.save_script).encode())
        return joined(call, lines)

    def _check(self, call: Call, takes: Path, voice: AudioSource | None) -> None:
        tag = call.tag
        if "S2ST" not in tag.tasks:
            raise TagError(f"a dub is translated speech, as in [S2ST English French], and {tag} is not")
        if call.options.nbest > 1 or call.options.prefix:
            raise OptionError("a dub takes no nbest and no prefix; to choose its words, edit its script")
        for name, low, high in (("original", 0, 1), ("max_pace", 1, 2)):
            if not (isinstance(value := getattr(self, name), Real) and low <= float(value) <= high):
                raise OptionError(f"{name} must be a number from {low} to {high}, not {value!r}")
        if self.script and not call.knows(Tag(("TTS",), tag.target)):
            raise TagError(f"speaking a script needs {Tag(('TTS',), tag.target)}, which this model was not trained on")
        for path in filter(None, (self.script, self.save_script)):
            script_format(path)
        written = [Path(path) for path in (self.output, takes, self.save_script) if path]
        if len({path.resolve() for path in written}) < len(written):
            raise OptionError("the dub, its takes and its script each need a file of their own")
        given = (self.source, self.script, voice)
        check_outputs(written, [Path(path) for path in given if isinstance(path, str | os.PathLike)])

    def _spoken(
        self, call: Call, takes: Takes, source: AudioSource, script: list[Segment] | None, seconds: float
    ) -> Iterator[Line]:
        if script and self.script:
            cues = script_format(self.script) == ".srt"
            found: Iterable[Segment] = compared(script, takes.lines(), call.tag.target or "", cues=cues)
        else:
            found = _translated(call, source)
        with call.turn():
            voices = Voices(source, call.engine.sample_rate, call.engine.voice_seconds)
        lines = (
            Line(
                segment,
                until=seconds if following is None else following.start or 0,
                voice=call.voice or (None if segment.audio else voices.at(segment.start or 0, segment.end or 0)),
                free=not script or segment.translation is None,
            )
            for segment, following in _with_next_said(found)
        )
        while batch := list(islice(lines, call.options.batch_size)):
            with call.turn():
                if script:
                    studio.translate(call, batch)
                studio.speak(call, batch, self.max_pace)
                takes.remember([line.segment for line in batch if line.free and line.segment.text])
                report("Dubbing", batch[-1].until, seconds)
            yield from batch


def _translated(call: Call, source: AudioSource) -> Iterator[Segment]:
    """Text alone where the model can speak it afterwards, so that a line's speech is found again by its words."""
    if call.regroups:
        call = replace(call, tag=replace(call.tag, tasks=("S2TT",)), voice=None)
    for segment in Answer(call, answered(replace(call, counts=False), [source])).segments():
        yield replace(segment, start=segment.words[0].start) if segment.words else segment


def _with_next_said(segments: Iterable[Segment]) -> Iterator[tuple[Segment, Segment | None]]:
    """A sound with no words in it is part of the pause, and so is a line that was emptied."""
    waiting: list[Segment] = []
    for segment in chain(segments, [None]):
        if segment is None or segment.text or segment.audio or (segment.transcript and segment.translation is None):
            yield from ((each, segment) for each in waiting)
            waiting = []
        waiting += [segment] if segment else []
