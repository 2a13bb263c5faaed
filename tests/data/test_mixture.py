from collections import Counter

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from speechlm import InputError
from speechlm.data.examples import ExampleMaker, ExampleOptions
from speechlm.data.mixture import Draw, Mixture, Pool, task_pools
from speechlm.data.token_sets import Header, Side, TokenSet, shard_path, write_shard
from speechlm.decoder.network import derive_vocabulary
from speechlm.tasks import parse_tag

UNITS = np.arange(20)[:, None]
ENGLISH = Side("en", "One two three four five six.", "ann", UNITS, [UNITS[::-1]])
FRENCH = Side("fr", "Un deux trois quatre cinq six.", units=UNITS + 5)
WRITTEN = (Side("en", "Mr. Martin paid 25, at last."), Side("fr", "M. Martin a payé 25, enfin."))


def splice(text, language, random):
    return np.zeros((len(text.split()), 1), np.int64)


def token_set(folder, pairs):
    write_shard(shard_path(folder, 0), pairs[:1], Header("f"))
    write_shard(shard_path(folder, 1), pairs[1:], Header("f"))
    return TokenSet(folder, "f")


def test_a_token_set_gives_back_its_sides_and_refuses_another_tokenizer(tmp_path):
    tokens = token_set(tmp_path, [(Side("sw", "Ndiyo."), Side()), (ENGLISH, FRENCH)])
    assert [tokens[index].text for index in range(4)] == ["Ndiyo.", None, ENGLISH.text, FRENCH.text]
    np.testing.assert_array_equal(tokens[2].altered, ENGLISH.altered)
    assert tokens[0].units is None and tokens.has("units").tolist() == [False, False, True, True]
    with pytest.raises(InputError, match="another tokenizer"):
        TokenSet(tmp_path, "g")


def test_a_row_feeds_every_task_that_its_fields_allow(tmp_path):
    tokens = token_set(
        tmp_path, [(Side("de", units=UNITS), Side("en", "Hi.")), (Side("sw", "Ndiyo.", units=UNITS), Side())]
    )
    weights = dict.fromkeys(["ASR", "TTS", "MT", "S2TT", "S2ST", "ASR S2TT"], 1)
    tags = [str(pool.label) for pool in task_pools(tokens, weights, 1, both_ways=True)]
    assert tags == ["[ASR Swahili]", "[TTS Swahili]", "[S2TT German English]"]


@pytest.mark.parametrize(("temperature", "share"), [(1, 0.1), (2, 0.25)])
def test_temperature_favours_small_languages(tmp_path, temperature, share):
    tokens = token_set(tmp_path, [(FRENCH, ENGLISH), *[(ENGLISH, FRENCH)] * 9])
    pools = task_pools(tokens, {"MT": 2}, temperature, both_ways=False)
    assert {pool.label.source: pool.weight for pool in pools} == pytest.approx({"fr": 2 * share, "en": 2 - 2 * share})


@given(st.lists(st.tuples(st.integers(1, 30), st.floats(0.1, 5)), min_size=1, max_size=5), st.integers(1, 20))
def test_steps_are_full_follow_the_weights_and_use_every_member_evenly(shapes, batch):
    mixture = Mixture([Pool(n, np.arange(size), weight) for n, (size, weight) in enumerate(shapes)], seed=3)
    steps = [mixture.draws(step * batch, batch) for step in range(20)]
    assert {len(step) for step in steps} == {batch}
    drawn = [draw for step in steps for draw in step]
    assert Counter(drawn) == Counter(mixture.draws(0, 20 * batch))
    for number, (size, weight) in enumerate(shapes):
        uses = np.bincount([draw.member for draw in drawn if draw.label == number], minlength=size)
        assert np.ptp(uses) <= 1
        assert uses.sum() == pytest.approx(len(drawn) * weight / sum(w for _, w in shapes), abs=2.5)


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    vocabulary = derive_vocabulary(tiny.backbone("llama", folder / "backbone"), tiny.UNITS)
    tokens = token_set(folder / "tokens", [(ENGLISH, FRENCH)] * 2 + [WRITTEN] * 2)
    silences = token_set(folder / "silences", [(Side(units=0 * UNITS[:3]), Side())])

    def call(tag, member=0, **options):
        """For twenty seeds: the prompt's text and units, and each part's text or number of units."""
        maker, made = ExampleMaker(tokens, vocabulary, ExampleOptions(**options), silences, splice), []
        for seed in range(20):
            example = maker(Draw(parse_tag(tag), member, (seed,)))
            units = [token for token in example.prompt if token >= vocabulary.config.first_unit]
            text = vocabulary.to_text([token for token in example.prompt if token not in units]).partition("]")[2]
            parts = [len(part) - 1 if is_units else vocabulary.to_text(part) for part, is_units in example.parts]
            made.append((text.strip(), tuple(units), parts, example))
        return made

    return call


