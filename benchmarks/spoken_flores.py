"""Speech test sets from parallel text: its first rows spoken by a synthesizer, once in each language.

python benchmarks/spoken_flores.py flores-en-fr.jsonl OUT kokoro     # OUT/flores-en/ and OUT/flores-fr/
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from speechlm.data.manifest import Row, read_manifest, write_manifest
from speechlm.inference.synthesizers import Synthesizer, load_synthesizer
from speechlm.runtime import Runtime

VOICES = 10


def mirrored(row: Row) -> Row:
    return Row(row.target_language, text=row.target_text, target_language=row.language, target_text=row.text)


def spoken(rows: list[Row], synthesizer: Synthesizer, folder: Path) -> Iterator[Row]:
    for number, row in enumerate(rows):
        voice, path = number % VOICES, folder / f"{number:03}.flac"
        synthesizer.speak([row.text], row.language, [voice])[0].save(path)
        yield replace(row, id=path.stem, audio=path, speaker=f"voice-{voice}", model_labelled=("audio",))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("synthesizer")
    parser.add_argument("--rows", type=int, default=100)
    arguments = parser.parse_args()
    synthesizer = load_synthesizer(arguments.synthesizer, Runtime())
    pairs = list(islice(read_manifest(arguments.manifest), arguments.rows))
    for rows in (pairs, list(map(mirrored, pairs))):
        folder = arguments.output.resolve() / f"flores-{rows[0].language}"
        write_manifest(spoken(rows, synthesizer, folder), folder / "manifest.jsonl")
