import gzip
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechlm.audio import Audio
from speechlm.data import manifest
from speechlm.data.manifest import Row, read_manifest, write_manifest
from speechlm.errors import AudioError, InputError


def read(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(read_manifest(folder / name))


FIRST = '{"id": 7, "language": "en", "audio": "clips/a.wav", "text": "Oh, \\"yes\\"", "start": 1.5}'
SECOND = '{"language": "fr", "text": "Été", "audio": null, "start": NaN, "id": ""}'
CLEAN = 'id,language,audio,text,start\n7,en,clips/a.wav,"Oh, ""yes""",1.5\n,fr,,Été,\n'
SAVED = {
    "clean.csv": CLEAN,
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "titled.csv": "My corpus,,,,\nText\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "joined.csv": CLEAN.replace("\n,fr", "\n\ufeffid,language,audio,text,start\n,fr"),
    "excel.csv": 'sep=;\nID; Language ;AUDIO;Text;Start\n7;English;clips/a.wav;"Oh, ""yes""";1,500\n;fr-FR;;Été\n',
    "r.csv": '"","id","language","audio","text","start"\n1,7,"en","clips/a.wav","Oh, ""yes""",1.5\n2,,fr,NA,Été,NA\n',
    "bare.tsv": 'id\tlanguage\taudio\ttext\tstart\tage\n7\ten\tclips/a.wav\tOh, "yes"\t1.5\t30\n\tfr\t\tÉté\t\t\n',
    "quoted.txt": 'id\tlanguage\taudio\ttext\tstart\n7\ten\tclips/a.wav\t"Oh, ""yes"""\t1.5\n\tfr\t\tÉté\t\n',
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": f"\ufeff{FIRST}\r\n\r\n{SECOND}",
    "array.json": json.dumps(json.loads(f"[{FIRST}, {SECOND}]"), indent=2),
    "pandas.jsonl": FIRST.replace("7", "7.0") + "\n" + SECOND,
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, name):
    first = Row("en", id="7", audio=tmp_path / "clips/a.wav", text='Oh, "yes"', start=1.5)
    assert read(tmp_path, name, SAVED[name]) == [first, Row("fr", text="Été")]


@pytest.mark.parametrize("spelling", ["Target Text", "target-text", "targetText", " TARGET_TEXT "])
def test_column_names_match_in_any_case_and_spacing(tmp_path, spelling):
    (row,) = read(tmp_path, "m.csv", f"language,text,target_language,{spelling}\nen,Yes,fr,Oui\n")
    assert row.target_text == "Oui"


@pytest.mark.parametrize("cell", ["1234,5", "1.234,5", "1,234.5", "1\xa0234,5"])
def test_seconds_are_read_with_either_decimal_mark(tmp_path, cell):
    assert read(tmp_path, "m.tsv", f"language\taudio\tend\nen\ta.wav\t{cell}\n")[0].end == 1234.5


def test_bare_quotes_in_a_tsv_swallow_no_rows(tmp_path):
    texts = ['"It began', "in the middle", 'and ended."', '"Go," he said', '"Never closed']
    rows = read(tmp_path, "m.tsv", "language\ttext\n" + "".join(f"en\t{text}\n" for text in texts))
    assert [row.text for row in rows] == texts


def test_bare_quotes_in_neighbouring_cells_stay_apart(tmp_path):
    (row,) = read(tmp_path, "m.tsv", 'language\ttext\ttarget_text\ttarget_language\nen\t"Yes\tOui"\tfr\n')
    assert (row.text, row.target_text) == ('"Yes', 'Oui"')


@pytest.mark.parametrize("separator", ",\t")
def test_rows_after_a_cell_of_several_lines_know_their_own_line(tmp_path, separator):
    rows = read(tmp_path, "m.csv", 'language,text\nen,"One\n\ntwo"\nen,Three\n'.replace(",", separator))
    assert [(row.text, Path(row.where).name) for row in rows] == [("One\n\ntwo", "m.csv:2"), ("Three", "m.csv:5")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("language,text\nen,Hi\nEnglsh,Hi\n", "m:3: unknown language 'Englsh'; did you mean English"),
        ("text,speaker\nHi,Ann\n", "m:2: the row has no language"),
        ("language,text,speaker\nen,,Ann\n", "m:2: the row has neither text nor audio"),
        ("language,text,target_text\nen,Yes,Oui\n", "m:2: .* need a target_language"),
        ("language,text,target_txt\nen,Yes,Oui\n", "'target_txt'; did you mean target_text"),
        ("language,text,audio_path\nen,Yes,a.wav\n", "'audio_path'; did you mean audio"),
        ("language,text,Text\nen,a,b\n", "m:1: 'text' is given twice"),
        ("language,text\nen,Hello, world\n", "m:2: 3 cells under 2 columns"),
        ("language,text,speaker\nen,Hi,\nen,Hello, world,\n", "m:3: 4 cells under 3 columns"),
        ('language,text\nen,"Hello\nen,Bye\n', "m:2: a quote is not closed"),
        ("en,Hello\nen,Bye\n", "m:1: no header"),
        ('language,audio,end\nen,a.wav,"1,234"\n', "m:2: end '1,234' is ambiguous"),
        ("language,audio,start\nen,a.wav,inf\n", "m:2: start must be a number of seconds"),
        ("language,audio,start,end\nen,a.wav,2,1\n", r"m:2: end \(1\) must be after start"),
        ("language,audio,start,duration\nen,a.wav,2,1\n", "m:2: a span is given by start and end"),
        ("language,text,start\nen,Hi,2\n", "m:2: start and end need audio"),
        ("language,audio\nen,C:\\clips\\a.wav\n", "m:2: .* Windows drive"),
        ("language,audio\nen,https://example.com/a.wav\n", "m:2: .* is a URL"),
        ("language,text\nfr,Été\n".encode("cp1252"), "save it as UTF-8"),
        ("language,text\nen,Hi\n".encode("utf-16-le"), "save it as UTF-8"),
        ('{"language": "en", "text": "a"}\n{"language": "en", "text\n', "m:2: not valid JSON"),
        ('[{"language": "en", "text": "a"},\n', "m:2: .* cut short"),
        ('{"language": "en", "text": "a"}\n"b"\n', "m:2: a row must be a JSON object"),
        ('{"language": "en", "text": ["a"]}', "m:1: text must be text or a number"),
        ('{"language": "en", "text": "a", "text": "b"}', "m:1: 'text' is given twice"),
        ('{"language": "en", "text": "a", "model_labelled": true}', "m:1: model_labelled lists columns"),
    ],
)
def test_a_bad_file_is_refused_in_one_line_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(tmp_path, "m", text)
    assert "\n" not in str(refusal.value)


