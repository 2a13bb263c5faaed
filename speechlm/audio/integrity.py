"""The damage that FFmpeg reads past without a word: a file cut short, and big-endian WAV."""

import io
import re
import struct
from typing import Any, BinaryIO

from speechlm.errors import AudioError

_OGG_PAGE = 65_307  # the longest there can be
_UNKNOWN_SIZE = 0x7FFF_0000  # programs that write to a pipe put this or more in a WAV header
_SLACK = 0.3  # seconds: codec padding, and rounding in headers


def check_container(file: BinaryIO, name: str) -> bool:
    """Refuse what the bytes show to be unusable. Returns whether the length in the header is exact."""
    size = file.seek(0, io.SEEK_END)
    head = _read(file, 0, 12)
    if size == 0:
        raise AudioError(f"{name} is empty")
    if head[:4] == b"RIFX":
        raise AudioError(f"{name} is a big-endian (RIFX) WAV file, which is not supported; save it as ordinary WAV")
    if head[:4] in (b"RIFF", b"RF64") and head[8:] == b"WAVE":
        _check_wav(file, size, name)
    elif head[:4] == b"OggS":
        _check_ogg(_read(file, max(0, size - _OGG_PAGE), _OGG_PAGE), name)
    # An MP3's length is a guess from its bit rate unless the first frame, after any ID3 tag, counts the frames.
    tag = 10 + sum(byte << 7 * (3 - i) for i, byte in enumerate(head[6:10])) if head[:3] == b"ID3" else 0
    first = _read(file, tag, 64)
    file.seek(0)
    counted = b"Xing" in first or b"Info" in first
    return counted or first[:4] in (b"fLaC", b"FORM", b"\x1aE\xdf\xa3") or head[4:8] == b"ftyp"


def _read(file: BinaryIO, start: int, count: int) -> bytes:
    file.seek(start)
    return file.read(count)


def _check_wav(file: BinaryIO, size: int, name: str) -> None:
    position, long_size = 12, 0
    while len(header := _read(file, position, 24)) >= 8:
        kind, length = struct.unpack_from("<4sI", header)
        if kind == b"ds64":
            long_size = int.from_bytes(header[16:], "little")
        if kind == b"data":
            stated, present = long_size or (length if length < _UNKNOWN_SIZE else 0), size - position - 8
            if present < stated - 1:
                raise AudioError(f"{name} is truncated: it has {present} of its {stated} bytes of sound")
            return
        position += 8 + length + length % 2


def _check_ogg(tail: bytes, name: str) -> None:
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise AudioError(f"{name} is truncated: it ends in the middle of an Ogg page")


def check_length(container: Any, stream: Any, seconds: float, name: str) -> None:
    """Refuse a file that gave less sound than its header states."""
    if stream.duration:
        stated = float(stream.duration * stream.time_base)
    elif clock := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        end = int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3])
        stated = end - float((stream.start_time or 0) * stream.time_base)
    elif len(container.streams) == 1 and container.duration:  # beside a picture, sound may end early
        stated = container.duration / 1e6
    else:
        return
    if seconds < stated - _SLACK - 0.001 * stated:
        raise AudioError(f"{name} is truncated: it has {seconds:.1f} of its {stated:.1f} seconds")
