"""Kaldi data folders: wav.scp, and any of text, segments and utt2spk."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from speechlm.data import tables
from speechlm.data.importers.job import Job
from speechlm.data.manifest import Row
from speechlm.errors import InputError

# Commands that only decode a file, perhaps to another rate or depth: reading the file itself gives the same sound.
_FORMAT = r"(?: -[rbec] ?[\w-]+| -t \w+)*"
_DECODERS = (r"flac(?: -[cds]+| --(?:stdout|decode|silent))+ (\S+)", rf"sox(?: -t \w+)? (\S+){_FORMAT} -", r"cat (\S+)")

Entries = dict[str, tuple[str, str]]  # key: (where, the rest of its line)


def rows(job: Job) -> Iterator[Row]:
    for path in job.paths:
        yield from _folder_rows(job, path if path.is_dir() else path.parent)


def _folder_rows(job: Job, folder: Path) -> Iterator[Row]:
    recordings = _entries(folder / "wav.scp")
    texts, segments, speakers = (
        _entries(folder / name) if (folder / name).exists() else {} for name in ("text", "segments", "utt2spk")
    )
    utterances = segments or recordings
    for name, (where, _) in texts.items():
        if name not in utterances:
            job.notes.add("skipped for having no recording", where)
    for name, (where, rest) in utterances.items():
        recording, start, end = _segment(where, rest) if segments else (name, None, None)
        if recording not in recordings:
            raise InputError(f"{where}: the recording {recording} is not in wav.scp")
        clip = job.locate(_file(*recordings[recording]), folder / "wav.scp")
        text, speaker = (entries.get(name, ("", None))[1] for entries in (texts, speakers))
        if not texts or job.has_text(where, text):
            yield job.row(where, id=name, audio=clip, start=start, end=end, text=text, speaker=speaker)


def keyed_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """Where each line is, its first word, and the rest."""
    for number, line in tables.read_lines(path):
        if words := line.split(maxsplit=1):
            yield f"{path}:{number}", words[0], "".join(words[1:]).strip()


def _entries(path: Path) -> Entries:
    entries: Entries = {}
    for where, key, rest in keyed_lines(path):
        if key in entries:
            raise InputError(f"{where}: {key} is already at {entries[key][0]}")
        entries[key] = (where, rest)
    return entries


def _segment(where: str, rest: str) -> tuple[str, str, str | None]:
    if len(words := rest.split()) != 3:
        raise InputError(f"{where}: expected an utterance, a recording, a start and an end")
    return words[0], words[1], None if re.fullmatch(r"-1(\.0*)?", words[2]) else words[2]


def _file(where: str, entry: str) -> str:
    if entry.endswith("|"):
        return decoded_file(where, entry[:-1])
    if not entry or re.search(r"\.ark:\d+$", entry):
        raise InputError(f"{where}: expected the path of a sound file; archives (.ark) are not read")
    return entry


def decoded_file(where: str, command: str) -> str:
    """The file that a plain flac, sox or cat command reads. The command is parsed, never run."""
    try:
        words = [] if re.search(r"[|;&<>$`*]", command) else shlex.split(command)
    except ValueError:
        words = []
    # Spaces inside a quoted name are hidden, so that the patterns see one word.
    line = " ".join(word.replace(" ", "\0") for word in [Path(words[0]).name, *words[1:]]) if words else ""
    for decoder in _DECODERS:
        if (found := re.fullmatch(decoder, line)) and not found[1].startswith("-"):
            return found[1].replace("\0", " ")
    raise InputError(f"{where}: commands are never run; save the output of this one as a file and give its path")