def test_a_chain_writes_each_part_and_hears_altered_copies_too(make):
    made = make("asr s2tt s2st en fr")
    assert all(parts == [ENGLISH.text, FRENCH.text, 20] for _, _, parts, _ in made)
    assert len({units for _, units, _, _ in made}) == 2


def test_prefixes_are_proportional_and_mixed_with_whole_sentences(make):
    made = make("s2tt en fr", prefixes=0.5)
    assert 5 < sum(len(units) < 20 for _, units, _, _ in made) < 15
    for _, units, [text], _ in made:
        assert FRENCH.text.startswith(text) and len(text.split()) / 6 == pytest.approx(len(units) / 20, abs=0.12)


def test_shuffled_chunks_keep_the_words(make):
    for _, _, [text], _ in make("mt en fr", shuffled_chunks=1):
        assert text != FRENCH.text and sorted(text.split()) == sorted(FRENCH.text.split())


def test_silence_has_nothing_to_write(make):
    assert all((len(units), parts) == (3, ["", "", 0]) for _, units, parts, _ in make("asr s2tt s2st en fr", silence=1))


def test_fillers_repeats_and_recognition_noise_touch_only_the_source(make):
    assert all(len(text.split()) == 7 and parts == [FRENCH.text] for text, _, parts, _ in make("mt en fr", fillers=1))
    assert all(len(units) > 20 and parts == [ENGLISH.text] for _, units, parts, _ in make("asr en", fillers=1))
    noisy = make("mt en fr", recognition_noise=1)
    assert all(text.islower() and parts == [FRENCH.text] for text, _, parts, _ in noisy)
    assert len({text for text, *_ in noisy}) > 3


def test_text_is_heard_spliced_and_written_as_said(make):
    for _, units, parts, _ in make("asr s2tt en fr", member=4, as_said=1):
        assert (len(units), parts) == (6, ["Mister Martin paid twenty-five, at last.", WRITTEN[1].text])
    assert all(len(units) == len(text.split()) for _, units, [text], _ in make("asr en", member=4, prefixes=1))


def test_a_short_source_runs_on_into_a_row_of_its_own_kind(make):
    assert all(
        (len(u), parts) == (40, [f"{FRENCH.text} {FRENCH.text}"]) for _, u, parts, _ in make("s2tt en fr", joined=1)
    )
    assert all((len(u), parts) == (20, [FRENCH.text]) for _, u, parts, _ in make("s2tt en fr", member=2, joined=1))


def test_names_and_numbers_change_alike_on_both_sides(make):
    made = make("mt en fr", member=4, renamed=1)
    shared = {(text.split()[1], text.split()[3]) for text, *_ in made}
    assert len(shared) > 15 and shared == {(target.split()[1], target.split()[4]) for _, _, [target], _ in made}


def test_typed_text_loses_its_accents_and_its_target_does_not(make):
    made = make("mt fr en", member=5, typed=1)
    assert {text for text, *_ in made} == {"M. Martin a paye 25, enfin.", "M martin a paye 25 enfin."}
    assert all(parts == [WRITTEN[0].text] for _, _, parts, _ in made)


def test_terms_come_from_the_target(make):
    for text, *_ in make("s2tt en fr", terms=1):
        assert text and all(term in FRENCH.text for term in text.split("; "))


def test_agreement_adds_the_same_target_after_the_text(make):
    example = make("asr s2tt en fr", agreement=1)[0][-1]
    assert (example.teacher.task, example.teacher.parts) == ("MT", example.parts[1:])
