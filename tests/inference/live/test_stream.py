"""Streams around an engine whose right answers are known."""

from itertools import cycle, zip_longest

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from toy_speech import RATE, chunks, speech, written

from speechlm import AudioError, InputError, OptionError, TagError

SENTENCES = (range(12), range(12, 15), range(15, 24))
SOUND = speech(*SENTENCES)
DRAFTING = ("alignatt", "local-agreement", "wait-k", "retranslation")


def text_of(events):
    return "".join(event.committed for event in events)


def numbers(events):
    return [int(word.strip(".")[1:]) for word in text_of(events).split()]


@pytest.mark.parametrize("policy", [*DRAFTING, "pause"])
@pytest.mark.parametrize(("tag", "letter"), [("asr en", "s"), ("s2tt en fr", "t"), ("s2st en fr", "t")])
def test_the_committed_parts_join_into_the_whole_text(toy, policy, tag, letter):
    events = list(toy().stream(tag, chunks(SOUND), policy=policy))
    assert text_of(events) == written(letter, *SENTENCES)
    assert [event.final for event in events] == [False] * (len(events) - 1) + [True] and not events[-1].tentative
    assert (next(event.time for event in events if event.committed) < 3.8) == (policy not in ("pause", "retranslation"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 45), min_size=1, max_size=3),
    sizes=st.lists(st.integers(500, 200_000), min_size=1, max_size=4),
    policy=st.sampled_from([*DRAFTING, "pause"]),
    tag=st.sampled_from(["asr en", "s2tt en fr"]),
)
def test_no_word_is_lost_or_repeated_however_the_chunks_fall(toy, lengths, sizes, policy, tag):
    ends = np.cumsum([0, *lengths])
    sound, model = speech(*map(range, ends, ends[1:])), toy()
    cuts = np.cumsum([100, *(size for size, _ in zip(cycle(sizes), range(2000)))])
    events = list(model.stream(tag, np.split(sound, cuts[cuts < len(sound)]), policy=policy))
    assert numbers(events) == list(range(ends[-1]))
    assert max(piece.source.seconds for tag, piece in model.engine.asked if tag.hears) <= 6
    assert max((len(piece.source) for tag, piece in model.engine.asked if not tag.hears), default=0) <= 120


def test_the_window_stays_short_and_committed_text_is_forced(toy):
    model = toy()
    assert numbers(model.stream("s2tt en fr", chunks(speech(range(200))))) == list(range(200))
    windows = [piece for tag, piece in model.engine.asked if tag.hears]
    assert max(piece.source.seconds for piece in windows) < 5.5 and all(piece.prefix for piece in windows[3:])


def test_silence_needs_no_model(toy):
    model = toy()
    [event] = model.stream("s2tt en fr", chunks(np.zeros(30 * RATE, np.float32)))
    assert (event.final, event.committed, event.time, model.engine.asked) == (True, "", 30, [])


def test_fixed_segments_are_answered_one_by_one(toy):
    model = toy()
    list(model.stream("s2tt en fr", chunks(speech(range(30))), policy="fixed:seconds=2"))
    assert [piece.source.seconds for _, piece in model.engine.asked][:4] == [2] * 4
    assert not any(piece.partial or piece.prefix for _, piece in model.engine.asked)


def test_retranslation_masks_its_tail_and_leans_toward_the_last_draft(toy):
    model = toy()
    events = list(model.stream("mt en fr", "s0 s1 s2 s3 s4", policy="retranslation:mask=2,bias=0.4"))
    assert [event.tentative for event in events[:4]] == ["", "t0", "t0 t1", "t0 t1 t2"]
    assert [(piece.draft, piece.bias) for _, piece in model.engine.asked[1:3]] == [("t0 t1", 0.4), ("t0 t1 t2", 0.4)]


def test_wait_k_stays_k_words_behind_a_text(toy):
    events = toy().stream("mt en fr", ["s0", "s1", "s2", "s3", "s4"], policy="wait-k:k=3")
    assert [(e.time, e.committed) for e in events if e.committed] == [(3, "t0"), (4, " t1"), (5, " t2"), (5, " t3 t4.")]


