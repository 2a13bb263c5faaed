"""Where chunks come from: files, raw samples, typed text and microphones, and how they wait while a model works."""

import codecs
import queue
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import regex

from speechlm.audio import AudioSource, Samples, read_blocks
from speechlm.errors import AudioError, InputError, cause

Chunk = Samples | str

_READ = 1 << 14  # bytes
_MOST_WAITING = 60  # seconds of speech; past this, the source is made to wait
_LAST_WORD = regex.compile(r"[^\s\p{Han}\p{Hiragana}\p{Katakana}]*\Z", regex.REVERSE)


def as_samples(chunk: Any) -> Samples:
    if isinstance(chunk, str | bytes | bytearray):
        raise AudioError(f"a chunk of speech is an array of samples, not {type(chunk).__name__}")
    try:
        samples = np.asarray(chunk)
    except (TypeError, ValueError) as error:
        raise AudioError(f"a chunk of speech is an array of samples: {cause(error)}") from error
    samples = samples[:, 0] if samples.shape[1:] == (1,) else samples
    if samples.ndim != 1 or not (samples.dtype.kind == "f" or samples.dtype == np.int16):
        raise AudioError(f"a chunk of speech is mono, as floats or int16, not {samples.dtype} {samples.shape}")
    if not np.isfinite(samples).all():
        raise AudioError("a chunk has samples that are NaN or infinite")
    scale = 1 if samples.dtype.kind == "f" else 1 << 15
    return np.divide(samples, scale, dtype=np.float32)  # a copy, since callers reuse their buffers


def joined(chunks: Sequence[Samples]) -> Samples:
    return np.concatenate([np.zeros(0, np.float32), *chunks])


def file_chunks(source: AudioSource, rate: int, seconds: float) -> Iterator[Samples]:
    held, size = joined([]), round(seconds * rate)
    for block in read_blocks(source, rate):
        held = joined([held, block.samples])
        while len(held) > size:
            yield held[:size]
            held = held[size:]
    yield held


def word_chunks(text: str) -> Iterator[str]:
    return (found[0] for found in regex.finditer(r"\s*(?:[\p{Han}\p{Hiragana}\p{Katakana}]|\S+)|\s+", text))


def pcm_chunks(file: BinaryIO) -> Iterator[Samples]:
    """Signed 16-bit little-endian mono samples, as soon as they arrive."""
    held, first = b"", True
    for data in _arriving(file):
        if first and data[:4] in (b"RIFF", b"RIFX", b"OggS", b"fLaC", b"ID3\3", b"ID3\4", b"\x1aE\xdf\xa3"):
            raise AudioError("the input is a sound file, not raw samples: give its name, or pipe 16-bit mono PCM")
        held, first = held + data, False
        yield as_samples(np.frombuffer(held, "<i2", len(held) // 2))
        held = held[len(held) // 2 * 2 :]
    if first:
        raise AudioError("the input is empty: it has no samples")


def typed_chunks(file: BinaryIO) -> Iterator[str]:
    """UTF-8 text, a word at a time, as soon as each is whole."""
    held = ""
    try:
        for text in codecs.iterdecode(_arriving(file), "utf-8-sig"):
            held += text
            end = _LAST_WORD.search(held).start() - held.endswith("\r")  # its "\n" may be on the way
            end = end if len(held) - end < _READ else len(held)  # no word is that long
            yield from word_chunks(held[:end])
            held = held[end:]
    except UnicodeDecodeError as error:
        raise InputError("the input is not UTF-8 text") from error
    yield from word_chunks(held)


def _arriving(file: Any) -> Iterator[bytes]:
    # Not through the buffer: a thread that is left waiting there keeps its lock, and Python then aborts at exit.
    raw = getattr(file, "raw", file)
    return iter(lambda: raw.read(_READ), b"")


def microphone(rate: int) -> Iterator[Samples]:
    """The default input device, until the iterator is closed."""
    try:
        import sounddevice
    except ImportError as error:
        raise AudioError('a microphone needs pip install ".[microphone]"') from error
    except OSError as error:
        raise AudioError(f"a microphone needs the PortAudio library: {cause(error)}") from error
    blocks: queue.SimpleQueue[Samples] = queue.SimpleQueue()
    try:
        with sounddevice.InputStream(
            samplerate=rate, channels=1, dtype="float32", callback=lambda block, *_: blocks.put(as_samples(block))
        ):
            while True:
                yield blocks.get()
    except sounddevice.PortAudioError as error:
        raise AudioError(f"cannot open the microphone: {cause(error)}") from error


def paced(chunks: Iterable[Samples], rate: int) -> Iterator[Samples]:
    """Each chunk when it would have been spoken."""
    due = time.monotonic()
    for chunk in chunks:
        due += len(chunk) / rate
        time.sleep(max(0.0, due - time.monotonic()))
        yield chunk


class Backlog:
    """Reads a live source in a thread, and hands over as one chunk all that was spoken while the model worked.

    A source that runs ahead of the clock is a recording, so its chunks are left apart until their time has come.
    """

    def __init__(self, chunks: Iterable[Any], rate: int) -> None:
        self._chunks, self._rate = chunks, rate
        self._waiting: deque[Samples] = deque()
        self._change = threading.Condition()
        self._read = self._taken = 0  # samples
        self._ended = False
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[tuple[Samples, bool]]:
        """Each chunk, and whether it is known to be the last."""
        started, last = time.monotonic(), False
        threading.Thread(target=self._fill, daemon=True).start()
        try:
            while not last:
                with self._change:
                    self._change.wait_for(lambda: self._waiting or self._ended)
                    chunk = self._take((time.monotonic() - started) * self._rate)
                    last = self._ended and not self._waiting
                    self._change.notify_all()
                if self._taken or not self._error:
                    yield chunk, last
        finally:
            self.stop()
        if self._error:
            raise self._error

    def stop(self) -> None:
        """Read no more. What is waiting is still handed over."""
        with self._change:
            self._ended = True
            self._change.notify_all()

    def _take(self, due: float) -> Samples:
        taken: list[Samples] = []
        while self._waiting and (not taken or self._taken < due):
            taken.append(self._waiting.popleft())
            self._taken += len(taken[-1])
        return joined(taken)

    def _fill(self) -> None:
        try:
            for chunk in map(as_samples, self._chunks):
                with self._change:
                    self._change.wait_for(lambda: self._ended or self._read - self._taken < _MOST_WAITING * self._rate)
                    if self._ended:
                        return
                    self._waiting.append(chunk)
                    self._read += len(chunk)
                    self._change.notify_all()
        except Exception as error:  # raised in the caller's thread, once what came before it has been answered
            self._error = error
        finally:
            self.stop()
