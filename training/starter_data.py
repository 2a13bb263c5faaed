"""Make the manifests of configs/starter.yaml from public corpora, laid out as docs/starter.md says.

python training/starter_data.py CORPORA data/starter --without TEST_MANIFEST...
"""

import argparse
import itertools
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path
from xml.etree import ElementTree

import av
import regex

from speechlm.data.importers import Job, librispeech, text
from speechlm.data.importers.kaldi import keyed_lines
from speechlm.data.manifest import Row, read_manifest, write_manifest
from speechlm.data.overlap import sharing_text
from speechlm.data.perturb import as_said
from speechlm.data.tables import read_lines
from speechlm.inference.recognizer import RATE, Recognizer
from speechlm.storage.files import staged
from speechlm.text.normalize import clean, plain
from speechlm.text.sentences import split_sentences

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpora", type=Path)
parser.add_argument("output", type=Path)
parser.add_argument("--without", type=Path, nargs="+", default=[], help="leave out rows that share text with these")
parser.add_argument("--recognizer", default="openai/whisper-base", help="for the case and punctuation of read speech")
parser.add_argument("--rows", type=int, default=500_000, help="the most from each corpus of text")
parser.add_argument("--clips", type=int, help="the most clips")
parser.add_argument("--opus", action="store_true", help="copy the sound into the output, at 11 MB an hour")
arguments = parser.parse_args()
corpora, output = arguments.corpora.resolve(), arguments.output.resolve()

SENTENCE = regex.compile(r"\p{Lu}[\p{Latin}\d ,;:'’-]{10,220}[.!?]+")
MARKED = regex.compile(r"\W*?(\p{L}[\p{L}']*)\W*?([,;:.!?]?)\W*")


def pair(english: str, french: str) -> Row:
    return Row("en", text=english, target_language="fr", target_text=french)


def read_speech() -> Iterator[Row]:
    """LibriSpeech's training and development splits. A clip with no transcript is still a voice."""
    for split in sorted(corpora.glob("LibriSpeech/*")):
        if split.name.startswith(("train", "dev")) and any(split.rglob("*.trans.txt")):
            yield from librispeech.rows(Job((str(split),), output))
        elif split.name.startswith("train"):
            yield from (Row("en", p.stem, p, speaker=p.stem.split("-")[0]) for p in sorted(split.rglob("*.flac")))
    for split in (path.parent for path in sorted(corpora.glob("speechocean762/*/spk2age"))):
        ages, speakers, texts, files = (
            {key: value for _, key, value in keyed_lines(split / name)}
            for name in ("spk2age", "utt2spk", "text", "wav.scp")
        )
        for name, speaker in speakers.items():
            if int(ages[speaker]) >= 18:
                yield Row("en", name, split.parent / files[name], texts[name], f"speechocean {speaker}")


def written(words: list[str], heard: str) -> str:
    """The same words, with the case and the mark that a recognizer gave each of those that it got right."""
    found = [match for word in as_said(clean(heard), "en").split() if (match := MARKED.fullmatch(word))]
    matcher = SequenceMatcher(None, words, [match[1].lower() for match in found], autojunk=False)
    result = list(words)
    for ours, theirs, size in matcher.get_matching_blocks():
        result[ours : ours + size] = [match[1] + match[2] for match in found[theirs : theirs + size]]
    return regex.sub(r"(?<=[.!?] )\p{Ll}", lambda letter: letter[0].upper(), " ".join(result)).rstrip(",;:")


def finished(rows: list[Row]) -> Iterator[Row]:
    """Read speech is transcribed in capitals, and the model is to have one way of writing."""
    recognizer = Recognizer(arguments.recognizer)
    for row in rows:
        sound = row.read_audio(RATE)
        if row.text:
            [heard] = recognizer.transcribe([sound], "en")
            row = replace(row, text=written(plain(row.text).split(), heard), model_labelled=("text",))
        if arguments.opus:
            row = replace(row, audio=output / "sound" / f"{row.id}.opus")
            with staged(row.audio) as draft, av.open(draft, "w", format="ogg") as file:
                # Long frames, since reading costs by the frame.
                options = {"b": "24000", "frame_duration": "120", "compression_level": "4"}
                stream = file.add_stream("libopus", RATE, options, layout="mono")
                frame = av.AudioFrame.from_ndarray(sound.samples[None], format="flt", layout="mono")
                frame.sample_rate, frame.pts = RATE, 0
                file.mux([*stream.encode(frame), *stream.encode(None)])
        yield row


def tatoeba() -> Iterator[Row]:
    for path in sorted(corpora.glob("tatoeba/*.jsonl*")):
        yield from read_manifest(path)
    for path in sorted(corpora.glob("tatoeba/*.tsv")):  # a number before each sentence
        yield from (pair(*line.split("\t")[1::2]) for _, line in read_lines(path) if line.count("\t") == 3)


def europarl() -> Iterator[Row]:
    def lines() -> Iterator[list[str]]:
        for path in corpora.glob("europarl/europarl-v7.fr-en.en"):
            yield from (both for _, both in text.side_by_side(path, path.with_suffix(".fr")))
        for path in sorted(corpora.glob("europarl/xml-files/*.xml")):
            chunks = ElementTree.parse(path).iter("ParallelChunk")
            yield from (["".join(half.itertext()) for half in chunk] for chunk in chunks)

    for both in (list(map(clean, both)) for both in lines()):
        if len(both) == 2 and all(map(SENTENCE.fullmatch, both)) and 0.8 < len(both[1]) / len(both[0]) < 1.6:
            yield pair(*both)


def common_voice() -> Iterator[Row]:
    for language in ("en", "fr"):
        for path in sorted(corpora.glob(f"common-voice/server/data/{language}/*.txt")):
            yield from (Row(language, text=line.strip()) for _, line in read_lines(path) if plain(line))


def novels() -> Iterator[Row]:
    for language, name in (("en", "eng"), ("fr", "fra")):
        for path in sorted(corpora.glob(f"ELTeC-{name}/level1/*.xml")):
            for paragraph in ElementTree.parse(path).iterfind(".//{*}body//{*}p"):
                line = regex.sub(r"""["«»]|(?<!\w)'|'(?!\w)|^[—–-]""", "", clean("".join(paragraph.itertext())))
                yield from (Row(language, text=s) for s in split_sentences(line, 1000) if SENTENCE.fullmatch(s))


def greetings() -> Iterator[Row]:
    job = Job((str(Path(__file__).with_name("greetings.tsv")),), output, language="en", target_language="fr")
    return (replace(row, model_labelled=("text", "target_text")) for row in text.rows(job))


scored = sharing_text(row for path in arguments.without for row in read_manifest(path))


def chosen(name: str, rows: Iterable[Row], most: int | None) -> list[Row]:
    if not (distinct := list(dict.fromkeys(rows))):
        parser.exit(1, f"found no {name} corpus in {corpora}; docs/starter.md has the layout\n")
    random.Random(0).shuffle(distinct)
    return list(itertools.islice(itertools.filterfalse(scored, distinct), most))


speech = chosen("speech", read_speech(), arguments.clips)
for corpus in (tatoeba, europarl, common_voice, novels, greetings):
    name = corpus.__name__.replace("_", "-")
    print(name, write_manifest(chosen(name, corpus(), arguments.rows), output / f"{name}.jsonl.gz"), flush=True)
print("speech", write_manifest(finished(speech), output / "speech.jsonl"))