def test_lines_and_what_needs_no_translation_are_kept(toy):
    assert text_of(toy().stream("mt en fr", "s0 s1. S2 s3\r\n\r\n42\r\ns4 🙂")) == "t0 t1. S2 t3.\n\n42\nt4 🙂. 🙂"


def test_streams_on_one_model_do_not_affect_each_other(toy):
    model, sounds = toy(), (SOUND, speech(range(100, 130)))
    streams, events = [model.stream("s2tt en fr") for _ in sounds], ([], [])
    for pair in zip_longest(*map(chunks, sounds), fillvalue=SOUND[:0]):
        for stream, chunk, kept in zip(streams, pair, events, strict=True):
            kept += stream.push(chunk)
    found = [numbers(kept + stream.finish()) for stream, kept in zip(streams, events, strict=True)]
    assert found == [list(range(24)), list(range(100, 130))]


def test_speech_comes_in_chunks_that_join_without_clicks(toy):
    model = toy()
    chunks_said = [event for event in model.stream("s2st en fr", chunks(SOUND)) if event.audio]
    spoken = [piece for tag, piece in model.engine.asked if tag.speaks]
    assert len(chunks_said) > len(SENTENCES) and chunks_said[0].time < 3.8
    assert " ".join(event.spoken for event in chunks_said).split().count("t") == 24
    assert all(event.audio.samples[0] == event.audio.samples[-1] == 0 for event in chunks_said)
    assert all(np.abs(np.diff(event.audio.samples)).max() < 0.2 for event in chunks_said)
    # Each sentence has the voice of its own speech, unless it is too short to take one from.
    levels = list(dict.fromkeys(round((piece.voice.samples.max() - 0.1) * 2000) for piece in spoken))
    assert len(levels) == 2 and levels[0] < 12 and levels[1] >= 15


def test_text_that_will_be_spoken_is_held_back_less(toy):
    assert toy().stream("s2st en fr").policy.hold < toy().stream("s2tt en fr").policy.hold


def test_speech_quickens_a_little_when_it_queues(toy):
    def paces(seconds_a_word):
        events = toy(seconds_a_word=seconds_a_word).stream("s2st en fr", chunks(speech(range(20))))
        return [seconds_a_word * len(e.spoken.split()) / e.audio.seconds for e in events if e.audio]

    assert max(paces(0.05)) < 1 and 1.2 < max(paces(0.6)) <= 1.3


def test_a_model_that_only_translates_speech_is_streamed_too(toy):
    events = list(toy(tags=["[S2TT English French]"]).stream("s2tt en fr", chunks(speech(range(40)))))
    assert numbers(events) == list(range(40)) and events[1].time < 3.5


def test_a_model_refuses_by_name_a_policy_that_it_cannot_follow(toy):
    blind, direct = toy(attends=False), toy(tags=["[S2ST English French]"])
    with pytest.raises(OptionError, match="alignatt needs attention"):
        blind.stream("s2tt en fr", policy="alignatt")
    with pytest.raises(OptionError, match="wait-k needs"):
        direct.stream("s2st en fr", policy="wait-k")
    assert blind.stream("s2tt en fr").policy.name == "local-agreement"
    assert sum(bool(event.audio) for event in direct.stream("s2st en fr", chunks(SOUND))) == len(SENTENCES)


@pytest.mark.parametrize(
    ("tag", "options", "error"),
    [
        ("tts fr", {}, TagError),
        ("asr de", {}, TagError),
        ("asr en", {"rate": 0}, OptionError),
        ("asr en", {"nbest": 2}, OptionError),
        ("asr en", {"chunk": 2}, OptionError),
    ],
)
def test_a_wrong_stream_is_refused_at_once(toy, tag, options, error):
    with pytest.raises(error):
        toy().stream(tag, **options)


@pytest.mark.parametrize("chunk", ["text", b"\0\0", np.zeros((9, 2)), np.array([np.nan]), np.arange(9), [[0], []]])
def test_a_wrong_chunk_is_refused_and_the_stream_goes_on(toy, chunk):
    stream = toy().stream("asr en")
    events = stream.push(SOUND[:RATE])
    with pytest.raises(AudioError):
        stream.push(chunk)
    assert numbers(events + stream.finish(SOUND[RATE:])) == list(range(24))
    with pytest.raises(InputError, match="has finished"):
        stream.push(SOUND)
