"""Transcripts and translations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import speechlm
from speechlm.data.manifest import Row
from speechlm.errors import InputError, TagError
from speechlm.inference.options import Options
from speechlm.inference.pipeline import SpeechLM
from speechlm.inference.results import Result, Segment
from speechlm.languages import UNSPACED
from speechlm.runtime import Runtime
from speechlm.synthesis.drafts import SOURCE, TARGET, Draft, Names, grouped
from speechlm.synthesis.plan import Plan
from speechlm.tasks import Tag
from speechlm.text.normalize import has_words
from speechlm.text.numbers import lost_numbers
from speechlm.tokenizers.config import SAMPLE_RATE

_LEAST_KEPT = 0.6  # of the best translation's length; a shorter one has left something out


def load_model(name: str, runtime: Runtime) -> SpeechLM:
    return speechlm.load(name, device=runtime.device_name, precision=runtime.precision)


@dataclass
class Teacher:
    plan: Plan
    runtime: Runtime
    batch_size: int

    @cached_property
    def model(self) -> SpeechLM:
        return load_model(self.plan.teacher, self.runtime)

    def require(self, tag: Tag) -> None:
        self.model.engine.chain(tag, Options())

    def route(self, column: str, row: Row) -> tuple[Tag, Names]:
        """The tag that makes a text, and the half that it reads."""
        if column == "text":
            return Tag(("ASR",), row.language), SOURCE
        if row.target_audio:  # the text must be what that recording says
            return Tag(("ASR",), row.target_language), TARGET
        written = Tag(("MT",), row.language, row.target_language)
        if not row.audio or (row.text and self._knows(written)):
            return written, SOURCE
        return Tag(("S2TT",), row.language, row.target_language), SOURCE

    def _knows(self, tag: Tag) -> bool:
        try:
            self.require(tag)
        except TagError:
            return False
        return True

    def write(self, column: str, drafts: Sequence[Draft]) -> None:
        for (tag, half), group in grouped(drafts, lambda d: self.route(column, d.row) if column in d.wanted else None):
            choices = self.plan.shortest if tag.translates else 1
            for draft, result in self.ask(tag, half, group, nbest=choices):
                text = _shortest(result, tag) if choices > 1 else result.text
                draft.doubts += result.warnings
                if text.strip():
                    draft.label(column, text)
                else:
                    draft.drop("empty", f"{tag} gave no {column}")

    def ask(self, tag: Tag, half: Names, drafts: Sequence[Draft], **options: Any) -> Iterator[tuple[Draft, Result]]:
        """The answer for each draft whose `half` can be read. The others are dropped."""
        asked: list[Draft] = []

        def sources() -> Iterator[Any]:
            for draft in drafts:
                try:
                    source = draft.sound(half, SAMPLE_RATE) if tag.hears else " ".join(draft[half.text].split())
                except InputError as error:
                    draft.drop("unreadable", error)
                else:
                    asked.append(draft)
                    yield source

        results = self.model.run_each(tag, sources(), seed=self.plan.seed, batch_size=self.batch_size, **options)
        for index, result in enumerate(results):
            if isinstance(result, InputError):
                asked[index].drop("unreadable", result)
            else:
                yield asked[index], result


def _shortest(result: Result, tag: Tag) -> str:
    """Of each sentence, the shortest translation that keeps the numbers and most of the length of the best."""
    language = tag.target or ""

    def choice(segment: Segment) -> str:
        best = segment.text
        whole = (
            other.text
            for other in segment.alternatives
            if has_words(other.text) and len(other.text) >= _LEAST_KEPT * len(best)
            if not lost_numbers(best, language, other.text, language)
            if other.text[-1].isalnum() <= best[-1:].isalnum()  # or the shortest would be the one with no full stop
        )
        return min([best, *whole], key=len)

    return ("" if language in UNSPACED else " ").join(filter(None, map(choice, result.segments)))
