"""A language of steady levels and an engine that knows it, so that what a stream should write is known exactly.

Word n lasts 0.22 s at a level that tells n. It is written `s<n>`, and translated `t<n>`.
"""

from dataclasses import replace

import numpy as np

from speechlm import Audio, Segment, SpeechLM
from speechlm.inference.activity import FRAME, Activity
from speechlm.inference.engine import Limits
from speechlm.inference.results import Word
from speechlm.tasks import best_chain, parse_tag

RATE, WORD, GAP = 16_000, 3520, 1600
TAGS = ("[ASR English]", "[MT English French]", "[TTS French]", "[ASR S2TT S2ST English French]")


def speech(*sentences, pause=1.0):
    """Each sentence is a range of words."""
    parts = []
    for sentence in sentences:
        for number in sentence:
            parts += [np.full(WORD, 0.1 + number / 2000, np.float32), np.zeros(GAP, np.float32)]
        parts.append(np.zeros(round(pause * RATE), np.float32))
    return np.concatenate(parts)


def written(letter, *sentences):
    return " ".join(" ".join(f"{letter}{number}" for number in sentence) + "." for sentence in sentences)


def chunks(samples, seconds=0.1):
    return np.split(samples, range(round(seconds * RATE), len(samples), round(seconds * RATE)))


def detect(audio):
    peak = np.abs(np.pad(audio.samples, (0, -len(audio.samples) % FRAME))).reshape(-1, FRAME)
    return Activity((peak.max(1) > 0.05).astype(np.float32), peak.mean(1), peak.max(1))


def hear_levels(monkeypatch):
    for module in ("inference.live.hearing", "inference.live.speaker", "evaluation.replay"):
        monkeypatch.setattr(f"speechlm.{module}.detect", detect)


class ToyEngine:
    """Like a real model, it mishears a word that is cut short, and ends every text with a stop."""

    voice_seconds, sample_rate = 1.0, RATE

    def __init__(self, tags=TAGS, attends=True, seconds_a_word=0.3):
        self.tags, self._attends, self.seconds_a_word = list(map(parse_tag, tags)), attends, seconds_a_word
        self.asked = []

    def chain(self, tag, options):
        return best_chain(tag, self.tags, direct=options.direct)

    def limits(self, tag):
        return Limits(4, 6, 120)

    def attends(self, tag, options):
        return self._attends

    def describe(self):
        return {"device": "cpu"}

    def answer(self, tag, pieces, options):
        self.asked += [(tag, piece) for piece in pieces]
        return [self._answer(tag, piece) for piece in pieces]

    def _answer(self, tag, piece):
        if tag.tasks == ("TTS",):
            return Segment(piece.source, audio=self._sound(piece.source))
        words = self._hear(piece.source) if tag.hears else ()
        source = [word.text for word in words] if tag.hears else piece.source.split()
        target = [word.replace("s", "t") for word in source] if tag.translates else source
        forced = piece.prefix.split()
        text = " ".join([*forced, *target[len(forced) :]]).rstrip(".") + "." * bool(target)
        attended = tuple(word.end for word in words) if tag.hears else tuple(range(len(target)))
        segment = Segment(text, " ".join(source) if tag.hears else None, text if tag.translates else None, words=words)
        return replace(segment, attended=attended * piece.attend, audio=self._sound(text) if tag.speaks else None)

    def _hear(self, audio):
        words, start = [], 0
        edges = np.flatnonzero(np.diff(audio.samples, prepend=-1, append=-1))
        for end in edges[1:].tolist():
            if (level := audio.samples[start]) and (end - start > WORD / 2 or end == len(audio.samples)):
                name = f"s{round((level - 0.1) * 2000)}" if end - start > WORD / 2 else "s?x"
                words.append(Word(name, start / RATE, end / RATE))
            start = end
        return tuple(words)

    def _sound(self, text):
        count = len(text.split())
        tone = np.cos(np.arange(round(self.seconds_a_word * count * RATE), dtype=np.float32) / 9)
        return Audio(np.pad(tone, RATE // 2), RATE)


def model(**settings):
    return SpeechLM(ToyEngine(**settings))
