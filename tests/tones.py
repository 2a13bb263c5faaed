"""Speech made of tones, and an engine that understands it, for testing everything above the engine without a model."""

import numpy as np

from speechlm import Audio, Segment
from speechlm.inference import activity
from speechlm.inference.engine import Limits
from speechlm.inference.results import Alternative, Word
from speechlm.tasks import best_chain, parse_tag

RATE = 16000
WORDS = ["red", "green", "blue", "very", "stop.", "why?", "Paris"]
WORD, GAP = 0.3, 0.02  # seconds
TAGS = ["asr en", "mt en fr", "tts fr", "asr s2tt s2st en fr"]


def tone(pitch, seconds):
    return (0.2 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * RATE)) / RATE)).astype(np.float32)


def say(text, pitch=120):
    """A word is a faint high tone above the speaker's pitch. A number is a pause of that many seconds."""
    parts = [
        np.pad(tone(pitch, WORD) + tone(1000 + 200 * WORDS.index(word), WORD) / 4, (0, round(GAP * RATE)))
        if word in WORDS
        else np.zeros(round(float(word) * RATE), np.float32)
        for word in text.split()
    ]
    return np.concatenate(parts)


def strongest(samples, low=0, rate=RATE):
    frequencies = np.fft.rfftfreq(len(samples), 1 / rate)
    return frequencies[(np.abs(np.fft.rfft(samples)) * (frequencies > low)).argmax()]


def bursts(audio, gap=0.01):
    """The start and end of each stretch of sound."""
    loud = np.flatnonzero(np.abs(audio.samples) > 0.02) / audio.rate
    return [(run[0], run[-1]) for run in np.split(loud, np.flatnonzero(np.diff(loud) > gap) + 1) if len(run)]


class Detector:
    def run(self, names, inputs):
        return (inputs["input"].std(1) > 0.01).astype(np.float32), inputs["h"], inputs["c"]


def hear_tones(monkeypatch):
    monkeypatch.setattr(activity, "_detector", Detector)


class Engine:
    """Like a real one, it writes each piece as a sentence. It translates into capitals, and can do without "very"."""

    voice_seconds, sample_rate = 1.0, RATE

    def __init__(self, tags=TAGS, letter_seconds=0.04, timed=True):
        self.tags = [parse_tag(tag) for tag in tags]
        self.letter_seconds, self.timed = letter_seconds, timed
        self.calls = []

    def chain(self, tag, options):
        return best_chain(tag, self.tags, direct=options.direct)

    def limits(self, tag):
        return Limits(2, 3, 100)

    def describe(self):
        return {}

    def asked(self, task):
        return [piece for tag, pieces in self.calls if tag.tasks[-1] == task for piece in pieces]

    def answer(self, tag, pieces, options):
        self.chain(tag, options)
        self.calls.append((tag, list(pieces)))
        return [self._answer(tag, piece, options) for piece in pieces]

    def _answer(self, tag, piece, options):
        words = self._words(piece.source) if tag.hears and piece.transcript is None else ()
        source = " ".join(word.text for word in words) if words else piece.transcript or piece.source
        text = piece.prefix + (source.upper() if tag.translates else source)
        others = [Alternative(text, -1), Alternative(text[:3], -2), Alternative(text.replace("VERY ", ""), -3)]
        pitch = strongest(piece.voice.samples) if piece.voice else 300
        return Segment(
            text=text,
            transcript=source if tag.hears else None,
            translation=text if tag.translates else None,
            audio=Audio(tone(pitch, self.letter_seconds * len(text)), RATE) if tag.speaks else None,
            alternatives=tuple(others) if options.nbest > 1 else (),
            words=words if self.timed else (),
        )

    def _words(self, audio):
        spans = [(start, end) for start, end in bursts(audio) if end - start > WORD / 2]
        texts = [WORDS[round((strongest(audio.cut(*span).samples, 900) - 1000) / 200)] for span in spans]
        texts = [text.capitalize() if before[-1] in ".?" else text for before, text in zip([".", *texts], texts)]  # noqa: B905
        texts[-1] += "" if texts[-1][-1] in ".?" else "."
        return tuple(
            Word(text, round(start, 3), round(end, 3)) for text, (start, end) in zip(texts, spans, strict=True)
        )
