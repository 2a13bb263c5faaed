import json
import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from tiny import ENGLISH, FRENCH

from speechlm.audio import Audio
from speechlm.data.manifest import Row, read_manifest, write_manifest
from speechlm.data.mixture import task_pools
from speechlm.data.token_sets import TokenSet
from speechlm.errors import TagError
from speechlm.inference.results import Alternative, Problem, Result, Segment
from speechlm.model import Model
from speechlm.synthesis import speaker, teacher
from speechlm.synthesis.folder import Folder

FIVE = dict.fromkeys(("ASR", "TTS", "MT", "S2TT", "S2ST"), 1.0)
PAIRS = ("pairs.tsv", "--language", "en", "--target-language", "fr", "--synthesizer", "kokoro")


class FakeTeacher:
    """Translates by shouting, and hears the same in every clip."""

    def __init__(self):
        self.engine, self.translations = self, {}

    def chain(self, tag, options):
        if "de" in (tag.source, tag.target):
            raise TagError("no German")

    def describe(self):
        return {}

    def run_each(self, tag, sources, nbest=1, **_):
        for source in sources:
            texts = ["Sentence 1."] if tag.hears else self.translations.get(source, [source.upper()])
            segment = Segment(texts[0], alternatives=tuple(Alternative(text, 0) for text in texts[:nbest]))
            warnings = (Problem("loop", "it repeats"),) * ("AGAIN" in texts[0])
            yield Result("", "", texts[0], None, None, None, (segment,), (), warnings)


class FakeSynthesizer:
    def __init__(self):
        self.said = []

    def describe(self):
        return {}

    def speak(self, texts, language, voices=()):
        self.said += zip(texts, voices, strict=False)
        return [Audio(np.sin(np.arange(400 * len(text), dtype=np.float32)) / 4, 16000) for text in texts]


@pytest.fixture
def fake_teacher(monkeypatch):
    fake = FakeTeacher()
    monkeypatch.setattr(teacher, "load_model", lambda *_: fake)
    return fake


@pytest.fixture
def synthesizer(monkeypatch, tmp_path):
    (tmp_path / "pairs.tsv").write_text("".join(f"Sentence {n}.\tPhrase {n}.\n" for n in range(1, 8)))
    fake = FakeSynthesizer()
    monkeypatch.setattr(speaker, "load_synthesizer", lambda *_: fake)
    return fake


def kept(folder="out"):
    return list(read_manifest(Path(folder, "manifest.jsonl")))


def reasons():
    return {row["id"]: row["reason"] for row in map(json.loads, Path("out/dropped.jsonl").read_text().splitlines())}


def test_parallel_text_gets_speech_in_many_voices_and_one_across_a_pair(cli, synthesizer):
    assert cli("synthesize", *PAIRS, "-o", "out").status == 0
    rows, voices = kept(), dict(synthesizer.said)
    assert [row.text for row in rows] == [f"Sentence {n}." for n in range(1, 8)]
    assert all(voices[row.text] == voices[row.target_text] for row in rows)
    assert len({row.speaker for row in rows}) == len(set(voices.values())) > 5
    assert {row.model_labelled for row in rows} == {("audio", "target_audio")}
    assert (rows[0].read_audio(16000).seconds, rows[0].read_target_audio(16000).seconds) == (0.275, 0.225)


