"""Writing sound as it is made, by itself or beside the picture of a video."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from speechlm.audio.reading import AudioSource, open_container, picture_of, source_name, start_of
from speechlm.audio.waveform import FORMATS, Encoder, Samples, audio_format
from speechlm.errors import AudioError, OutputError, cause
from speechlm.storage.files import PathLike, staged, write_file

# As `FORMATS`, for the files that hold a picture too.
VIDEO_FORMATS = {
    "mp4": ("mp4", "aac", 48000),
    "m4v": ("mp4", "aac", 48000),
    "mov": ("mov", "aac", 48000),
    "mkv": ("matroska", "aac", 48000),
    "webm": ("webm", "libopus", 48000),
}

Write = Callable[[Samples], None]


@contextmanager
def writing_sound(path: PathLike, rate: int) -> Iterator[Write]:
    """Yield a function that takes the next samples. The file appears when the block has succeeded."""
    container_name, codec, fixed_rate = FORMATS[audio_format(path)]
    with _container(path, container_name) as container:
        encoder = Encoder(container, codec, rate, fixed_rate)
        yield encoder.write
        encoder.finish()


@contextmanager
def writing_beside(source: AudioSource, path: PathLike, rate: int) -> Iterator[Write]:
    """As `writing_sound`, and if `path` names a video, it gets the picture of `source`, which is not encoded again."""
    extension = Path(path).suffix.lower().lstrip(".")
    if extension not in VIDEO_FORMATS | FORMATS:
        raise OutputError(f"cannot write {path}: the name must end in .{', .'.join(FORMATS | VIDEO_FORMATS)}")
    with open_container(source) as original:
        picture = picture_of(original) if extension in VIDEO_FORMATS else None
        if picture is None and extension not in FORMATS:
            raise OutputError(f"cannot write the video {path}: {source_name(source)} has no picture")
        writing = writing_sound(path, rate) if picture is None else _video(picture, path, extension, rate)
        with writing as write:
            yield write


@contextmanager
def _video(picture: Any, path: PathLike, extension: str, rate: int) -> Iterator[Write]:
    container_name, codec, fixed_rate = VIDEO_FORMATS[extension]
    origin = min(start_of(picture), start_of(picture.container.streams.best("audio")))
    with _container(path, container_name) as container:
        try:
            copy = container.add_stream_from_template(picture, opaque=True)
        except ValueError as error:
            raise OutputError(f"cannot copy the picture into {path} ({cause(error)}); try .mkv") from error
        encoder = Encoder(container, codec, rate, fixed_rate)
        container.start_encoding()
        packets = _packets(picture, round(origin / picture.time_base))

        def copy_until(seconds: float) -> float:
            for packet in packets:
                time, packet.stream = float((packet.dts or 0) * packet.time_base), copy
                container.mux(packet)
                if time > seconds:
                    return time
            return float("inf")

        copied = 0.0

        def write(samples: Samples) -> None:
            # A second of each in turn, or the muxer would hold the one until the other came.
            nonlocal copied
            for start in range(0, len(samples), rate):
                if copied <= encoder.seconds:
                    copied = copy_until(encoder.seconds)
                encoder.write(samples[start : start + rate])

        yield write
        encoder.finish()
        copy_until(float("inf"))


def _packets(picture: Any, shift: int) -> Iterator[Any]:
    import av

    try:
        for packet in picture.container.demux(picture):
            if packet.size:
                packet.pts, packet.dts = (None if time is None else time - shift for time in (packet.pts, packet.dts))
                yield packet
    except av.FFmpegError as error:
        raise AudioError(f"the picture is damaged ({cause(error)})") from error


@contextmanager
def _container(path: PathLike, name: str) -> Iterator[Any]:
    import av

    try:
        with _file(path) as file, av.open(file, "w", format=name) as container:
            yield container
    except av.FFmpegError as error:
        raise OutputError(f"cannot write {path}: {cause(error)}") from error


@contextmanager
def _file(path: PathLike) -> Iterator[BinaryIO]:
    if Path(path).is_char_device() or Path(path).is_fifo():  # muxers go back to their headers, which a pipe cannot
        yield (buffer := io.BytesIO())
        write_file(path, buffer.getvalue())
        return
    with staged(path) as draft, draft.open("wb") as file:
        yield file
