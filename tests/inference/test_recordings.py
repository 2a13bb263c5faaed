import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tones import RATE, TAGS, WORDS, Engine, hear_tones, say, strongest

import speechlm
from speechlm import Audio, AudioError, Segment, SpeechLM
from speechlm.audio import read_audio
from speechlm.audio.writing import writing_sound
from speechlm.inference.regrouping import Sentences
from speechlm.inference.results import Problem, Word
from speechlm.inference.segmentation import Clip
from speechlm.text.normalize import plain

CUT = "red green blue red green blue 0.2 red green Paris red stop. blue red why?"


@pytest.fixture(autouse=True, scope="module")
def tones():
    with pytest.MonkeyPatch.context() as patch:
        hear_tones(patch)
        yield


def sound(*parts):
    return Audio(np.concatenate(parts), RATE)


def test_words_have_their_times_in_the_recording():
    result = SpeechLM(Engine()).run("asr en", sound(say("5 red green 60 blue")))
    words = [word for segment in result.to_dict()["segments"] for word in segment["words"]]
    assert [word["text"] for word in words] == ["Red", "green.", "Blue."]
    assert [word["start"] for word in words] == pytest.approx([5, 5.32, 65.64], abs=0.01)


@pytest.mark.parametrize("timed", [True, False])
def test_sentences_are_translated_and_not_pieces(timed):
    engine = Engine(timed=timed)
    result = SpeechLM(engine).run("s2tt en fr", sound(say(f"{CUT} 2 green")), prefix=">")
    sentences = ["Red green blue red green blue red green Paris red stop.", "Blue red why?", "Green."]
    assert [segment.transcript for segment in result.segments] == sentences
    assert result.text == ">" + " ".join(sentences).upper()
    assert [segment.start for segment in result.segments] == pytest.approx([0, 3.7, 6.5], abs=0.25)
    assert engine.asked("S2TT")[0].source.seconds == pytest.approx(3.75, abs=0.2)
    assert all(bool(segment.words) == timed for segment in result.segments)


@settings(max_examples=15)
@given(st.lists(st.sampled_from([*WORDS, *WORDS[:3], "0.2", "0.9", "12"]), min_size=5, max_size=120), st.integers(1, 5))
def test_regrouping_loses_no_word_and_keeps_the_order_and_the_limit(said, batch_size):
    said = " ".join(f"{word} 0.2" if index % 4 == 3 else word for index, word in enumerate(said))
    result = SpeechLM(Engine()).run("s2tt en fr", sound(say(said)), batch_size=batch_size)
    assert plain(result.text) == plain(" ".join(word for word in said.split() if word in WORDS))
    times = [time for segment in result.segments for time in (segment.start, segment.end)]
    assert times == sorted(times) and all(len(segment.transcript) <= 100 for segment in result.segments)


@pytest.mark.parametrize("tag", ["asr en", "s2tt en fr"])
def test_a_piece_whose_transcript_goes_astray_is_heard_again_in_halves(tag):
    class Babbling(Engine):
        def _answer(self, tag, piece, options):
            if piece.transcript is None and piece.source.seconds > 1.9:
                return Segment("La la la.", warnings=(Problem("loop", "it looped"),))
            return super()._answer(tag, piece, options)

    result = SpeechLM(Babbling()).run(tag, sound(say("why? 5 red green blue 0.1 green red stop.")))
    assert plain(result.transcript) == "why red green blue green red stop" and not result.warnings
    assert result.segments[-1].words[-1].start == pytest.approx(7.02, abs=0.01)


def test_a_new_speaker_starts_a_new_sentence():
    talk = sound(say("red green blue red green blue 0.2"), say("red green blue red green blue", pitch=220))
    assert len(SpeechLM(Engine()).run("s2tt en fr", talk).segments) == 2


@pytest.mark.parametrize(
    ("tags", "said", "options"),
    [(TAGS, "red stop. blue", {}), (TAGS[-1:], CUT, {}), ([*TAGS, "s2st en fr"], CUT, {"direct": True})],
    ids=["one piece", "no text tags", "direct"],
)
def test_otherwise_each_piece_is_answered_by_the_whole_chain(tags, said, options):
    engine = Engine(tags)
    SpeechLM(engine).run("s2st en fr", sound(say(said)), **options)
    [(tag, pieces)] = engine.calls
    assert tag.speaks and all(piece.transcript is None and piece.voice for piece in pieces)


