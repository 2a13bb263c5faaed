from itertools import accumulate, pairwise

import pytest
import srt
from hypothesis import given
from hypothesis import strategies as st

from speechlm import Segment
from speechlm.inference.results import Word
from speechlm.inference.subtitles import to_srt, to_vtt


def cues(*segments):
    return [(cue.start.total_seconds(), cue.end.total_seconds(), cue.content) for cue in srt.parse(to_srt(segments))]


def test_subtitles_have_times_and_keep_text_as_text():
    segments = [Segment("a <b> --> c", start=3661.5, end=3663), Segment("", start=3664, end=3665)]
    assert to_srt(segments) == "1\n01:01:01,500 --> 01:01:03,000\na ‹b› --› c\n\n"
    assert to_vtt(segments) == "WEBVTT\n\n01:01:01.500 --> 01:01:03.000\na &lt;b&gt; --&gt; c\n\n"
    assert to_vtt([]) == "WEBVTT\n\n"


@given(st.lists(st.tuples(st.text("abc,", min_size=1, max_size=15), st.integers(1, 15)), min_size=1, max_size=50))
def test_cues_are_readable_lose_no_word_and_start_with_their_first(said):
    times = list(accumulate((tenths / 10 for _, tenths in said), initial=1.0))
    words = [Word(text, start, start + 0.1) for (text, _), start in zip(said, times, strict=False)]
    found = cues(Segment(" ".join(word.text for word in words), start=0, end=times[-1], words=tuple(words)))
    assert all(text.count("\n") < 2 and max(map(len, text.split("\n"))) <= 42 for *_, text in found)
    assert [word for *_, text in found for word in text.split()] == [word.text for word in words]
    assert all(0 < end - start <= 7.001 for start, end, _ in found)
    assert all(before[1] <= after[0] for before, after in pairwise(found))
    firsts = accumulate((len(text.split()) for *_, text in found[:-1]), initial=0)
    assert [start for start, *_ in found] == pytest.approx([words[index].start for index in firsts], abs=0.002)


def test_a_translation_follows_the_pace_of_its_source():
    words = (Word("aaaa", 0, 1), Word("bbbb", 5, 6))
    half = "mot " * 14 + "fin,"
    first, second = cues(Segment(f"{half} {half}", start=0, end=6, words=words))
    assert (first[0], second[0]) == (0, 5) and first[1] < 4


def test_a_brief_cue_stays_for_a_second_unless_another_comes():
    found = cues(*(Segment("Yes.", start=start, end=start + 0.2) for start in (0, 0.5, 9)))
    assert [cue[:2] for cue in found[:2]] == [(0, 0.5), (0.5, 1.5)]
