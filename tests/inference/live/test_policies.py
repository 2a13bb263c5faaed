import pytest

from speechlm import OptionError
from speechlm.inference.live import POLICIES, Draft, choose_policy
from speechlm.inference.live.writing import Writing

DRAFT = Draft([" a", " b", " c", " d"], [" a", " x", " c"], written=2, read=7, ages=[3, 2, 0.1, 2])


@pytest.mark.parametrize(
    ("policy", "count"), [("wait-k:k=3", 3), ("local-agreement", 1), ("alignatt:hold=1", 2), ("retranslation", 0)]
)
def test_each_policy_commits_by_its_rule(policy, count):
    assert choose_policy(policy).commit(DRAFT) == count


def test_a_policy_is_read_back_from_its_name():
    presets = [policy for levels in POLICIES.values() for policy in levels.values()]
    assert [choose_policy(str(policy)) for policy in presets] == presets
    assert choose_policy("Wait-K: k=9", "low").chunk == POLICIES["wait-k"]["low"].chunk


@pytest.mark.parametrize(
    ("policy", "latency", "cause"),
    [
        ("eager", "low", "no policy 'eager'"),
        ("wait-k", "none", "low, medium or high"),
        ("wait-k:hold=1", "low", "no setting 'hold'"),
        ("wait-k:k=2.5", "low", "k must be a whole number"),
        ("pause:pause=nan", "low", "pause must be a number"),
        ("retranslation:bias=1", "low", "bias must be"),
    ],
)
def test_a_wrong_policy_is_refused(policy, latency, cause):
    with pytest.raises(OptionError, match=cause):
        choose_policy(policy, latency)


def test_a_drafts_stop_and_last_word_are_never_committed():
    writing = Writing(choose_policy("wait-k:k=1"), "fr")
    assert (writing.revise("Où est la ?", 9, []), writing.shown) == ("Où est", " la")
    assert writing.close("Où est la gare ?") == " la gare ?"
    assert (writing.revise("Là.", 9, []), writing.shown) == ("", " Là")


@pytest.mark.parametrize(("text", "rest"), [("Well then, go.", ", go."), ("well then go.", " go."), ("", "")])
def test_what_follows_the_committed_text_is_found(text, rest):
    writing = Writing(choose_policy("wait-k:k=1"), "en")
    writing.revise("Well then we", 9, [])
    assert writing.close(text) == rest


def test_a_prefix_that_the_engine_spells_otherwise_is_not_repeated():
    writing = Writing(choose_policy("wait-k:k=1"), "fr")
    writing.revise("Un cœur qui", 9, [])
    assert writing.close("Un coeur qui bat.") == " qui bat."


def test_a_script_with_no_spaces_is_committed_by_character():
    writing = Writing(choose_policy("wait-k:k=1"), "zh")
    parts = [writing.revise("我喜欢。", 9, []), writing.close("我喜欢 Python。"), writing.close("好。")]
    assert parts == ["我喜", "欢 Python。", "好。"]