@pytest.mark.parametrize("tags", [TAGS, TAGS[-1:]])
def test_each_speaker_keeps_their_voice_even_for_one_word(tags):
    turns = [("red green blue stop. 1.6", 110), ("why? 1.6", 220), ("blue red green stop. 1.6", 110), ("stop.", 110)]
    engine = Engine(tags)
    result = SpeechLM(engine).run("s2st en fr", sound(*(say(*turn) for turn in turns)))
    assert [strongest(segment.audio.samples) for segment in result.segments] == pytest.approx(
        [110, 220, 110, 110], abs=6
    )
    lengths = sorted(piece.voice.seconds for piece in engine.asked("S2ST"))
    assert lengths[0] < 0.7 and lengths[1] > 0.9  # the last word borrows from its own speaker, the other from nobody


def test_segments_come_before_the_rest_is_read_and_damage_is_raised_when_reached():
    talk = sound(say("red green stop. 3 " * 30), np.full(1, np.nan, np.float32))
    segments = SpeechLM(Engine()).segments("s2tt en fr", talk, batch_size=2)
    assert next(segments).text == "RED GREEN STOP."
    with pytest.raises(AudioError, match="NaN"):
        list(segments)


def test_long_short_and_broken_inputs_keep_their_places():
    long, steps = say("red stop. 2 " * 20), []
    sources = [sound(say("blue")), sound(long, long * np.nan), sound(say("1")), sound(long), sound(say("green"))]
    first, broken, silent, whole, last = SpeechLM(Engine()).run_each("s2st en fr", sources, batch_size=2)
    assert (first.text, silent.text, whole.text, last.text) == ("BLUE.", "", " ".join(["RED STOP."] * 20), "GREEN.")
    assert isinstance(broken, AudioError)
    SpeechLM(Engine()).run("asr en", sound(long), batch_size=4, progress=steps.append)
    assert [step.done for step in steps] == [4, 8, 12, 16, 20] and all(14 < step.total < 26 for step in steps)


def test_memory_does_not_follow_the_length(tmp_path):
    def peak(times):
        with writing_sound(tmp_path / "talk.wav", RATE) as write:
            for _ in range(times):
                write(say("red green stop. 9"))
        engine = Engine()
        tracemalloc.start()
        for _ in SpeechLM(engine).segments("s2st en fr", tmp_path / "talk.wav", batch_size=2):
            engine.calls.clear()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(24) < 1.15 * peak(8)


@pytest.mark.parametrize("form", ["text", "srt", "vtt"])
def test_the_command_prints_as_it_goes_and_leaves_no_half_file(cli, monkeypatch, form):
    monkeypatch.setattr(speechlm, "load", lambda *_, **__: SpeechLM(Engine()))
    sound(say("red green stop. 3 " * 20)).save("talk.flac")
    whole = cli("run", "s2st en fr", "talk.flac", "-o", "a.wav", "-f", form, "--batch-size", 2)
    assert whole.status == 0 and whole.out.count("RED GREEN STOP.") == 20 and read_audio("a.wav", RATE).seconds > 25
    with Path("talk.flac").open("r+b") as file:
        file.truncate(file.seek(0, 2) * 3 // 4)
    broken = cli("run", "s2st en fr", "talk.flac", "-o", "b.wav", "-f", form, "--batch-size", 2)
    assert broken.status == 1 and len(broken.errors) == 1 and "truncated" in broken.errors[0]
    assert "RED GREEN STOP." in broken.out and whole.out.startswith(broken.out.rstrip())
    assert not list(Path().glob("*b.wav*"))


@pytest.mark.parametrize(("pause", "count"), [(0.1, 1), (0.5, 2)])
def test_a_semicolon_ends_a_sentence_only_before_a_pause(pause, count):
    words = (Word("Red;", 0, 1), Word("blue.", 1 + pause, 2))
    clip, sentences = Clip(sound(say("2")), 0, 2, (0, 2), False), Sentences("en", 100)
    assert len(sentences.push(clip, Segment("Red; blue.", words=words)) + sentences.flush()) == count