def test_a_token_set_feeds_five_tasks_and_trains(cli, synthesizer, tiny_model):
    assert cli("synthesize", *PAIRS, "--tokens", tiny_model, "--augment", 1, "--shard-rows", 3, "-o", "out").status == 0
    tokens = TokenSet(Path("out/tokens"), Model(tiny_model).config.fingerprints["tokenizer"])
    pools = task_pools(tokens, FIVE, 1, both_ways=True)
    assert len(pools) == 10 and {len(pool.members) for pool in pools} == {7}
    assert len(tokens[0].altered) == 1 and not list(Path("out").rglob("*.flac"))
    Path("config.yaml").write_text(
        f"{{output: run, start_from: {tiny_model}, precision: fp32, data: {{train: out/tokens}}, evaluate: null,"
        " decoder: {training: {steps: 2, batch: 8, validations: 1}}}"
    )
    assert cli("train", "config.yaml").status == 0
    assert {tag.tasks[-1] for tag in Model("run/model").tags} == FIVE.keys()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_run_resumes_with_no_row_lost_or_doubled(cli, synthesizer):
    command = ("synthesize", *PAIRS, "--shard-rows", 2, "-o", "out")

    def doomed():
        save = Audio.save
        Audio.save = lambda audio, path: (
            os.kill(os.getpid(), signal.SIGKILL) if path.name[0] == "4" else save(audio, path)
        )
        cli(*command)

    process = multiprocessing.get_context("fork").Process(target=doomed)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL and not Path("out/manifest.jsonl").exists()
    assert cli(*command).status == 0
    assert [row.id for row in kept()] == list("1234567") and len(synthesizer.said) == 2 * 5
    assert set(Path("out").resolve().rglob("*.flac")) == {path for r in kept() for path in (r.audio, r.target_audio)}


def test_shares_and_busy_shards_are_left_to_others_and_the_last_joins_them(cli, synthesizer):
    command = ("synthesize", *PAIRS, "--shard-rows", 2, "-o")
    assert cli(*command, "out", "--shard", "1/2").errors[-1].endswith("other processes: 2")
    with Folder(Path("out")).claimed(0):
        assert cli(*command, "out").errors[-1].endswith("other processes: 1")
    cli(*command, "out", "--shard", "0/2")
    assert len(synthesizer.said) == 2 * 7
    cli(*command, "whole")
    assert Path("out/manifest.jsonl").read_text() == Path("whole/manifest.jsonl").read_text()


def test_an_output_named_after_its_synthesizer_resumes(cli, synthesizer):
    assert [cli("synthesize", *PAIRS, "-o", "kokoro").status for _ in range(2)] == [0, 0]


def test_other_settings_another_input_and_other_peoples_folders_are_refused(cli, synthesizer):
    cli("synthesize", *PAIRS, "--shard", "0/2", "--shard-rows", 2, "-o", "out")
    refusals = [cli("synthesize", *PAIRS, "--seed", 1, "-o", "out"), cli("synthesize", *PAIRS, "-o", ".")]
    Path("pairs.tsv").write_text(Path("pairs.tsv").read_text().replace("Phrase 7", "Phrase 8"))
    refusals.append(cli("synthesize", *PAIRS, "-o", "out"))
    for refusal, words in zip(refusals, ("another --seed: 0, not 1", "other files", "another input"), strict=True):
        assert refusal.status == 1 and len(refusal.errors) == 1 and words in refusal.errors[0]
    assert len(synthesizer.said) == 2 * 4


def test_only_missing_texts_are_made_and_bad_rows_are_listed(cli, fake_teacher):
    fake_teacher.translations = {"Short.": ["Far too long to be its translation."], "Nothing.": [""]}
    rows = [Row("en", audio=ENGLISH, end=1), Row("en", text="Mine.", target_language="fr", target_text="Le mien.")]
    rows += [Row("en", text=text) for text in ("Short.", "Again.", "Nothing.")] + [Row("en", audio=Path("gone.wav"))]
    write_manifest(rows, "in.jsonl")
    result = cli("synthesize", "in.jsonl", "--target-language", "fr", "--fill", "text,target_text", "-o", "out")
    assert [(row.text, row.target_text, row.model_labelled) for row in kept()] == [
        ("Sentence 1.", "SENTENCE 1.", ("text", "target_text")),
        ("Mine.", "Le mien.", ()),
    ]
    assert reasons() == {"3": "length ratio", "4": "doubtful", "5": "empty", "6": "unreadable"}
    assert result.status == 0 and "dropped 4 of 6 rows" in result.errors[0]
    assert [row.text for row in read_manifest("out/dropped.jsonl")] == ["Short.", "Again.", "Nothing.", None]


