"""Altered copies of a clip, and sounds that are not speech."""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt

from speechlm.audio import Audio, Samples
from speechlm.storage.settings import Many, Settings, Share


class Augmentation(Settings):
    copies: NonNegativeInt = 0  # altered copies of each training clip
    speed: float = Field(default=0.1, ge=0, le=0.3)  # the most that a copy is faster or slower
    noise: Share = 0.5  # the share of copies with noise, at 5 to 30 dB under the speech
    reverberation: Share = 0.3
    filtering: Share = 0  # the share of copies that sound as through a cheap microphone
    # Each clip is also a new speaker's, with its pitch, formants and pace multiplied by each of these.
    voices: Annotated[tuple[Annotated[float, Field(ge=0.7, le=1.4)], ...], Many] = ()


def shifted(audio: Audio, factor: float) -> Audio:
    return Audio(audio.samples, int(round(audio.rate * factor, -2))).resample(audio.rate)


def altered(audio: Audio, settings: Augmentation, random: np.random.Generator) -> Samples:
    samples: np.ndarray = shifted(audio, 1 + random.uniform(-1, 1) * settings.speed).samples
    if random.random() < settings.reverberation:
        time = np.linspace(0, 1, int(random.uniform(0.1, 0.6) * audio.rate))
        tail = random.normal(size=len(time)) * 1000.0**-time  # 60 dB down at its end
        response = np.concatenate([[1], tail * random.uniform(0.2, 1) / np.linalg.norm(tail)])
        size = 1 << (len(samples) + len(response)).bit_length()
        samples = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))[: len(samples)]
    if random.random() < settings.noise:
        samples = samples + _noise(len(samples), random) * samples.std() * 10 ** (-random.uniform(5, 30) / 20)
    if random.random() < settings.filtering:
        size = 1 << len(samples).bit_length()
        hertz = np.fft.rfftfreq(size, 1 / audio.rate) + 1
        low, high = random.uniform(50, 400), random.uniform(3000, 8000)
        colour = 10 ** (np.interp(hertz, np.geomspace(100, 8000, 8), random.uniform(-8, 8, 8)) / 20)
        gain = colour / np.sqrt((1 + (low / hertz) ** 4) * (1 + (hertz / high) ** 16))
        samples = np.fft.irfft(np.fft.rfft(samples, size) * gain)[: len(samples)]
    return samples.astype(np.float32)


def not_speech(rate: int, random: np.random.Generator) -> Samples:
    """Silence, noise or a chord, of one to six seconds."""
    time = np.arange(int(random.uniform(1, 6) * rate)) / rate
    chord = np.sin(2 * np.pi * random.uniform(80, 2000, (3, 1)) * time).sum(0)
    return (0.05 * (0 * time, _noise(len(time), random), chord)[random.integers(3)]).astype(np.float32)


def _noise(count: int, random: np.random.Generator) -> np.ndarray:
    """Anywhere from white to brown, with a standard deviation of 1."""
    spectrum = np.fft.rfft(random.normal(size=1 << count.bit_length()))  # other sizes are far slower
    noise = np.fft.irfft(spectrum * np.arange(1, len(spectrum) + 1) ** -random.uniform(0, 1))[:count]
    return (noise - noise.mean()) / (noise.std() + 1e-9)
