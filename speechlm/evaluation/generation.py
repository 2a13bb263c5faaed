"""Running the model over the cases, with the right voice for each, and timing it."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from speechlm.audio import Audio
from speechlm.errors import InputError
from speechlm.evaluation.cases import Case
from speechlm.inference.activity import RATE
from speechlm.inference.options import Options
from speechlm.inference.pipeline import SpeechLM
from speechlm.inference.results import Result
from speechlm.progress import Progress, current_listener
from speechlm.tasks import Tag

_WARM_UP_CASES, _WARM_UP_SECONDS = 3, 10


@dataclass(frozen=True)
class Answer:
    case: Case
    outcome: Result | InputError
    source: Audio | None = None
    prompt: Audio | None = None
    prompt_case: Case | None = None  # whose recording the prompt is
    lags: dict[str, float] = field(default_factory=dict)  # of a stream, as is the next
    commits: list[tuple[float, float, str]] = field(default_factory=list)

    @property
    def speech(self) -> Audio | None:
        return self.outcome.audio if isinstance(self.outcome, Result) else None


class Generator:
    def __init__(self, model: SpeechLM, tag: Tag, options: Options, voice: Audio | None) -> None:
        self.model, self.tag, self.options, self.voice = model, tag, options, voice
        self._busy_seconds = self._speech_seconds = 0.0

    @property
    def real_time_factor(self) -> float | None:
        return self._busy_seconds / self._speech_seconds if self._speech_seconds else None

    def warm_up(self, cases: Sequence[Case]) -> None:
        """Parts load when first used, and that is not the model's speed."""
        for case in cases[:_WARM_UP_CASES]:
            try:
                source = self._input(case)
            except InputError:
                continue
            source = source.cut(0, _WARM_UP_SECONDS) if isinstance(source, Audio) else source
            outcome = next(self.model.run_each(self.tag, [source], voice=self.voice, **asdict(self.options)))
            if isinstance(outcome, Result) and outcome.segments:
                return

    def answers(self, cases: Sequence[Case]) -> Iterator[Answer]:
        """One for each case, in any order. The clock stops while the caller has an answer."""
        started = time.perf_counter()
        for answer in self._answers(cases):
            self._busy_seconds += time.perf_counter() - started
            if speech := answer.source or answer.speech:
                self._speech_seconds += speech.seconds
            yield answer
            started = time.perf_counter()

    def _answers(self, cases: Sequence[Case]) -> Iterator[Answer]:
        if self.tag.hears or not self.tag.speaks or self.voice:
            yield from self._run(cases, self.voice)
            return
        yield from self._run([case for case in cases if not case.source.read], None)
        for first, *others in _by_speaker([case for case in cases if case.source.read]):
            # Where a speaker has several clips, none is the prompt for its own text.
            yield from self._prompted([first], [*others, first])
            if others:
                yield from self._prompted(others, [first, *others])

    def _prompted(self, cases: Sequence[Case], candidates: Sequence[Case]) -> Iterator[Answer]:
        """In the voice of the first candidate whose recording will do."""
        for candidate in candidates:
            try:
                answers = self._run(cases, self._recording(candidate), candidate)
            except InputError as error:
                failure = error
            else:
                return answers
        return (Answer(case, failure, prompt_case=case) for case in cases)

    def _run(self, cases: Sequence[Case], prompt: Audio | None, prompt_case: Case | None = None) -> Iterator[Answer]:
        sent: deque[tuple[Case, Audio | None]] = deque()
        unreadable: list[Answer] = []

        def inputs() -> Iterator[Audio | str]:
            for case in cases:
                try:
                    source = self._input(case)
                except InputError as error:
                    unreadable.append(Answer(case, InputError(str(error)), prompt=prompt))  # a traceback holds sound
                else:
                    sent.append((case, source if isinstance(source, Audio) else None))
                    yield source

        def matched(outcomes: Iterator[Result | InputError]) -> Iterator[Answer]:
            for outcome in outcomes:
                case, source = sent.popleft()
                yield Answer(case, outcome, source, prompt, prompt_case)
            yield from unreadable

        listener = current_listener()

        def progress(step: Progress) -> None:
            if step.stage != "Segments":  # they count one window of rows, and would send a bar back and forth
                listener(step)

        return matched(self.model.run_each(self.tag, inputs(), voice=prompt, progress=progress, **asdict(self.options)))

    def _input(self, case: Case) -> Audio | str:
        return self._recording(case) if self.tag.hears else " ".join((case.source.text or "").split())

    def _recording(self, case: Case) -> Audio:
        assert case.source.read
        return case.source.read(recording_rate(self.model, self.tag))


def recording_rate(model: SpeechLM, tag: Tag) -> int:
    """A voice prompt needs the whole band of the output."""
    return max(model.engine.sample_rate, RATE) if tag.speaks else RATE


def _by_speaker(cases: Sequence[Case]) -> list[list[Case]]:
    groups: dict[str | Case, list[Case]] = defaultdict(list)
    for case in cases:
        groups[case.source.speaker or case].append(case)
    return list(groups.values())
