import runpy
import sys

import tiny

from speechlm import Audio
from speechlm.audio import read_audio
from speechlm.data.manifest import read_manifest
from speechlm.inference import recognizer

FILES = {
    "LibriSpeech/dev-clean/1/2/1-2.trans.txt": "1-2-0 MISTER GREY HAD TWO CATS DID HE NOT\n",
    "LibriSpeech/test-clean/3/4/3-4.trans.txt": "3-4-0 NEVER TO BE TRAINED ON\n",
    "tatoeba/pairs.tsv": "1\tIt rains.\t2\tIl pleut.\n3\tIt is a test.\t4\tC'est un test.\n",
    "europarl/europarl-v7.fr-en.en": "The sitting is open.\n(Applause)\n",
    "europarl/europarl-v7.fr-en.fr": "La séance est ouverte.\n(Applaudissements)\n",
    "common-voice/server/data/fr/a.txt": "Une phrase à lire.\n\nC'EST UN TEST\n",
    "ELTeC-eng/level1/a.xml": '<TEI xmlns="t"><body><p>"She came <i>home</i> late." He said nothing.</p></body></TEI>',
    "test.jsonl": '{"language": "fr", "text": "C\'est un test !"}\n',
}


class Listener:
    def __init__(self, name):
        pass

    def transcribe(self, clips, language):
        return ["Mr. Gray had 2 cats, did he not?"]


def test_the_corpora_become_manifests_with_one_way_of_writing_and_no_test_sentence(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    sound = Audio(read_audio(tiny.FRENCH, 16000).samples[:16000], 16000)
    for name in ("dev-clean/1/2/1-2-0", "test-clean/3/4/3-4-0", "train-clean-100/5-6-0"):
        sound.save(tmp_path / f"LibriSpeech/{name}.flac")
    monkeypatch.setattr(recognizer, "Recognizer", Listener)
    monkeypatch.setattr(
        sys, "argv", ["", str(tmp_path), f"{tmp_path}/out", "--opus", f"--without={tmp_path}/test.jsonl"]
    )
    runpy.run_path(str(tiny.EXAMPLES.parent / "training/starter_data.py"))
    made = {path.name.split(".")[0]: list(read_manifest(path)) for path in tmp_path.glob("out/*.jsonl*")}
    assert {name: {row.text for row in rows} for name, rows in made.items() if name != "greetings"} == {
        "speech": {"Mister grey had two cats, did he not?", None},
        "tatoeba": {"It rains."},
        "europarl": {"The sitting is open."},
        "common-voice": {"Une phrase à lire."},
        "novels": {"She came home late.", "He said nothing."},
    }
    assert all(abs(row.read_audio(16000).seconds - 1) < 0.02 for row in made["speech"])
