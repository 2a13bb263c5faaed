"""Mono sound in memory, and the files that it can be written as."""

import io
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from speechlm.errors import OutputError
from speechlm.storage.files import PathLike, write_file

Samples = NDArray[np.float32]

# extension: (container, codec, the sample rate if the codec cannot take every one)
FORMATS: dict[str, tuple[str, str, int | None]] = {
    "wav": ("wav", "pcm_s16le", None),
    "flac": ("flac", "flac", None),
    "mp3": ("mp3", "libmp3lame", 48000),
    "ogg": ("ogg", "libopus", 48000),
    "opus": ("opus", "libopus", 48000),
    "webm": ("webm", "libopus", 48000),
    "m4a": ("ipod", "aac", 48000),
    "aac": ("adts", "aac", 48000),
}
_BIT_RATE = 96_000
AAC_OPTIONS = {"aac_coder": "twoloop"}  # the default coder of FFmpeg 9.1 never returns on some sounds
_BLOCK = 1 << 16  # samples handed to FFmpeg at a time
_QUIET = 0.02  # of the loudest frame
_FRAME, _EDGE = 0.02, 0.06  # seconds; a soft consonant may lie in the edge
_SPEECH_LEVEL, _PEAK = 0.1, 0.95  # -20 dBFS, the usual level of spoken recordings


def audio_format(path: PathLike) -> str:
    extension = Path(path).suffix.lower().lstrip(".")
    if extension not in FORMATS:
        raise OutputError(f"cannot write sound to {path}: the name must end in .{', .'.join(FORMATS)}")
    return extension


@dataclass(frozen=True, eq=False)
class Audio:
    """Samples between -1 and 1, and how many of them make a second."""

    samples: Samples
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def cut(self, start: float, end: float | None = None) -> "Audio":
        stop = None if end is None else round(end * self.rate)
        return Audio(self.samples[round(start * self.rate) : stop], self.rate)

    def resample(self, rate: int) -> "Audio":
        if rate == self.rate:
            return self
        resampler = Resampler(rate)
        return Audio(np.concatenate([resampler.push(self), resampler.flush()]), rate)

    def at_pace(self, factor: float) -> "Audio":
        """`factor` times as fast, from 0.5 to 100, at the same pitch. Its length is exactly in proportion."""
        import av.filter

        if factor == 1 or not len(self.samples):
            return self
        graph = av.filter.Graph()
        source = graph.add_abuffer(format="flt", sample_rate=self.rate, layout="mono", time_base=Fraction(1, self.rate))
        graph.link_nodes(source, graph.add("atempo", f"{factor:.6f}"), graph.add("abuffersink")).configure()
        # The filter drops or pads its last window, so silence takes that place.
        graph.push(_frame(np.pad(self.samples, (0, round(self.rate * factor / 4))), self.rate))
        graph.push(None)
        parts = []
        with suppress(av.EOFError):
            while True:
                parts.append(cast(Any, graph.pull()).to_ndarray()[0])
        return Audio(np.concatenate(parts)[: round(len(self.samples) / factor)], self.rate)

    def trimmed(self) -> "Audio":
        """Without the silence at its ends. Loudness is taken over frames, or a click would count as speech."""
        size = round(_FRAME * self.rate)
        levels = np.pad(self.samples, (0, -len(self.samples) % size)).reshape(-1, size).std(1)
        loud = np.flatnonzero(levels > _QUIET * levels.max(initial=0)) * size / self.rate
        return self.cut(max(0, loud[0] - _EDGE), loud[-1] + _FRAME + _EDGE) if len(loud) else self

    def at_speech_level(self) -> "Audio":
        """Scaled to ordinary loudness, or as near as its peaks allow."""
        if not self.samples.any():
            return self
        gain = min(_SPEECH_LEVEL / np.sqrt(np.mean(self.samples**2)), _PEAK / np.abs(self.samples).max())
        return Audio(self.samples * np.float32(gain), self.rate)

    def encode(self, extension: str) -> bytes:
        """The bytes of a file in one of `FORMATS`."""
        import av

        if extension not in FORMATS:
            raise OutputError(f"there is no sound format {extension!r}; the formats are {', '.join(FORMATS)}")
        container_name, codec, fixed_rate = FORMATS[extension]
        buffer = io.BytesIO()
        with av.open(buffer, "w", format=container_name) as container:
            encoder = Encoder(container, codec, self.rate, fixed_rate)
            encoder.write(self.samples)
            encoder.finish()
        return buffer.getvalue()

    def pcm(self) -> bytes:
        """Raw samples: signed, 16-bit and little-endian."""
        return (self.samples.clip(-1, 1) * 32767).round().astype("<i2").tobytes()

    def save(self, path: PathLike) -> None:
        """Write the format that the extension names. The file appears whole or not at all."""
        write_file(path, self.encode(audio_format(path)))


def _frame(samples: Samples, rate: int) -> Any:
    import av

    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32)[None], format="flt", layout="mono")
    frame.sample_rate = rate
    return frame


class Encoder:
    """A track of an FFmpeg container, which takes consecutive samples."""

    def __init__(self, container: Any, codec: str, rate: int, fixed_rate: int | None) -> None:
        self._container, self._rate = container, rate
        options = AAC_OPTIONS if codec == "aac" else {}
        self._stream = container.add_stream(codec, rate=fixed_rate or rate, layout="mono", options=options)
        self._stream.codec_context.bit_rate = _BIT_RATE
        self._position = 0

    @property
    def seconds(self) -> float:
        return self._position / self._rate

    def write(self, samples: Samples) -> None:
        for start in range(0, len(samples), _BLOCK):
            frame = _frame(samples[start : start + _BLOCK].clip(-1, 1), self._rate)
            frame.pts, frame.time_base = self._position, Fraction(1, self._rate)
            self._position += frame.samples
            self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        if not self._position:  # a container with no samples is not a valid file in most formats
            self.write(np.zeros(self._rate // 10, np.float32))
        self._container.mux(self._stream.encode(None))


class Resampler:
    """Brings consecutive pieces of sound, whose rate may change on the way, to one rate."""

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self._source_rate = rate
        self._resampler: Any = None
        self._owed = 0.0  # samples that FFmpeg's filter still holds

    def push(self, audio: Audio) -> Samples:
        import av

        pieces = [np.zeros(0, np.float32)]
        if audio.rate != self._source_rate:
            pieces.append(self.flush())
            self._source_rate = audio.rate
        if audio.rate == self.rate:
            return np.concatenate([*pieces, audio.samples])
        self._resampler = self._resampler or av.AudioResampler("flt", "mono", self.rate)
        for start in range(0, len(audio.samples), _BLOCK):
            block = audio.samples[start : start + _BLOCK]
            frames = self._resampler.resample(_frame(block, audio.rate))
            pieces += [frame.to_ndarray()[0] for frame in frames]
            self._owed += len(block) * self.rate / audio.rate - sum(frame.samples for frame in frames)
        return np.concatenate(pieces)

    def flush(self) -> Samples:
        # Silence pushes the rest out. FFmpeg's own flush gives nothing for sound shorter than its filter.
        owed = round(self._owed)
        rest = self.push(Audio(np.zeros(self._source_rate // 10, np.float32), self._source_rate))[:owed]
        self._resampler, self._owed = None, 0.0
        return rest
