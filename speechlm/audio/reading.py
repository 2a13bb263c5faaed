"""Any source of sound as mono samples, or one line that says why not."""

import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

from speechlm.audio.integrity import check_container, check_length
from speechlm.audio.waveform import Audio, Resampler, Samples
from speechlm.errors import AudioError, cause

# A path, bytes, a binary file, `Audio`, `(array, rate)`, or a row of `datasets`: {"array": …, "sampling_rate": …}.
AudioSource = Any

# Playlists and scripts (hls, concat, dash) are left out: they make FFmpeg open whatever they name.
_CONTAINERS = "wav,w64,flac,mp3,ogg,mov,matroska,aac,aiff,au,caf,amr,asf,avi,flv,mpeg,mpegts,ac3,eac3,wv,ape,nistsphere"
RATES = range(1000, 768_001)
_MOST_CHANNELS = 64
_MOST_SEAMS = 12
_LATEST_START = 6 * 3600  # seconds
_CANCELLED = 0.1  # of the energy of two channels' difference, left in their sum
_IN_MEMORY = 1 << 24  # bytes


def source_name(source: AudioSource) -> str:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fsdecode(name) if isinstance(name, str | os.PathLike) else "the audio"


def rereadable(source: AudioSource) -> AudioSource:
    """The same sound in a form that can be read twice: pipes and file objects are drained."""
    try:
        if hasattr(source, "read"):
            return _drained(source, source_name(source))
        if isinstance(source, bytes | bytearray | memoryview):
            return Buffer(bytes(source), source_name(source))
        if not isinstance(source, str | os.PathLike) or Path(source).is_file():
            return source
        if Path(source).is_char_device() and not os.fspath(source).endswith("stdin"):
            raise AudioError(f"{source_name(source)} is a device, not a sound file")
        with Path(source).open("rb") as file:
            return _drained(file, source_name(source))
    except AudioError:
        raise
    except (OSError, ValueError, TypeError) as error:
        raise AudioError(f"cannot read {source_name(source)}: {cause(error)}") from error


class Buffer:
    """The bytes of a sound file, under a name for messages."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name = data, name

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return io.BytesIO(self.data)


class _Spool(Buffer):
    """More than is worth keeping in memory, in a temporary folder that goes with this object."""

    def __init__(self, start: bytes, rest: BinaryIO, name: str) -> None:
        self.name, self._path = name, Path(tempfile.mkdtemp(prefix="speechlm-")) / "sound"
        weakref.finalize(self, shutil.rmtree, self._path.parent, ignore_errors=True)
        with self._path.open("wb") as copy:
            copy.write(start)
            shutil.copyfileobj(rest, copy)

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return self._path.open(mode)


def _drained(file: BinaryIO, name: str) -> Buffer:
    data = bytearray()
    while len(data) < _IN_MEMORY and (chunk := file.read(_IN_MEMORY)):
        data += chunk
    return Buffer(bytes(data), name) if len(data) < _IN_MEMORY else _Spool(bytes(data), file, name)


def read_audio(source: AudioSource, rate: int) -> Audio:
    """All of `source`, with its channels averaged, at `rate`."""
    return Audio(np.concatenate([block.samples for block in read_blocks(source, rate)]), rate)


def read_blocks(source: AudioSource, rate: int) -> Iterator[Audio]:
    """The same a second or two at a time, decoded as it is asked for. Damage is raised when it is reached."""
    source = rereadable(source)
    resampler = Resampler(rate)
    held: list[Samples] = []
    count, empty = 0, True
    for piece in _pieces(source):
        for start in range(0, len(piece.samples), piece.rate):
            samples = piece.samples[start : start + piece.rate]
            if not np.isfinite(samples).all():
                raise AudioError(f"{source_name(source)} has samples that are NaN or infinite")
            held.append(resampler.push(Audio(samples, piece.rate)))
            count, empty = count + len(held[-1]), False
            if count >= rate:
                yield Audio(np.concatenate(held), rate)
                held, count = [], 0
    if empty:
        raise AudioError(f"{source_name(source)} is empty: it has no samples")
    yield Audio(np.concatenate([*held, resampler.flush()]), rate)


def stated_seconds(source: AudioSource) -> float | None:
    """The length of a rereadable source by its header, which may be a guess."""
    with open_container(source) as container:
        if container is None:
            return _from_array(source).seconds
        return container.duration / 1e6 if container.duration else None


@contextmanager
def open_container(source: AudioSource) -> Iterator[Any]:
    """FFmpeg's view of a rereadable source, or None for an array."""
    if not isinstance(source, str | os.PathLike | Buffer):
        yield None
        return
    with _open(source) as file, _container(file, source_name(source)) as container:
        yield container


def picture_of(container: Any) -> Any:
    """The video stream, if there is one. The cover of an album is a video stream too."""
    streams = container.streams.video if container else ()
    return next((stream for stream in streams if not stream.disposition & type(stream.disposition).attached_pic), None)


def start_of(stream: Any) -> float:
    return float((stream.start_time or 0) * stream.time_base)


def _open(source: "str | os.PathLike[str] | Buffer") -> BinaryIO:
    try:
        return (source if isinstance(source, Buffer) else Path(source)).open("rb")
    except OSError as error:
        raise AudioError(f"cannot read {source_name(source)}: {cause(error)}") from error


