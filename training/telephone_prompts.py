"""Make manifests from Asterisk's Spanish and English telephone prompts (CC BY-SA 3.0), for docs/new-language.md.

python training/telephone_prompts.py UNPACKED_DEBIAN_PACKAGES data/
"""

import gzip
import random
import re
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import av
import numpy as np

from speechlm import Audio
from speechlm.data.manifest import Row, write_manifest
from speechlm.text.normalize import plain
from speechlm.text.sentences import split_sentences
from speechlm.text.spoken import spoken

share, output = Path(sys.argv[1]) / "usr/share", Path(sys.argv[2]).resolve()


def prompts(language: str, voice: str) -> dict[str, tuple[str, Path]]:
    """The text and a WAV copy of each prompt of under 12 s that is only words."""
    listing = share / f"doc/asterisk-core-sounds-{language}/core-sounds-{language}.txt.gz"
    found = {}
    for name, text in re.findall(r"^([\w/-]+): *([^\[(<*#\n]+)$", gzip.decompress(listing.read_bytes()).decode(), re.M):
        path = share / f"asterisk/sounds/{voice}/{name}.g722"
        if plain(text) and path.exists() and path.stat().st_size < 12 * 8000:
            with av.open(path, format="g722") as file:  # it has no header to tell its format by
                samples = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
            found[name] = (spoken(text.strip(), language), output / language / f"{name}.wav")
            Audio(samples.astype(np.float32) / 32768, 16_000).save(found[name][1])
    return found


def sentences(row: Row) -> set[str]:
    return {plain(sentence) for sentence in split_sentences(row.text or "", 1000)} - {""}


spanish, english = prompts("es", "es_MX_f_Allison"), prompts("en", "en_US_f_Allison")
rows = [
    Row("es", name, audio, text, target_language="en", target_text=english[name][0], target_audio=english[name][1])
    for name, (text, audio) in spanish.items()
    if name in english
]
test = [row for row in rows if len(str(row.text).split()) >= 3 and zlib.crc32(plain(str(row.text)).encode()) % 5 == 0]
tested = set().union(*map(sentences, test))
train = [row for row in rows if tested.isdisjoint(sentences(row))]
# The control: the same texts and clips, paired at random.
clips = random.Random(0).sample([row.audio for row in train], len(train))
shuffled = [replace(row, audio=clip) for row, clip in zip(train, clips, strict=True)]
for name, split in (("train", train), ("test", test), ("shuffled", shuffled)):
    print(name, write_manifest(split, output / f"{name}.jsonl"))
