from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from speechlm import Audio, InputError
from speechlm.data import augment, tokenizing
from speechlm.data.corpus import Corpus
from speechlm.data.manifest import Row, read_manifest, write_manifest
from speechlm.data.overlap import sharing_text
from speechlm.data.token_sets import TokenSet
from speechlm.tokenizers.fitting import fit_codebook


def test_processes_and_reruns_make_the_same_token_set(tmp_path, monkeypatch):
    monkeypatch.setattr(tokenizing, "_SHARD_CLIPS", 4)
    rows = list(read_manifest(tiny.corpus(tmp_path / "data", 8)))
    tokenizer = tiny.tokenizer(tiny.encoder("whisper", tmp_path / "encoder"))
    job = tokenizing.Tokenizing(tokenizer, augmentation=augment.Augmentation(copies=1))
    job.write(rows, tmp_path / "one")
    job.write(rows, tmp_path / "two", rank=1, processes=3)
    [kept] = (tmp_path / "two").iterdir()
    identity = kept.stat().st_ino
    job.write(rows, tmp_path / "two")
    assert kept.stat().st_ino == identity
    one, two = ([path.read_bytes() for path in sorted((tmp_path / name).iterdir())] for name in ("one", "two"))
    assert len(one) == 4 and one == two
    side = TokenSet(tmp_path / "one", tokenizer.fingerprint())[6]
    np.testing.assert_array_equal(side.units, tokenizer.tokenize([rows[3].read_audio(16000).samples])[0].units)


@pytest.mark.parametrize("change", ["speed", "noise", "reverberation", "filtering"])
def test_each_alteration_changes_the_clip_and_keeps_its_pitch_near(change):
    tone = np.sin(2 * np.pi * 400 * np.arange(16000) / 16000).astype(np.float32)
    settings = augment.Augmentation(
        **{"speed": 0, "noise": 0, "reverberation": 0, change: 0.1 if change == "speed" else 1}
    )
    copy = augment.altered(Audio(tone, 16000), settings, np.random.default_rng(1 + (change == "speed")))
    assert (len(copy) != 16000) == (change == "speed") and not np.allclose(copy[:9000], tone[:9000], atol=0.01)
    assert np.abs(np.fft.rfft(copy, 16000)).argmax() == pytest.approx(400, rel=0.11)


def test_a_shifted_voice_is_a_new_speaker_at_another_pace(tmp_path):
    [row] = read_manifest(tiny.corpus(tmp_path / "data", 1))
    tokenizer = tiny.tokenizer(tiny.encoder("whisper", tmp_path / "encoder"))
    job = tokenizing.Tokenizing(tokenizer, augmentation=augment.Augmentation(voices=[0.7]))
    job.write([row, Row("en", text="Only text.")], tmp_path / "tokens")
    tokens = TokenSet(tmp_path / "tokens", tokenizer.fingerprint())
    assert len(tokens) == 6 and tokens[4].text == tokens[0].text and tokens[4].speaker != tokens[0].speaker
    assert (len(tokens[0].units), len(tokens[4].units)) == (20, 40)


def test_a_long_run_of_words_counts_as_shared_text():
    scored = sharing_text([Row("en", text="AND SO IT WAS THAT ALL OF THEM WENT HOME AGAIN"), Row("fr", text="Oui.")])
    texts = ["It was that all of them went home, he said.", "It was that all of them left.", "oui !", "Oui, oui.", "…"]
    assert [scored(Row("en", text=text)) for text in texts] == [True, False, True, False, False]


def test_rvq_finds_clusters_within_clusters():
    random = np.random.default_rng(0)
    points = torch.tensor(
        random.choice([-50.0, 50], (9000, 1)) + random.choice([-1, 1], (9000, 1)), dtype=torch.float32
    )
    codebook = fit_codebook(lambda: points.split(100), levels=2, size=2, width=1, seed=0)
    torch.testing.assert_close(codebook.decode(codebook.encode(points)), points, atol=0.15, rtol=0)
    with pytest.raises(InputError, match="lower the size"):
        fit_codebook(lambda: [points[:3]], levels=1, size=4, width=1, seed=0)


def test_held_out_rows_share_no_sentence_with_training(tmp_path):
    rows = [Row("en", text=case(f"sentence {n}")) for n in range(50) for case in (str.upper, str.lower)]
    write_manifest(rows, tmp_path / "a.jsonl")
    corpus = Corpus([tmp_path / "a.jsonl"], [], [], {}).surveyed(0.1)
    train, held_out = ([row.text.lower() for row in corpus.rows(split)] for split in ("train", "validation"))
    assert (len(train), len(held_out)) == (90, 10) and not set(train) & set(held_out)


def test_a_held_out_clip_is_not_trained_on_with_another_translation(tmp_path):
    heard = [Row("en", audio=tmp_path / f"{n}.wav", text=f"Sentence {n}") for n in range(50)]
    german = [replace(row, target_language="de", target_text=f"Satz {n}") for n, row in enumerate(heard)]
    write_manifest([*heard, *german], tmp_path / "a.jsonl")
    corpus = Corpus([tmp_path / "a.jsonl"], [], [], {}).surveyed(0.1)
    train, held_out = ([row.audio for row in corpus.rows(split)] for split in ("train", "validation"))
    assert len(held_out) == 10 and sorted(train) == sorted(2 * [r.audio for r in heard if r.audio not in held_out])