def _container(file: BinaryIO, name: str) -> Any:
    import av

    try:
        return av.open(file, "r", options={"format_whitelist": _CONTAINERS})
    except (av.FFmpegError, OSError) as error:
        raise AudioError(f"{name} is not a sound or video file, or is damaged ({cause(error)})") from error


def _pieces(source: AudioSource) -> Iterator[Audio]:
    if not isinstance(source, str | os.PathLike | Buffer):
        audio = _from_array(source)
        yield from [audio] if len(audio.samples) else []
        return
    try:
        with _open(source) as file:
            yield from _decode(file, source_name(source))
    except OSError as error:
        raise AudioError(f"cannot read {source_name(source)}: {cause(error)}") from error


def _decode(file: BinaryIO, name: str) -> Iterator[Audio]:
    import av

    states_length = check_container(file, name)
    with _container(file, name) as container:
        stream: Any = container.streams.best("audio")
        if stream is None:
            raise AudioError(f"{name} has no sound track")
        if stream.codec_context is None:
            raise AudioError(f"{name} has a codec or bit depth that FFmpeg cannot decode")
        if picture := picture_of(container):  # times count from the start of a video, as subtitles must
            yield from _silence(start_of(stream) - start_of(picture), stream.codec_context.rate or RATES[0], name)
        seconds, shape, to_float, mixer = 0.0, None, av.AudioResampler("flt"), _Mixer(name)
        try:
            for frame in _frames(container, stream):
                if shape != (shape := (frame.format.name, frame.layout.name, frame.sample_rate)):
                    to_float = av.AudioResampler("flt")
                for converted in to_float.resample(frame):
                    samples = converted.to_ndarray().reshape(-1, converted.layout.nb_channels)
                    seconds += len(samples) / frame.sample_rate
                    yield mixer.mono(samples, frame.sample_rate)
        except (av.FFmpegError, ValueError) as error:
            if isinstance(error, AudioError):
                raise
            problem = f"is truncated or damaged at {seconds:.1f} s" if seconds else "cannot be decoded"
            raise AudioError(f"{name} {problem} ({cause(error)})") from error
        if states_length:
            check_length(container, stream, seconds, name)


def _silence(seconds: float, rate: int, name: str) -> Iterator[Audio]:
    if seconds > _LATEST_START:
        raise AudioError(f"{name} is damaged: its sound starts {seconds:.0f} s after its picture")
    for left in range(round(seconds * rate), 0, -rate):
        yield Audio(np.zeros(min(left, rate), np.float32), rate)


def _frames(container: Any, stream: Any) -> Iterator[Any]:
    import av

    # MP3 files are joined and tagged by appending bytes, which leaves a packet that is not sound at each seam.
    seams = _MOST_SEAMS if container.format.name == "mp3" else 0
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if (seams := seams - 1) < 0:
                raise


class _Mixer:
    """Averages channels. Two in opposite phase, as a miswired cable leaves them, are subtracted, or they cancel."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._energies = np.zeros(2)  # so far, of the sum and of the difference

    def mono(self, samples: np.ndarray, rate: int) -> Audio:
        """`samples` has the shape (time, channels)."""
        if rate not in RATES:
            raise AudioError(f"{self.name} has a sample rate of {rate} Hz; it must be from {RATES[0]} to {RATES[-1]}")
        with np.errstate(invalid="ignore", over="ignore"):  # the caller refuses what is not finite
            channels = samples.shape[1]
            mixed = samples[:, 0] if channels == 1 else samples @ np.full(channels, 1 / channels, np.float32)
            if channels == 2:
                opposed = mixed - samples[:, 1]
                self._energies += mixed @ mixed, opposed @ opposed
                mixed = opposed if self._energies[0] < _CANCELLED * self._energies[1] else mixed
            return Audio(mixed.astype(np.float32, copy=False), rate)


def _from_array(source: AudioSource) -> Audio:
    if isinstance(source, Audio):
        source = (source.samples, source.rate)
    elif isinstance(source, Mapping) and {"array", "sampling_rate"} <= source.keys():
        source = (source["array"], source["sampling_rate"])
    if hasattr(source, "__array__"):
        raise AudioError("an array needs its sample rate: pass (array, rate)")
    if not (isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], Real)):
        raise AudioError(f"cannot read sound from a {type(source).__name__}: give a path, bytes or (array, rate)")
    array, rate = source
    if hasattr(array, "detach"):
        array = (array.float() if array.is_floating_point() else array).detach().cpu()
    samples = np.asarray(array.numpy() if hasattr(array, "numpy") else array)
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2):
        raise AudioError(f"the audio must be numbers in one or two dimensions, not {samples.dtype} {samples.shape}")
    if samples.size == 0:
        return Audio(np.zeros(0, np.float32), int(rate))
    if samples.dtype.kind != "f":
        half = 2.0 ** (8 * samples.dtype.itemsize - 1)
        samples = samples.astype(np.float32) / half - (samples.dtype.kind == "u")
    samples = samples.reshape(len(samples), -1)
    samples = samples.T if samples.shape[0] < samples.shape[1] else samples
    if samples.shape[1] > _MOST_CHANNELS:
        raise AudioError(f"the audio has the shape {samples.shape}: more than {_MOST_CHANNELS} channels")
    return _Mixer("the audio").mono(samples, int(rate))
