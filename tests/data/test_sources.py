import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from speechlm.audio import Audio
from speechlm.data.manifest import Row, read_manifest
from speechlm.data.overlap import refuse_overlap
from speechlm.data.sources import DatasetSource, dataset_manifest, skipped_rows
from speechlm.errors import InputError

WAV = Audio(np.full(4000, 0.25, np.float32), 8000).encode("wav")


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    module = pytest.importorskip("datasets")
    monkeypatch.setattr(module.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(module.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return module


def speech(datasets, sentences):
    audio = [{"bytes": WAV, "path": "../same.wav"} if sentence else None for sentence in sentences]
    table = datasets.Dataset(pa.table({"audio": audio, "sentence": sentences, "tongue": [1] * len(sentences)}))
    return table.cast_column("audio", datasets.Audio()).cast_column("tongue", datasets.ClassLabel(names=["en", "fr"]))


@pytest.fixture(params=["parquet", "saved"])
def corpus(request, datasets, tmp_path):
    splits = {"train": speech(datasets, ["Un", "", "Deux"]), "validation": speech(datasets, ["Trois"])}
    if request.param == "saved":
        datasets.DatasetDict(splits).save_to_disk(tmp_path / "corpus")
    else:
        for name, split in splits.items():
            split.to_parquet(tmp_path / f"corpus/{name}.parquet")
    return str(tmp_path / "corpus")


def test_embedded_sound_becomes_a_file_for_each_row(corpus, tmp_path):
    manifest = dataset_manifest(DatasetSource(dataset=corpus, columns={"language": "tongue"}), tmp_path / "out")
    rows = list(read_manifest(manifest))
    assert [(row.language, row.text, row.audio.read_bytes()) for row in rows] == [
        ("fr", "Un", WAV),
        ("fr", "Deux", WAV),
    ]
    assert rows[0].audio != rows[1].audio
    assert rows[0].audio.is_relative_to(manifest.parent)
    assert skipped_rows(manifest) == [f"{corpus}, row 1"]


def test_prepare_takes_the_split_from_the_outputs_name(corpus, cli):
    assert cli("prepare", "datasets", corpus, "--language", "French", "-o", "dev.jsonl").status == 0
    assert [(row.text, row.read_audio(8000).seconds) for row in read_manifest("dev.jsonl")] == [("Trois", 0.5)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"language": "fr", "split": "test"}, "no split test; it has train, validation"),
        ({"language": "fr", "columns": {"text": "words"}}, "no column 'words'; it has audio, sentence"),
        ({"language": "fr", "target_language": "en"}, "name the target_text or target_audio column"),
        ({}, "give the language"),
    ],
)
def test_a_wrong_setting_is_refused_and_leaves_no_manifest(corpus, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        dataset_manifest(DatasetSource(dataset=corpus, **settings), tmp_path / "out")
    assert not list(tmp_path.glob("out/*/*"))


def test_a_manifest_is_reused_until_its_source_changes(datasets, tmp_path):
    file = tmp_path / "pairs.parquet"
    pq.write_table(pa.table({"translation": [{"en": "Yes", "fr": "Oui"}]}), file)
    source = DatasetSource(dataset=str(file), language="French", target_language="en")
    manifest = dataset_manifest(source, tmp_path / "out")
    made = manifest.stat().st_mtime_ns
    assert list(read_manifest(manifest)) == [Row("fr", text="Oui", target_language="en", target_text="Yes")]
    assert dataset_manifest(source, tmp_path / "out").stat().st_mtime_ns == made
    pq.write_table(pa.table({"translation": [{"en": "Thanks", "fr": "Merci"}]}), file)
    assert next(read_manifest(dataset_manifest(source, tmp_path / "out"))).text == "Merci"


def test_an_audio_folder_keeps_its_own_files(datasets, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/a.wav").write_bytes(WAV)
    (tmp_path / "corpus/metadata.csv").write_text("file_name,transcription\na.wav,Hello\n")
    manifest = dataset_manifest(DatasetSource(dataset=str(tmp_path / "corpus"), language="en"), tmp_path / "out")
    assert list(read_manifest(manifest)) == [Row("en", audio=tmp_path / "corpus/a.wav", text="Hello")]


def test_a_datasets_script_is_never_run(datasets, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/corpus.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="cannot read the dataset"):
        dataset_manifest(DatasetSource(dataset=str(tmp_path / "corpus"), language="en"), tmp_path / "out")
    assert not (tmp_path / "ran").exists()


def test_the_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match=r'pip install "\.\[datasets\]"'):
        dataset_manifest(DatasetSource(dataset=str(tmp_path / "corpus")), tmp_path / "out")


TALK = Path("/corpus/talk.wav")
HELD_OUT = Row("en", None, TALK, "Yes!", None, 0.3, 5, "fr", "Oui !", Path("/corpus/oui.wav"), where="dev:4")


@pytest.mark.parametrize(
    "row",
    [
        Row("en", audio=TALK),
        Row("en", audio=TALK, start=4, end=9),
        Row("fr", audio=HELD_OUT.target_audio, start=1, end=2),
        Row("de", text="Ja", target_language="en", target_audio=TALK),
        Row("en", text="yes", target_language="fr", target_text="oui"),
        Row("fr", text="Oui.", target_language="en", target_text="YES"),
    ],
)
def test_shared_sound_or_a_shared_pair_is_refused_with_both_places(row):
    with pytest.raises(InputError, match=r"overlaps 1 of 2 held-out rows: dev:4 .* train:9$"):
        refuse_overlap(iter([replace(row, where="train:9"), row]), iter([Row("en", text="Other"), HELD_OUT]))


def test_neighbouring_spans_and_other_readings_of_a_sentence_pass():
    train = [
        Row("en", audio=TALK, start=0.1, end=0.1 + 0.2),
        Row("en", audio=TALK, start=5),
        replace(HELD_OUT, audio=Path("/corpus/other.wav"), target_audio=None),
        Row("en", text="Yes!", target_language="fr", target_text="Si !"),
    ]
    assert refuse_overlap(train, [HELD_OUT]) is None


def test_a_link_is_the_file_that_it_points_to(tmp_path):
    (tmp_path / "link.wav").symlink_to(tmp_path / "a.wav")
    with pytest.raises(InputError, match="shares sound"):
        refuse_overlap([Row("en", audio=tmp_path / "link.wav")], [Row("en", audio=tmp_path / "a.wav")])
