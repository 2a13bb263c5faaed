"""Playing each case to a stream at the speed of speech, on a simulated clock, and measuring how late its words are."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from time import perf_counter

import numpy as np

from speechlm.audio import Audio
from speechlm.errors import InputError
from speechlm.evaluation import latency
from speechlm.evaluation.cases import Case
from speechlm.evaluation.generation import Answer, Generator
from speechlm.inference.activity import FRAME_SECONDS, RATE, detect
from speechlm.inference.live import Event, Policy, Stream
from speechlm.inference.live.sources import word_chunks
from speechlm.inference.options import Options
from speechlm.inference.pipeline import SpeechLM
from speechlm.inference.results import Result
from speechlm.inference.words import join_words, split_words
from speechlm.tasks import Tag

_BLOCK = 0.02  # seconds that arrive at a time


@dataclass(frozen=True)
class Timed:
    """Times are milliseconds, or words of a text."""

    event: Event
    delay: float  # how much of the source had been read
    elapsed: float  # and when the event was ready


class Replayer(Generator):
    def __init__(self, model: SpeechLM, tag: Tag, options: Options, voice: Audio | None, policy: Policy) -> None:
        super().__init__(model, tag, options, voice)
        self.policy = policy

    def warm_up(self, cases: Sequence[Case]) -> None:
        self._stream(RATE, self.voice).warm_up()

    def _stream(self, rate: int, voice: Audio | None) -> Stream:
        return self.model.stream(self.tag, rate=rate, policy=self.policy, voice=voice, **asdict(self.options))

    def _run(self, cases: Sequence[Case], prompt: Audio | None, prompt_case: Case | None = None) -> Iterator[Answer]:
        self._stream(RATE, prompt)  # it refuses a prompt with no speech at once
        return (replace(self._answer(case, prompt), prompt=prompt, prompt_case=prompt_case) for case in cases)

    def _answer(self, case: Case, prompt: Audio | None) -> Answer:
        try:
            source = self._input(case)
        except InputError as error:
            return Answer(case, InputError(str(error)))
        sound = source if isinstance(source, Audio) else None
        timed = list(replay(self._stream(sound.rate if sound else RATE, prompt), source))
        reference = case.translation if self.tag.target else case.source.text
        language = self.tag.target or case.source.language
        events = [item.event for item in timed]
        commits = [(item.delay, item.elapsed, item.event.committed) for item in timed if item.event.committed]
        lags = {**text_lags(timed, reference, language, speech=bool(sound)), **speech_lags(timed, sound)}
        return Answer(case, _result(self.tag, events), sound, lags=lags, commits=commits)


def replay(stream: Stream, source: Audio | str) -> Iterator[Timed]:
    """Nothing sleeps. The clock moves with the source, or with the work while the stream is behind it."""
    if isinstance(source, str):
        words = list(word_chunks(source))
        for count, word in enumerate(words, 1):
            yield from (Timed(event, event.time, event.time) for event in stream.feed(word, last=count == len(words)))
        return
    block, total = round(_BLOCK * source.rate), len(source.samples)
    clock, sent, last = 0.0, 0, False
    while not last:
        arrived = min(max(sent + block, math.floor(clock * source.rate / block) * block), total)
        clock, last, started = max(clock, arrived / source.rate), arrived == total, perf_counter()
        for event in stream.feed(source.samples[sent:arrived], last=last):
            yield Timed(event, 1000 * event.time, 1000 * (clock + perf_counter() - started))
        clock, sent = clock + perf_counter() - started, arrived


def text_lags(timed: Sequence[Timed], reference: str | None, language: str, *, speech: bool) -> dict[str, float]:
    """Empty if no word was written, as SimulEval leaves such a row out."""
    text, shown, by_word = "", [], list[Timed]()
    for item in timed:
        text += item.event.committed
        shown.append(split_words(text + item.event.tentative, language))
        by_word += [item] * (len(split_words(text, language)) - len(by_word))
    if not by_word:
        return {}
    length, words = timed[-1].delay, len(split_words(reference or text, language))
    delays, elapsed = [item.delay for item in by_word], [item.elapsed for item in by_word]
    lags = {**latency.lags(delays, length, words), "atd": latency.average_token_delay(delays, speech=speech)}
    if speech:
        lags |= {f"{name}_ca": value for name, value in latency.lags(elapsed, length, words).items()}
        lags["atd_ca"] = latency.average_token_delay(delays, speech=True, written=elapsed)
        lags["backlog"] = max(item.elapsed - item.delay for item in timed)
    settled = latency.settling_times(shown, [item.elapsed for item in timed])
    return {**lags, "settled_laal": latency.lags(settled, length, words)["laal"], "erasure": latency.erasure(shown)}


def speech_lags(timed: Sequence[Timed], source: Audio | None) -> dict[str, float]:
    chunks = [(item, 1000 * item.event.audio.seconds) for item in timed if item.event.audio]
    if not (chunks and source and (spans := detect(source.resample(RATE)).spans())):
        return {}
    items, durations = zip(*chunks, strict=True)
    lags = {}
    for suffix, ready in (("", [item.delay for item in items]), ("_ca", [item.elapsed for item in items])):
        starts = latency.playing_times(ready, durations)
        lags[f"speech_start_offset{suffix}"] = starts[0]
        lags[f"speech_end_offset{suffix}"] = starts[-1] + durations[-1] - timed[-1].delay
    letters = [len(item.event.spoken) or round(time) for item, time in chunks]  # direct speech has no text
    speech = (1000 * FRAME_SECONDS * spans[0][0], 1000 * FRAME_SECONDS * spans[-1][1])
    return {**lags, "ear_voice_span": latency.ear_voice_span(starts, durations, letters, speech)}


def _result(tag: Tag, events: Sequence[Event]) -> Result:
    text = "".join(event.committed for event in events)
    heard = [event.transcript for event in events if event.closes and event.transcript]
    sounds = [event.audio for event in events if event.audio]
    return Result(
        tag=str(tag),
        chain=str(tag),
        text=text,
        transcript=join_words(heard, tag.source or "") if tag.translates else text,
        translation=text if tag.translates else None,
        audio=Audio(np.concatenate([sound.samples for sound in sounds]), sounds[0].rate) if sounds else None,
        segments=(),
        alternatives=(),
        warnings=tuple(problem for event in events for problem in event.warnings),
    )
