"""Speech to text over a bounded window, which is heard anew at each update and closed at a pause."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from speechlm.audio import Audio, Samples
from speechlm.inference.activity import FRAME_SECONDS, RATE, Activity, detect
from speechlm.inference.engine import Limits, Piece
from speechlm.inference.live.events import Event
from speechlm.inference.live.policies import WORD_SECONDS, Policy
from speechlm.inference.live.writing import Ask, Writing
from speechlm.inference.results import Segment, Word
from speechlm.inference.words import split_words
from speechlm.tasks import Tag

_MARGIN = 0.2  # seconds kept on each side of speech
_ONSET = 0.5  # of what seems silence is kept, since speech may be starting in it
_LEAST_SPEECH = 0.5  # for a draft
_CONTEXT = 1.5  # seconds of committed speech that stay in the window when it slides
_UNSURE = 1.0  # a full window commits all but its last second
_QUIET_FRAMES = 7  # over which loudness is smoothed


@dataclass(frozen=True)
class Heard:
    event: Event
    window: Audio
    ages: list[float]  # for the last words of a transcript: how many seconds before the window's end each one ended


class Hearing:
    def __init__(self, ask: Ask, tag: Tag, policy: Policy, limits: Limits) -> None:
        self._ask, self._tag, self._policy, self._limits = ask, tag, policy, limits
        self._writing = Writing(policy, tag.target or tag.source or "")
        self._held = Audio(np.zeros(0, np.float32), RATE)
        self._open = False  # whether speech has been found in the window
        self._used = 0.0  # committed text may draw on the window up to here, so it cannot be cut sooner

    def hear(self, samples: Samples, *, last: bool) -> Iterator[Heard]:
        """However much has arrived, only the newest window gets a draft."""
        self._held = Audio(np.concatenate([self._held.samples, samples]), RATE)
        while len(self._held.samples):
            window = self._held.cut(0, self._limits.longest_seconds)
            full, activity = len(window.samples) < len(self._held.samples), detect(window)
            spans = [(start * FRAME_SECONDS, end * FRAME_SECONDS) for start, end in activity.spans()]
            if not (spans or self._open):
                self._drop(window.seconds - _ONSET)
                if not full:
                    return
            elif not self._open:
                self._open = True
                self._drop(spans[0][0] - _MARGIN)
            elif end := self._end(spans, window.seconds, last=last and not full):
                yield self._close(window.cut(0, end), activity)
            elif full:
                yield from self._make_room(window, activity)
            else:
                if self._policy.drafts and window.seconds > _LEAST_SPEECH:
                    yield self._draft(window, activity, full=False)
                return

    def _end(self, spans: list[tuple[float, float]], seconds: float, *, last: bool) -> float | None:
        """Where the window closes, if it does."""
        if not spans:
            return seconds
        starts = [*(start for start, _ in spans[1:]), np.inf if last else seconds]
        ends = [
            min(end + _MARGIN, (end + following) / 2, seconds)
            for (_, end), following in zip(spans, starts, strict=True)
            if following - end >= self._policy.pause and following >= self._used
        ]
        return min([*ends, *[self._policy.longest] * (seconds >= self._policy.longest)], default=None)

    def _make_room(self, window: Audio, activity: Activity) -> Iterator[Heard]:
        """Speech that never pauses: slide on if words have times, and else close at its quietest late moment."""
        if self._policy.drafts and not self._tag.translates:
            held = self._held.seconds
            yield self._draft(window, activity, full=True)
            if self._held.seconds < held:
                return
        earliest = min(max(self._used, self._limits.segment_seconds / 2), window.seconds - _ONSET)
        first = max(1, int(earliest / FRAME_SECONDS))
        level = np.convolve(np.pad(activity.level, _QUIET_FRAMES // 2, "edge"), np.hanning(_QUIET_FRAMES), "valid")
        yield self._close(window.cut(0, (first + int(level[first:].argmin())) * FRAME_SECONDS), activity)

    def _answer(self, window: Audio, activity: Activity, *, partial: bool) -> Segment:
        writing, policy = self._writing, self._policy
        prefix, draft = writing.committed, writing.draft
        if not self._tag.plain:  # a window that has slid starts within a sentence, which no model is trained on
            prefix, draft = (text[:1].title()[:1] + text[1:] for text in (prefix, draft))
        doubtful = not prefix and activity.doubtful(0, window.seconds)
        attend = partial and policy.attends
        piece = Piece(window, prefix, doubtful=doubtful, partial=partial, attend=attend, draft=draft, bias=policy.pull)
        return self._ask(self._tag, piece)

    def _draft(self, window: Audio, activity: Activity, *, full: bool) -> Heard:
        writing, segment = self._writing, self._answer(window, activity, partial=True)
        source = split_words(segment.transcript or "", self._tag.source or "")
        read = int(window.seconds / WORD_SECONDS) if segment.transcript is None else len(source)
        committed = writing.revise(segment.text, read, [window.seconds - time for time in segment.attended])
        words = () if self._tag.translates else segment.words[: len(split_words(writing.draft, writing.language))]
        if full and words:
            committed += writing.commit(len(writing.tentative) - sum(w.end > window.seconds - _UNSURE for w in words))
        if committed:
            self._used = window.seconds - self._policy.pause
        transcript = segment.transcript if self._tag.translates else writing.draft
        self._slide(words)
        ages = [window.seconds - word.end for word in words]
        return Heard(Event(committed, writing.shown, transcript), window, ages)

    def _slide(self, words: tuple[Word, ...]) -> None:
        """Committed words leave the window, at a wide gap between two. The last few stay, as context."""
        settled = words[: len(split_words(self._writing.committed, self._writing.language))]
        places = [i for i in range(1, len(settled)) if settled[-1].end - settled[i].start >= _CONTEXT]
        if places:
            place = max(places[-3:], key=lambda i: settled[i].start - settled[i - 1].end)
            self._writing.forget(place)
            self._drop(max((settled[place - 1].end + settled[place].start) / 2, settled[place].start - _MARGIN))

    def _close(self, window: Audio, activity: Activity) -> Heard:
        segment = self._answer(window, activity, partial=False)
        committed = self._writing.close(segment.text)
        self._drop(window.seconds)
        self._open, self._used = False, 0.0
        warnings = tuple(problem for problem in segment.warnings if problem.kind != "no-speech")
        event = Event(committed, "", segment.transcript, segment.audio, closes=True, warnings=warnings)
        return Heard(event, window, [window.seconds - word.end for word in segment.words])

    def _drop(self, seconds: float) -> None:
        if seconds > 0:
            self._held, self._used = self._held.cut(seconds), max(0.0, self._used - seconds)
