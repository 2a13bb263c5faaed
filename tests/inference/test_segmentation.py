from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from speechlm import Audio
from speechlm.inference.activity import FRAME, FRAME_SECONDS, Activity
from speechlm.inference.engine import Limits
from speechlm.inference.segmentation import clips, segment
from speechlm.inference.voice import clearest

LIMITS = Limits(7, 11, 100)


def activity(*runs):
    """Frames of speech and of pause in turn."""
    speech = np.concatenate([np.full(count, 1 - turn % 2, np.float32) for turn, count in enumerate(runs)])
    level = speech * np.random.default_rng(0).uniform(0.05, 0.1, len(speech)).astype(np.float32) + 1e-4
    return Activity(speech, level, 3 * level)


@given(st.lists(st.integers(2, 900), min_size=1, max_size=9))
def test_pieces_cover_all_speech_in_order_within_the_limit(runs):
    assert_covered(activity(*runs), segment(activity(*runs), sum(runs) * FRAME_SECONDS, LIMITS))


def assert_covered(found, pieces):
    seconds = len(found.level) * FRAME_SECONDS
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


@given(st.lists(st.integers(2, 900), min_size=1, max_size=20))
def test_pieces_cut_as_a_stream_cover_all_speech_too(runs):
    found = activity(*runs)
    tape = SimpleNamespace(seconds=sum(runs) * FRAME_SECONDS, cut=lambda *_: None, forget=lambda _: None)
    rows = np.stack([found.probability, found.level, found.peak])
    blocks = (Activity(*rows[:, start : start + 256]) for start in range(0, sum(runs), 256))
    assert_covered(found, [(clip.start, clip.end) for clip in clips(tape, blocks, LIMITS)])
