from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from speechlm import Audio, Segment
from speechlm.inference.activity import FRAME, FRAME_SECONDS, Activity
from speechlm.inference.engine import Limits
from speechlm.inference.segmentation import segment
from speechlm.inference.subtitles import to_srt, to_vtt
from speechlm.inference.voice import clearest

LIMITS = Limits(7, 11, 100)


def activity(*runs):
    """Frames of speech and of pause in turn."""
    speech = np.concatenate([np.full(count, 1 - turn % 2, np.float32) for turn, count in enumerate(runs)])
    level = speech * np.random.default_rng(0).uniform(0.05, 0.1, len(speech)).astype(np.float32) + 1e-4
    return Activity(speech, level, 3 * level)


@given(st.lists(st.integers(2, 900), min_size=1, max_size=9))
def test_pieces_cover_all_speech_in_order_within_the_limit(runs):
    found, seconds = activity(*runs), sum(runs) * FRAME_SECONDS
    pieces = segment(found, seconds, LIMITS)
    assert all(0 <= start < end <= min(start + 11.001, seconds + 0.001) for start, end in pieces)
    assert all(before[1] <= after[0] for before, after in pairwise(pieces))
    middles = (np.flatnonzero(found.probability) + 0.5) * FRAME_SECONDS
    assert np.any([(start <= middles) & (middles <= end) for start, end in pieces], 0).all()


def test_the_longest_pause_is_chosen_for_the_cut():
    pieces = segment(activity(100, 3, 80, 15, 90, 3, 100), 12.5, LIMITS)
    assert [round(time, 1) for piece in pieces for time in piece] == [0, 6.1, 6.1, 12.5]


def test_the_voice_comes_from_the_unclipped_stretch():
    found = activity(150, 20, 150)
    found.peak[:150] = 1
    frames = Audio(np.arange(320, dtype=np.float32).repeat(FRAME), 16000)
    prompt = clearest(frames, found, 3.2)
    assert prompt.seconds == 3.2 and prompt.samples.min() >= 167


def test_subtitles_have_times_and_keep_text_as_text():
    segments = [Segment("a <b> --> c", start=3661.5, end=3663), Segment("", start=3664, end=3665)]
    assert to_srt(segments) == "1\n01:01:01,500 --> 01:01:03,000\na ‹b› --› c\n\n"
    assert to_vtt(segments) == "WEBVTT\n\n01:01:01.500 --> 01:01:03.000\na &lt;b&gt; --&gt; c\n\n"


@given(st.lists(st.text("abc,", min_size=1, max_size=15), min_size=1, max_size=50))
def test_cues_are_readable_and_lose_no_word(words):
    cues = [cue.split("\n")[2:] for cue in to_srt([Segment(" ".join(words), start=0, end=9)]).strip().split("\n\n")]
    assert all(len(lines) <= 2 and max(map(len, lines)) <= 42 for lines in cues)
    assert [word for lines in cues for line in lines for word in line.split()] == words
