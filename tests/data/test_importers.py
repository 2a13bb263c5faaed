import json
from dataclasses import replace
from pathlib import Path

import pytest

from speechlm.data.importers import IMPORTERS
from speechlm.data.manifest import Row, read_manifest


def make(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else "".join(json.dumps(line) + "\n" for line in content)
        Path(name).write_bytes(text.encode())


@pytest.fixture
def prepare(cli):
    def call(command, output="out.jsonl"):
        result = cli("prepare", *command.split(), "-o", output)
        assert result.status == 0, result.errors
        return list(read_manifest(output)), [line for line in result.errors if line.startswith("warning")]

    return call


@pytest.fixture
def refusal(cli):
    def call(command, output="out.jsonl"):
        before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
        result = cli("prepare", *command.split(), "-o", output)
        assert result.status != 0
        assert before == {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
        (line,) = result.errors
        return line

    return call


def test_help_names_every_format(cli):
    assert [name for name in IMPORTERS if name not in cli("prepare", "--help").out] == []


def test_librispeech_takes_a_split_or_a_family_of_them(prepare, tmp_path):
    splits = {"train-clean-100": 1, "train-other-500": 2, "dev-clean": 3, "dev-other": 4}
    make({f"ls/{split}/{who}/9/{who}-9.trans.txt": f"{who}-9-0000 GOOD DAY\n" for split, who in splits.items()})
    clip = tmp_path / "ls/dev-clean/3/9/3-9-0000.flac"
    assert prepare("librispeech ls", "dev-clean.jsonl")[0] == [Row("en", "3-9-0000", clip, "GOOD DAY", "3")]
    assert [row.speaker for row in prepare("librispeech ls")[0]] == ["1", "2"]
    assert [row.speaker for row in prepare("librispeech ls/dev-other")[0]] == ["4"]


def test_common_voice_counts_missing_clips_and_empty_sentences(prepare, tmp_path):
    lines = ['ann\ta.mp3\t"Hei\tfi', 'bo\tb.mp3\t"""No"" niin"\tfi', "bo\tc.mp3\t\tfi"]
    make({"cv/fi/dev.tsv": "client_id\tpath\tsentence\tlocale\n" + "\n".join(lines), "cv/fi/clips/a.mp3": ""})
    rows, warnings = prepare("commonvoice cv", "fi_valid.jsonl")
    assert rows[0] == Row("fi", "a", tmp_path / "cv/fi/clips/a.mp3", '"Hei', "ann")
    assert [row.text for row in rows[1:]] == ['"No" niin']
    assert warnings == [
        f"warning: 1 row written with a missing clip: {tmp_path}/cv/fi/clips/b.mp3",
        "warning: 1 row skipped for empty text: cv/fi/dev.tsv:4",
    ]


COVOST = {
    "co/covost_v2.fr_en.tsv": "path\ttranslation\tsplit\na.mp3\t2 cats.\ttrain\nb.mp3\tYes.\ttrain_covost\n"
    "c.mp3\tNo.\ttest\nd.mp3\tAgain.\ttest_covost\n",
    "co/fr/validated.tsv": "client_id\tpath\tsentence\nann\ta.mp3\tDeux chats.\nbo\tc.mp3\tNon.\nbo\td.mp3\tEncore.\n",
}
CVSS = {
    "cvss/train.tsv": "a.mp3\ttwo cats\n",
    "cvss/test.tsv": "c.mp3\tno\n",
    "co/fr/train.tsv": "client_id\tpath\tsentence\n",
}


def test_covost_keeps_the_official_splits(prepare, tmp_path):
    make(COVOST)
    rows, warnings = prepare("covost2 co", "train.jsonl")
    assert rows == [
        Row("fr", "a", tmp_path / "co/fr/clips/a.mp3", "Deux chats.", "ann", None, None, "en", "2 cats."),
        Row("fr", "b", tmp_path / "co/fr/clips/b.mp3", target_language="en", target_text="Yes."),
    ]
    assert any("1 row written without a transcript" in line for line in warnings)
    assert [row.id for row in prepare("covost2 co", "test.jsonl")[0]] == ["c"]


def test_covost_asks_which_of_several_languages(prepare, refusal):
    make(COVOST | {name.replace("fr", "es"): text.replace("chats", "gatos") for name, text in COVOST.items()})
    assert "choose with --language" in refusal("covost2 co")
    assert prepare("covost2 co --language Spanish")[0][0].text == "Deux gatos."


def test_cvss_joins_three_corpora_by_clip_name(prepare, tmp_path):
    make(COVOST | CVSS)
    source = Row("fr", "a", tmp_path / "co/fr/clips/a.mp3", "Deux chats.", "ann", target_language="en")
    spoken = replace(source, target_audio=tmp_path / "cvss/train/a.mp3.wav", model_labelled=("target_audio",))
    assert prepare("cvss cvss co")[0] == [replace(spoken, target_text="two cats")]
    assert prepare("cvss . --written")[0] == [replace(spoken, target_text="2 cats.")]


def test_cvss_refuses_a_training_clip_that_covost_holds_out(refusal):
    make(COVOST | CVSS | {"cvss/train.tsv": "a.mp3\ttwo cats\nc.mp3\tno\n", "cvss/test.tsv": ""})
    assert "c.mp3 is in both train (cvss/train.tsv:2) and test (co/covost_v2.fr_en.tsv:4)" in refusal("cvss cvss co")


def test_fleurs_pairs_languages_by_sentence(prepare, tmp_path):
    line = "{}\t{}.wav\t{}\tplain\tp l\t16000\tMALE\n".format
    make({"fl/es_419/dev.tsv": line(5, 1, "Sí.") + line(6, 2, "No."), "fl/cmn_hans_cn/dev.tsv": line(5, 3, "是。")})
    rows, warnings = prepare("fleurs fl --language es --target-language Mandarin --split dev")
    source = Row("es", "1", tmp_path / "fl/es_419/audio/dev/1.wav", "Sí.", target_language="cmn", target_text="是。")
    assert rows[0] == replace(source, target_audio=tmp_path / "fl/cmn_hans_cn/audio/dev/3.wav")
    assert (rows[1].text, rows[1].target_language) == ("No.", None)
    assert any("1 row written without a translation" in line for line in warnings)
    assert [row.text for row in prepare("fleurs fl --language es", "dev.jsonl")[0]] == ["Sí.", "No."]


def test_mustc_rows_are_spans_of_talks(prepare, refusal, tmp_path):
    stem = "mc/en-de/data/tst-COMMON/txt/tst-COMMON"
    segment = "- {duration: 0.2, offset: 16.1, rW: 1, uW: 0, speaker_id: spk.7, wav: ted_7.wav}\n"
    make({f"{stem}.yaml": segment, f"{stem}.en": "Thank\ryou.\n", f"{stem}.de": "Danke.\n"})
    talk = tmp_path / "mc/en-de/data/tst-COMMON/wav/ted_7.wav"
    row = Row("en", "ted_7_1", talk, "Thank\ryou.", "spk.7", 16.1, 16.3, "de", "Danke.")
    assert prepare("mustc mc", "test.jsonl")[0] == prepare("mustc mc", "tst-COMMON.jsonl")[0] == [row]
    assert "has no split train" in refusal("mustc mc", "train.jsonl")


@pytest.mark.parametrize(
    "entry",
    ["raw/a b.flac", "flac -c -d -s 'raw/a b.flac' |", '/usr/bin/sox "raw/a b.flac" -r 16000 -b16 -t wav - |'],
)
def test_kaldi_finds_the_file_from_the_recipes_folder(prepare, tmp_path, entry):
    tables = {"wav.scp": f"r {entry}\n", "segments": "u r 1.5 2\nv r 2 -1\n", "utt2spk": "u ann\nv bo\n"}
    tables["text"] = "u HOLA  TÚ\nv ADIÓS\nw LOST\n"
    make({f"recipe/data/train/{name}": text for name, text in tables.items()} | {"recipe/raw/a b.flac": ""})
    rows, warnings = prepare("kaldi recipe/data/train --language es")
    clip = tmp_path / "recipe/raw/a b.flac"
    assert rows == [Row("es", "u", clip, "HOLA  TÚ", "ann", 1.5, 2), Row("es", "v", clip, "ADIÓS", "bo", 2)]
    assert warnings == ["warning: 1 row skipped for having no recording: recipe/data/train/text:3"]


@pytest.mark.parametrize(
    "command", ["touch ran", "cat a.wav; touch ran", "sox $(touch ran) -t wav -", "sox a.wav -t wav - speed 0.9"]
)
def test_commands_are_refused_and_never_run(refusal, command):
    recording = {"id": "r", "duration": 1, "sources": [{"type": "command", "channels": [0], "source": command}]}
    make({"k/wav.scp": f"a a.wav\nb {command} |\n", "r.jsonl": [recording]})
    make({"s.jsonl": [{"id": "s", "recording_id": "r", "start": 0, "duration": 1}]})
    assert "k/wav.scp:2: commands are never run" in refusal("kaldi k --language en")
    assert "r.jsonl:1: commands are never run" in refusal("lhotse r.jsonl s.jsonl --language en")


def test_nemo_clips_are_found_where_they_were_moved(prepare, tmp_path):
    clip = {"audio_filepath": "/old/home/ann/a.wav", "duration": 2, "text": "yes"}
    translated = clip | {"offset": 1, "source_lang": "en", "target_lang": "fr", "text": "oui"}
    make({"n.json": [clip, translated], "moved/ann/a.wav": "", "moved/a.wav": ""})
    row = Row("en", audio=tmp_path / "moved/ann/a.wav")
    expected = [replace(row, text="yes"), replace(row, start=1, end=3, target_language="fr", target_text="oui")]
    assert prepare("nemo n.json --language en --audio moved") == (expected, [])


def test_lhotse_times_count_from_the_recordings_start(prepare, tmp_path):
    sources = [{"type": "file", "channels": [channel], "source": f"{channel}.wav"} for channel in (0, 1)]
    recording = {"id": "r", "duration": 60, "sources": sources}
    said = {
        "id": "s",
        "recording_id": "r",
        "start": 1,
        "duration": 2,
        "channel": 1,
        "text": "Hi",
        "language": "English",
    }
    cut = {"id": "c", "start": 10, "duration": 5, "supervisions": [said], "recording": recording, "type": "MonoCut"}
    faster = cut | {"recording": recording | {"transforms": [{"name": "Speed"}]}}
    make({"cuts.jsonl": [cut, faster, {"type": "MixedCut"}], "r.jsonl": [recording], "s.jsonl": [said], "1.wav": ""})
    row = Row("en", "s", tmp_path / "1.wav", "Hi")
    rows, warnings = prepare("lhotse cuts.jsonl")
    assert rows == [replace(row, start=11, end=13)]
    assert [line.split()[-1] for line in warnings] == ["cuts.jsonl:2", "cuts.jsonl:3"]
    assert prepare("lhotse s.jsonl r.jsonl")[0] == [replace(row, start=1, end=3)]


def test_parallel_text_comes_as_two_files_or_one(prepare):
    make({"a.en": '"Yes\nLost\nNo\u2028way\n', "a.fr": '"Oui\r\n\r\nNon\r\n\r\n'})
    make({"a.tsv": 'English\tFrench\n"Yes\t"Oui\nLost\t\nNo\u2028way\tNon\n'})
    for command in ("text a.en a.fr", "text a.tsv --language en --target-language fr"):
        rows, warnings = prepare(command)
        pairs = [(row.language, row.text, row.target_language, row.target_text) for row in rows]
        assert pairs == [("en", '"Yes', "fr", '"Oui'), ("en", "No\u2028way", "fr", "Non")]
        assert "1 row skipped for empty text" in warnings[0]


def test_manifests_are_converted_and_joined(prepare, tmp_path):
    make({"a/m.csv": "language;audio\nFrench;x.wav\n", "b.jsonl": [{"language": "en", "text": "Hi"}]})
    assert prepare("manifest a/m.csv b.jsonl", "c/m.tsv")[0] == [
        Row("fr", audio=tmp_path / "a/x.wav"),
        Row("en", text="Hi"),
    ]


@pytest.mark.parametrize(
    ("command", "output", "message"),
    [
        ("text a.en a.fr", "o.jsonl", "same number of lines: a.en has 2, a.fr has 1"),
        ("text a.fr a.en --language en --target-language fr", "o.jsonl", "give the source's file first"),
        ("text a.en --target-language fr", "o.jsonl", "a.en:1: expected a sentence, one tab"),
        ("text a.en --split dev", "o.jsonl", "--split does not apply to text"),
        ("text a.en", "o.wav", "the name must end in .jsonl"),
        ("nemo m.jsonl", "o.jsonl", "m.jsonl:1: audio_filepath is missing"),
        ("lhotse m.jsonl", "o.jsonl", "m.jsonl:1: not a lhotse"),
        ("kaldi k", "o.jsonl", "give --language"),
        ("commonvoice cv.tsv --language de", "o.jsonl", "cv.tsv:2 is labelled fi, not de"),
        ("kaldi co", "o.jsonl", "cannot read co/wav.scp"),
        ("librispeech co", "o.jsonl", "found no LibriSpeech transcripts"),
        ("mustc nowhere", "o.jsonl", "nowhere does not exist"),
        ("covost co", "o.jsonl", "unknown format 'covost'; choose from"),
        ("covost2 co", "dev.jsonl", "has no split dev"),
        ("covost2 co", "co/fr/validated.tsv", "exists and is not a manifest"),
        ("manifest m.jsonl", "k/../m.jsonl", "is an input"),
        ("manifest empty.jsonl", "m.jsonl", "found no usable rows"),
        ("datasets co --columns txt=sentence", "o.jsonl", "--columns takes OURS=THEIRS"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(refusal, command, output, message):
    make(COVOST | {"a.en": "One\nTwo\n", "a.fr": "Un\n", "k/wav.scp": "a a.wav\n", "empty.jsonl": ""})
    make({"m.jsonl": [{"language": "en", "text": "Hi"}], "cv.tsv": "path\tsentence\tlocale\na.mp3\tHei\tfi\n"})
    assert message in refusal(command, output)
