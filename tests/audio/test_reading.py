import io
import struct
import tempfile
import wave

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from speechlm import Audio, AudioError, OutputError
from speechlm.audio import FORMATS, Tape, read_audio, read_blocks, reading, rereadable
from speechlm.audio.waveform import AAC_OPTIONS


def tone(rate, seconds=2.0):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)).astype(np.float32)


def assert_is_the_tone(audio, seconds=2.0):
    assert audio.seconds == pytest.approx(seconds, abs=0.07)
    assert np.abs(np.fft.rfft(audio.samples)).argmax() / audio.seconds == pytest.approx(440, abs=2)
    assert audio.samples.std() == pytest.approx(0.354, abs=0.03)


def wav(samples, rate, width, channels):
    whole = (samples.repeat(channels).astype(np.float64) * 2**31).astype("<i4").view(np.uint8).reshape(-1, 4)
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes((whole[:, 4 - width :] ^ (128 * (width == 1))).tobytes())
    return buffer.getvalue()


def video(path, with_sound):
    with av.open(path, "w") as container:
        picture = container.add_stream("mpeg4", rate=1, width=16, height=16)
        sound = container.add_stream("aac", rate=48000, layout="mono", options=AAC_OPTIONS) if with_sound else None
        for _ in range(4):
            container.mux(picture.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        container.mux(picture.encode(None))
        if sound:
            frame = av.AudioFrame.from_ndarray(tone(48000)[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = 48000, 0
            container.mux([*sound.encode(frame), *sound.encode(None)])
    return path


@pytest.mark.parametrize("extension", FORMATS)
def test_each_format_is_written_and_read_back(extension, tmp_path):
    Audio(tone(24000), 24000).save(tmp_path / f"a.{extension.upper()}")
    assert_is_the_tone(read_audio(tmp_path / f"a.{extension.upper()}", 16000))


@pytest.mark.parametrize(("rate", "width", "channels"), [(8000, 1, 2), (11025, 2, 1), (44100, 3, 3), (96000, 4, 8)])
def test_any_rate_depth_and_channel_count(rate, width, channels):
    assert_is_the_tone(read_audio(wav(tone(rate), rate, width, channels), 16000))


@pytest.mark.parametrize("extension", ["mp4", "mkv"])
def test_the_sound_of_a_video(extension, tmp_path):
    assert_is_the_tone(read_audio(video(tmp_path / f"a.{extension}", with_sound=True), 16000))


@pytest.mark.parametrize(
    "source",
    [
        (tone(8000), 8000),
        ((tone(8000) * 32767).astype(np.int16), 8000),
        (np.stack([tone(8000)] * 2), 8000),
        (np.stack([tone(8000)] * 2, 1).astype(np.float64), 8000),
        (torch.tensor(tone(8000)), 8000),
        {"array": tone(8000), "sampling_rate": 8000},
        io.BytesIO(wav(tone(8000), 8000, 2, 1)),
    ],
)
def test_arrays_and_file_objects(source):
    assert_is_the_tone(read_audio(source, 16000))


def test_joined_mp3_files_are_read_whole():
    assert read_audio(Audio(tone(24000), 24000).encode("mp3") * 2, 16000).seconds == pytest.approx(4, abs=0.15)


def test_a_wav_written_to_a_pipe_has_no_length_and_is_still_read():
    data = bytearray(wav(tone(8000), 8000, 2, 1))
    data[4:8] = data[40:44] = struct.pack("<I", 0xFFFFFFFF)
    assert_is_the_tone(read_audio(data, 16000))


@pytest.mark.parametrize("extension", FORMATS)
def test_a_truncated_file_is_refused(extension):
    noise = np.random.default_rng(0).normal(0, 0.1, 96000).astype(np.float32)
    data = Audio(noise, 24000).encode(extension)
    with pytest.raises(AudioError, match=r"truncated|damaged"):
        read_audio(data[: len(data) * 6 // 10], 16000)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("no-such-file.wav", "no-such-file.wav: No such file"),
        (b"", "empty"),
        (wav(tone(8000, 0), 8000, 2, 1), "empty"),
        (b"These are only words. " * 50, "not a sound"),
        (b"RIFX" + wav(tone(8000), 8000, 3, 1)[4:], "RIFX"),
        ((np.array([0.0, np.nan]), 8000), "NaN"),
        ((np.zeros(0), 8000), "empty"),
        ((tone(8000), 0), "sample rate"),
        (tone(8000), "needs its sample rate"),
        (42, "cannot read sound from"),
    ],
    ids=range(10),
)
def test_bad_input_names_its_cause(source, said):
    with pytest.raises(AudioError, match=said):
        read_audio(source, 16000)


def test_a_silent_film_is_refused(tmp_path):
    with pytest.raises(AudioError, match="no sound track"):
        read_audio(video(tmp_path / "a.mp4", with_sound=False), 16000)


def test_a_playlist_does_not_open_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Audio(tone(8000), 8000).save("other.wav")
    with pytest.raises(AudioError, match="not a sound"):
        read_audio(b"ffconcat version 1.0\nfile other.wav\n", 16000)


def test_an_unknown_extension_writes_nothing(tmp_path):
    with pytest.raises(OutputError, match="must end in"):
        Audio(tone(8000), 8000).save(tmp_path / "a.doc")
    with pytest.raises(OutputError, match="no sound format"):
        Audio(tone(8000), 8000).encode("doc")
    assert not list(tmp_path.iterdir())


@given(st.integers(1, 3000), st.sampled_from([1234, 8000, 22050, 44100, 192000]))
def test_resampling_keeps_the_length(count, rate):
    resampled = Audio(np.ones(count, np.float32), rate).resample(16000)
    assert len(resampled.samples) == pytest.approx(count * 16000 / rate, abs=0.51)


def test_blocks_come_before_the_rest_is_decoded():
    blocks = read_blocks((np.append(tone(8000, 5), np.nan), 8000), 16000)
    assert 1 <= next(blocks).seconds <= 2
    with pytest.raises(AudioError, match="NaN"):
        list(blocks)


def test_channels_in_opposite_phase_do_not_cancel():
    both = np.stack([tone(8000), -tone(8000)], 1)
    assert_is_the_tone(read_audio((both, 8000), 16000))
    assert_is_the_tone(
        read_audio(wav(both.ravel(), 8000, 2, 2)[:44] + wav(both.ravel(), 8000, 2, 1)[44:] * 2, 16000), 4
    )


@pytest.mark.parametrize("factor", [0.8, 1.01, 1.3, 2])
def test_a_change_of_pace_keeps_the_pitch_and_the_end(factor):
    paced = Audio(tone(24000), 24000).at_pace(factor)
    assert_is_the_tone(paced, 2 / factor)
    assert len(paced.samples) == round(48000 / factor) and paced.samples[-600:].std() > 0.1
    assert len(Audio(tone(24000)[:10], 24000).at_pace(factor).samples) == round(10 / factor)


@given(st.lists(st.tuples(st.floats(0, 7), st.floats(0, 3)), max_size=6))
def test_a_tape_gives_what_the_whole_sound_would(spans):
    whole = Audio(np.arange(6000, dtype=np.float32), 1000)
    tape = Tape(whole, 1000)
    for start, length in sorted(spans):
        tape.forget(start)
        assert np.array_equal(tape.cut(start, start + length).samples, whole.cut(start, start + length).samples)


def test_a_large_pipe_is_kept_on_disk_for_as_long_as_it_is_needed(monkeypatch, tmp_path):
    monkeypatch.setattr(reading, "_IN_MEMORY", 1000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    source = rereadable(io.BytesIO(wav(tone(8000), 8000, 2, 1)))
    assert_is_the_tone(read_audio(source, 16000))
    assert_is_the_tone(read_audio(source, 8000))
    assert list(tmp_path.iterdir())
    del source
    assert not list(tmp_path.iterdir())


def test_a_title_that_is_not_utf8_does_no_harm():
    plain, title = wav(tone(16000), 16000, 2, 1), b"INFOINAM" + struct.pack("<I", 6) + "Noël!\0".encode("latin-1")
    body = plain[8:36] + b"LIST" + struct.pack("<I", len(title)) + title + plain[36:]
    assert_is_the_tone(read_audio(b"RIFF" + struct.pack("<I", len(body)) + body, 16000))
