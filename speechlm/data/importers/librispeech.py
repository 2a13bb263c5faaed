"""LibriSpeech: SPLIT/SPEAKER/CHAPTER holds the FLAC files and one transcript for all of them."""

from collections.abc import Iterator
from pathlib import Path

from speechlm.data.importers.job import Job
from speechlm.data.importers.kaldi import keyed_lines
from speechlm.data.manifest import Row


def rows(job: Job) -> Iterator[Row]:
    transcripts = job.find("*.trans.txt", "LibriSpeech transcripts (*.trans.txt)")
    sources = {path.absolute() for path in job.paths}
    # A folder that is one split, or lies inside one, has been chosen already.
    if job.split or any(sources & set(_split_folder(file).parents) for file in transcripts):
        splits = {_split_folder(file).name for file in transcripts}
        chosen = job.choose_split(splits | {split.split("-")[0] for split in splits})
        transcripts = [file for file in transcripts if f"{_split_folder(file).name}-".startswith(f"{chosen}-")]
    for file in transcripts:
        for where, name, text in keyed_lines(file):
            if job.has_text(where, text):
                clip = file.parent / f"{name}.flac"
                yield job.row(where, job.language or "en", id=name, audio=clip, text=text, speaker=name.split("-")[0])


def _split_folder(transcript: Path) -> Path:
    return transcript.absolute().parent.parent.parent