def test_swapped_columns_are_not_spoken(cli, synthesizer):
    Path("pairs.tsv").write_text("Je ne sais pas où il est allé.\tI do not know where he went.\n")
    result = cli("synthesize", *PAIRS, "-o", "out")
    assert result.status == 1 and reasons() == {"1": "doubtful"} and not synthesizer.said


def test_spliced_speech_is_only_for_hearing(cli):
    write_manifest([Row("fr", audio=FRENCH, text="Pour ces raisons, mon avis est défavorable.")], "speech.jsonl")
    Path("in.txt").write_text("Mon avis.\n")
    cli("synthesize", "in.txt", "--language", "fr", "--tokens", "starter", "--splice", "speech.jsonl", "-o", "out")
    side = TokenSet(Path("out/tokens"), Model().config.fingerprints["tokenizer"])[0]
    assert side.units is None and len(side.altered) == 1 and kept()[0].model_labelled == ("audio",)


def test_distilling_replaces_the_target_and_its_speech_with_the_shortest_whole_translation(cli, fake_teacher):
    choices = ["Il y a en tout 42 chats.", "Il y a des chats.", "42 chats.", "Il y a 42 chats", "Il y a 42 chats."]
    fake_teacher.translations = {"There are 42 cats.": choices}
    pair = {"text": "There are 42 cats.", "target_text": "Humain.", "target_audio": FRENCH}
    write_manifest([Row("en", target_language="fr", **pair)], "in.jsonl")
    cli("synthesize", "in.jsonl", "--fill", "", "--replace", "target_text", "--shortest", 5, "-o", "out")
    [row] = kept()
    assert (row.target_text, row.target_audio, row.model_labelled) == (choices[-1], None, ("target_text",))


def test_round_trips_drop_what_does_not_come_back(cli, fake_teacher, synthesizer):
    Path("in.txt").write_text("Sentence one\nSomething else.\nLost on the way.\n")
    fake_teacher.translations = {"LOST ON THE WAY.": ["Quite different."]}
    limits = ("--max-speech-error", 0.1, "--max-translation-error", 0.5, "--fill", "audio,target_text")
    cli("synthesize", "in.txt", *PAIRS[1:], *limits, "-o", "out")
    assert reasons() == {"2": "speech error", "3": "translation error"} and len(kept()) == 1


@pytest.mark.parametrize(
    "flags",
    [("--target-language", "de"), ("--shard", "2/2"), ("--fill", "sound"), ("--augment", 1), ("--voices", 5)],
)
def test_what_cannot_be_done_is_refused_before_any_work(cli, fake_teacher, flags):
    Path("in.txt").write_text("Hello.\n")
    result = cli("synthesize", "in.txt", "--language", "en", *flags, "-o", "out")
    assert result.status == 2 and len(result.errors) == 1 and not Path("out").exists()


@pytest.mark.parametrize("own", [True, False])
def test_a_model_speaks_in_the_voice_of_the_row_or_of_given_recordings(cli, monkeypatch, own):
    prompts = []

    def speak_texts(engine, language, segments, pieces, options):
        prompts.extend(piece.voice for piece in pieces)
        return [Segment(audio=piece.voice) for piece in pieces]

    monkeypatch.setattr(speaker, "speak_texts", speak_texts)
    monkeypatch.setattr(speaker, "voice_prompt", lambda audio, _: audio)
    write_manifest([Row("fr", audio=FRENCH, end=2, speaker="her")], "voices.jsonl")
    span = {"audio": ENGLISH, "end": 1} if own else {}
    write_manifest([Row("en", text="Yes.", target_language="fr", target_text="Oui.", **span)], "in.jsonl")
    cli("synthesize", "in.jsonl", *(() if own else ("--voices", "voices.jsonl")), "-o", "out")
    assert [prompt.seconds for prompt in prompts] == ([1] if own else [2, 2])
    assert kept()[0].speaker == (None if own else "her")
