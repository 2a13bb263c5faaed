import io
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from speechlm import AudioError, InputError
from speechlm.inference.live import sources


class Trickle(io.BytesIO):
    def read(self, _):
        return super().read(5)


def test_raw_samples_survive_reads_that_split_them():
    samples = np.arange(-30_000, 30_000, 999, dtype="<i2")
    assert np.array_equal(sources.joined(list(sources.pcm_chunks(Trickle(samples.tobytes())))) * 32768, samples)


@pytest.mark.parametrize(("data", "cause"), [(b"", "empty"), (b"RIFF....WAVE", "not raw samples")])
def test_what_is_not_raw_samples_is_refused_before_any_chunk(data, cause):
    with pytest.raises(AudioError, match=cause):
        next(iter(sources.Backlog(sources.pcm_chunks(io.BytesIO(data)), 16_000)))


def test_typed_text_comes_in_whole_words():
    text = "Où était\r\nl'été dernier ?\r\nLà"
    words = list(sources.typed_chunks(Trickle(text.encode("utf-8-sig"))))
    assert "".join(words) == text and [word.strip() for word in words if word.strip()] == text.split()
    assert not any(word.endswith("\r") for word in words)
    with pytest.raises(InputError, match="UTF-8"):
        list(sources.typed_chunks(io.BytesIO(text.encode("latin-1"))))


@pytest.mark.parametrize(("step", "sizes"), [(0.0, [100] * 9), (0.4, [400, 400, 100])])
def test_chunks_merge_only_once_their_time_has_come(monkeypatch, step, sizes):
    times = iter(np.arange(99) * step)
    monkeypatch.setattr(sources, "time", SimpleNamespace(monotonic=lambda: next(times)))
    backlog = sources.Backlog(np.split(np.arange(900.0), 9), 1000)
    backlog._fill()  # all of it has arrived
    taken = list(backlog)
    assert [len(chunk) for chunk, _ in taken] == sizes and [last for _, last in taken][-2:] == [False, True]
    assert np.array_equal(sources.joined([chunk for chunk, _ in taken]), np.arange(900))


def test_an_endless_source_is_made_to_wait_and_can_be_stopped():
    made, full = [], threading.Event()

    def endless():
        while True:
            made.append(1)
            if len(made) > 60:
                full.set()
            yield np.zeros(1000)

    backlog = sources.Backlog(endless(), 1000)
    chunks = iter(backlog)
    first, _ = next(chunks)
    assert full.wait(30)
    backlog.stop()
    assert 60_000 <= len(first) + sum(len(chunk) for chunk, _ in chunks) <= 1000 * len(made) < 100_000


def test_a_microphone_gives_copies_of_its_blocks_and_is_closed(monkeypatch):
    opened = []

    class InputStream:
        def __init__(self, samplerate, channels, dtype, callback):
            self.callback, self.block = callback, np.zeros((samplerate // 100, channels), dtype)

        def __enter__(self):
            opened.append(self)
            for level in (0.25, 0.5):
                self.block[:] = level
                self.callback(self.block, len(self.block), None, None)

        def __exit__(self, *_):
            opened.remove(self)

    monkeypatch.setitem(sys.modules, "sounddevice", SimpleNamespace(InputStream=InputStream, PortAudioError=OSError))
    blocks = sources.microphone(8000)
    assert [next(blocks).tolist() for _ in range(2)] == [[0.25] * 80, [0.5] * 80] and opened
    blocks.close()
    assert not opened
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    with pytest.raises(AudioError, match=r"\[microphone\]"):
        next(sources.microphone(8000))