def test_a_truncated_archive_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        read(tmp_path, "m.csv.gz", gzip.compress(CLEAN.encode())[:-9])


TEXTS = st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from('",;\n\\'), min_size=1)
CELLS = st.none() | TEXTS.map(str.strip).filter(bool)
CLIPS = st.sampled_from(["a.wav", "été 1/b, c.flac", "../up.mp3"])


@pytest.mark.parametrize("name", ["m.jsonl", "m.csv", "m.tsv", "m.jsonl.gz", "m.tsv.gz"])
@given(drawn=st.lists(st.tuples(CELLS, CELLS, CELLS, CLIPS, st.floats(0, 1e5), st.booleans()), max_size=4))
def test_written_rows_read_back_the_same(tmp_path_factory, name, drawn):
    folder = tmp_path_factory.getbasetemp() / "round-trip"
    rows = [
        Row("yue", name, (folder / clip).resolve(), text, None, start, start + 1, "fr", target, None, made * ("text",))
        for name, text, target, clip, start, made in drawn
    ]
    assert write_manifest(iter(rows), folder / name) == len(rows)
    assert list(read_manifest(folder / name)) == rows


def test_a_manifest_moves_with_its_clips(tmp_path):
    write_manifest([Row("en", audio=tmp_path / "old/clips/a.wav")], tmp_path / "old/m.jsonl")
    (tmp_path / "old").rename(tmp_path / "new")
    assert next(read_manifest(tmp_path / "new/m.jsonl")).audio == tmp_path / "new/clips/a.wav"


def test_a_failed_write_leaves_the_old_manifest(tmp_path):
    write_manifest([Row("en", text="Old")], tmp_path / "m.jsonl")
    (tmp_path / "bad.csv").write_text("language,text\nen,New\nen,a,b\n")
    with pytest.raises(InputError):
        write_manifest(read_manifest(tmp_path / "bad.csv"), tmp_path / "m.jsonl")
    assert list(read_manifest(tmp_path / "m.jsonl")) == [Row("en", text="Old")]
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("name", ["m.json", "m.tsv"])
def test_reading_holds_a_small_part_of_the_file(tmp_path, name):
    text, count = '"' + "word " * 400, 4000
    array, table = json.dumps([{"language": "en", "text": text}] * count), "language\ttext\n" + f"en\t{text}\n" * count
    assert len(read(tmp_path, name, array if name == "m.json" else table)) == count
    tracemalloc.start()
    assert all(row.text == text.strip() for row in read_manifest(tmp_path / name))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(array) / 8


@pytest.fixture
def talk(tmp_path):
    Audio(np.repeat(np.float32([0.1, 0.2, 0.3]), 8000), 8000).save(tmp_path / "talk.wav")
    return tmp_path / "talk.wav"


def test_spans_of_one_recording_decode_it_once_until_it_changes(talk, monkeypatch):
    decoded, decode = [], manifest.read_audio
    monkeypatch.setattr(manifest, "read_audio", lambda *given: decoded.append(given) or decode(*given))
    spans = [Row("en", audio=talk, start=second, end=second + 1).read_audio(8000) for second in range(3)]
    assert [(span.seconds, round(float(span.samples.mean()), 2)) for span in spans] == [(1, 0.1), (1, 0.2), (1, 0.3)]
    assert len(decoded) == 1
    Audio(np.zeros(8000, np.float32), 8000).save(talk)
    assert not Row("en", audio=talk, start=0).read_audio(8000).samples.any()


def test_a_span_may_pass_the_end_only_by_rounding(talk):
    assert Row("en", audio=talk, start=2, end=3.01).read_audio(8000).seconds == 1
    for start, end in [(2, 4), (3, None)]:
        with pytest.raises(AudioError, match=r"lasts 3\.00 s"):
            Row("en", audio=talk, start=start, end=end).read_audio(8000)


def test_the_span_does_not_cut_the_target(talk):
    assert Row("en", audio=talk, start=1, end=2, target_audio=talk).read_target_audio(8000).seconds == 3
