"""Speaking committed words a few at a time, so that the chunks can be played one after another."""

from collections.abc import Iterator

import numpy as np

from speechlm.audio import Audio
from speechlm.inference.activity import detect
from speechlm.inference.engine import Engine, Piece
from speechlm.inference.live.events import Event
from speechlm.inference.live.writing import Ask
from speechlm.inference.voice import clearest
from speechlm.inference.words import split_words
from speechlm.tasks import Tag
from speechlm.text.normalize import clean, has_words
from speechlm.text.sentences import split_sentences
from speechlm.text.spoken import spoken

_LEAST_WORDS, _UNHURRIED_WORDS = 2, 6  # in a chunk, with a clock to keep up with and without
_AHEAD = 1.5  # while more seconds than this are still to be played, words are gathered into a longer chunk
_FASTEST, _LONG_QUEUE = 1.3, 2.0  # the pace, and the seconds of waiting speech at which it is reached
_VOICE_SECONDS = 2.0  # of a window, to take a voice from it for good
_FADE, _SENTENCE_PAUSE = 0.01, 0.15  # seconds


class CurrentVoice:
    """The voice that was asked for, or that of whoever has been speaking since the last pause."""

    def __init__(self, engine: Engine, given: Audio | None) -> None:
        self._engine, self._given = engine, given
        self._voice: Audio | None = None
        self._window: Audio | None = None
        self._current = self._closed = False

    def hear(self, window: Audio, *, closes: bool) -> None:
        if self._closed:
            self._window, self._current = None, False
        if self._window is None or window.seconds > self._window.seconds:
            self._window = window
        self._closed = closes

    def now(self) -> Audio | None:
        window = self._window
        if not (self._given or self._current) and window and (window.seconds >= _VOICE_SECONDS or not self._voice):
            voice = clearest(window.resample(self._engine.sample_rate), detect(window), self._engine.voice_seconds)
            self._voice, self._current = voice or self._voice, bool(voice) and window.seconds >= _VOICE_SECONDS
        return self._given or self._voice


class Speaker:
    def __init__(self, ask: Ask, tag: Tag, characters: int, voice: CurrentVoice) -> None:
        self._ask, self._tag, self._characters, self._voice = ask, tag, characters, voice
        self._waiting = ""
        self._busy_until = 0.0  # on the source's clock

    def say(self, event: Event, now: float | None) -> Iterator[Event]:
        """Events with only sound. `now` is None where the source has no clock."""
        self._waiting += event.committed
        language, queued = self._tag.source or "", 0.0 if now is None else self._busy_until - now
        words = split_words(self._waiting, language)
        least = _UNHURRIED_WORDS if now is None else _LEAST_WORDS
        ready = len(words) >= least and queued <= _AHEAD and not words[-1].isdigit()  # a number may go on
        if not (ready or event.closes):
            return
        said = spoken(clean(self._waiting), language).lstrip(",;:.!? ")  # those belong to the chunk before
        texts = split_sentences(said, self._characters)
        self._waiting = ""
        for number, text in enumerate(filter(has_words, texts), 1):
            ends = event.closes and number == len(texts)
            going_on = "," * (text[-1].isalnum() and not ends)  # or the voice would fall as at a stop
            segment = self._ask(self._tag, Piece(text + going_on, voice=self._voice.now(), partial=True))
            if segment.audio:
                sound = self._queued(segment.audio.trimmed().at_speech_level(), now)
                yield Event(audio=faded(sound, _SENTENCE_PAUSE * ends), spoken=text, warnings=segment.warnings)

    def _queued(self, sound: Audio, now: float | None) -> Audio:
        if now is None:
            return sound
        start = max(self._busy_until, now)
        waiting = start - now + max(0.0, sound.seconds - _AHEAD)
        sound = sound.at_pace(1 + (_FASTEST - 1) * min(1.0, waiting / _LONG_QUEUE))
        self._busy_until = start + sound.seconds
        return sound


def faded(sound: Audio, pause: float = 0.0) -> Audio:
    """It starts and ends at zero, so it makes no click beside another chunk or a gap."""
    places = np.arange(len(sound.samples))
    gain = np.minimum(np.minimum(places, places[::-1]) / (_FADE * sound.rate), 1).astype(np.float32)
    return Audio(np.pad(sound.samples * gain, (0, round(pause * sound.rate))), sound.rate)
