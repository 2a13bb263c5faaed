import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import EXAMPLES

from speechlm import InputError
from speechlm.data.manifest import read_manifest, write_manifest
from speechlm.data.mixture import task_pools
from speechlm.data.token_sets import Header, Side, TokenSet, shard_path, write_shard
from speechlm.model import STARTER
from speechlm.runtime import Runtime
from speechlm.synthesis.splicing import WordBank, cut_words
from speechlm.synthesis.units import collect_words, with_spliced_units, word_bank
from speechlm.tokenizers.ctc import Spelling
from speechlm.tokenizers.tokenizer import SpeechTokenizer

ALPHABET = " abcdefghijklmnopqrstuvwxyz"


def clip(text, speaker=0, heard=None):
    """A unit for each letter, with silence as `_`. Its second level is the speaker's number."""
    letters = np.array([ALPHABET.find(letter) + 1 for letter in heard or text])
    frames = np.stack([letters, 0 * letters], 1).ravel()
    spelling = Spelling(np.where(np.eye(1 + len(ALPHABET))[frames], 0, -20).astype(np.float32), ALPHABET)
    return Side("en", text, str(speaker), np.stack([letters, 0 * letters + speaker], 1)), spelling


def bank_of(*clips):
    return WordBank.of([cut_words([one]) for one in clips], Header("f", unit_levels=2))


def say(bank, text, seed=0):
    return "".join(f"_{ALPHABET}"[unit] for unit in bank.splice(text, "en", np.random.default_rng(seed))[:, 0])


BANK = bank_of(clip("and the quick brown fox jumps over twenty lazy dogs too"))


@given(st.lists(st.text(ALPHABET[1:], min_size=1, max_size=12), min_size=1, max_size=5))
def test_any_words_are_made_of_their_own_letters(words):
    assert say(BANK, " ".join(words)).replace(" ", "") == "".join(words)


def test_numbers_are_said_and_unknown_letters_lose_their_accents():
    assert say(BANK, "Thé 20 foxes!").split() == ["the", "twenty", "foxes"]
    assert BANK.splice("日本", "en", np.random.default_rng(0)) is None
    assert BANK.splice("the fox", "fr", np.random.default_rng(0)) is None


def test_one_speaker_says_all_the_words_that_they_have():
    bank = bank_of(clip("a red car", 1), clip("a car red bus", 2))
    voices = [bank.splice("red car bus", "en", np.random.default_rng(seed))[:, 1] for seed in range(20)]
    assert {tuple(np.unique(voice[:6])) for voice in voices} == {(1,), (2,)}
    assert all(set(voice[-3:]) == {2} for voice in voices)


def test_silence_is_heard_only_at_punctuation():
    bank = bank_of(clip("a a b c d", heard="_____a a b" + "_" * 12 + " c d______"))
    assert say(bank, "b c b").strip("_").count("_") <= 6
    assert any("_" * 8 in say(bank, "a, a", seed) for seed in range(5))
    assert say(bank, "d a.").endswith("____") and not say(bank, "d a").endswith("_")


def test_a_clip_that_does_not_say_its_text_is_left_out():
    assert bank_of(clip("a red car"), clip("one two six", heard="something else")).sizes == {"en": 2}


def test_a_saved_bank_says_the_same_and_refuses_another_tokenizer(tmp_path):
    BANK.write(path := tmp_path / "bank.arrow")
    assert say(WordBank.read(path, "f"), "The frog.") == say(BANK, "The frog.")
    with pytest.raises(InputError, match="another tokenizer"):
        WordBank.read(path, "g")
    with pytest.raises(InputError, match="is damaged"):
        TokenSet(tmp_path, "f")
    with pytest.raises(InputError, match="cannot read"):
        WordBank.read(tmp_path / "gone.arrow", "f")


def test_spliced_speech_is_heard_and_never_written(tmp_path):
    side = with_spliced_units(Side("en", "The fox."), BANK, np.random.default_rng(0))
    write_shard(shard_path(tmp_path, 0), [(side, Side())], Header("f", 2))
    pools = task_pools(TokenSet(tmp_path, "f"), {"ASR": 1, "TTS": 1}, 1, both_ways=True)
    assert [str(pool.label) for pool in pools] == ["[ASR English]"]


def test_workers_find_the_words_that_one_process_does(starter, tmp_path):
    tokenizer = SpeechTokenizer.load(STARTER / "tokenizer", Runtime("cpu"))
    voice = starter.engine.model.renderer.default_voice.units[:30, None]
    side = Side("en", tokenizer.spell(voice).text, units=voice)
    write_shard(shard_path(tmp_path, 0), [(side, side)] * 130, Header(tokenizer.fingerprint()))
    tokens = TokenSet(tmp_path, tokenizer.fingerprint())
    assert collect_words(tokens, tokenizer, workers=1).sizes == collect_words(tokens, tokenizer, most=1).sizes


def test_the_starter_reads_real_words_in_a_new_order(starter, tmp_path):
    rows = list(read_manifest(EXAMPLES / "quickstart/manifest.jsonl"))[:2]
    write_manifest(rows, tmp_path / "speech.jsonl")
    tokenizer = starter.engine.model.tokenizer
    text = " ".join(word for row in rows for word in row.text.split()[:0:-1])
    units = word_bank(tmp_path / "speech.jsonl", tokenizer).splice(text, "en", np.random.default_rng(0))
    assert tokenizer.spell(units).distance(text) < 0.2
