"""Who speaks a row. Both of its halves get the same voice."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from speechlm.audio import Audio
from speechlm.audio.waveform import FORMATS
from speechlm.data.importers.job import Notes
from speechlm.data.manifest import Row, read_manifest
from speechlm.errors import AudioError, InputError, OptionError
from speechlm.synthesis.drafts import SOURCE, TARGET, Draft

PROMPT_RATE = 24000
_USUAL_COUNT = 1000
_PROMPTS_KEPT = 1024


@dataclass(frozen=True)
class Voice:
    name: str | None
    number: int | None = None  # a synthesizer's
    prompt: Audio | None = None  # a recording's


class Voices:
    """`choice` is a number of a synthesizer's voices, or a folder or manifest of recordings, or one recording.

    With none, a row that has a recording keeps that voice.
    """

    def __init__(self, choice: str | None, seed: int, make_prompt: Callable[[Audio], Audio], notes: Notes) -> None:
        self.choice, self.seed, self.make_prompt, self.notes = choice, seed, make_prompt, notes
        self.counted = choice is not None and choice.isdecimal()
        self.count = int(choice or 0) if self.counted else _USUAL_COUNT
        if not self.count:
            raise OptionError("--voices must be 1 or more")
        self.recordings = _recordings(Path(choice)) if choice and not self.counted else []
        self._prompt = lru_cache(_PROMPTS_KEPT)(self._read)

    def copies(self, row: Row) -> bool:
        """Whether the row's voice comes from a recording."""
        return bool(self.recordings or (self.choice is None and (row.audio or row.target_audio)))

    def of(self, draft: Draft) -> Voice:
        key = f"{self.seed} {draft.row.speaker or draft.number}"
        row, lot = draft.row, int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest())
        if not self.copies(row):
            return Voice(f"voice-{lot % self.count}", lot % self.count)
        if not self.recordings:
            return Voice(
                row.speaker, prompt=self.make_prompt(draft.sound(SOURCE if row.audio else TARGET, PROMPT_RATE))
            )
        for step in range(len(self.recordings)):
            if voice := self._prompt((lot + step) % len(self.recordings)):
                return voice
        raise InputError(f"--voices {self.choice} has no recording with speech in it")

    def _read(self, index: int) -> Voice | None:
        row = self.recordings[index]
        try:
            return Voice(row.speaker or f"voice-{index}", prompt=self.make_prompt(row.read_audio(PROMPT_RATE)))
        except AudioError:
            self.notes.add("of --voices passed over, as unreadable or silent", row.audio)
            return None


def _recordings(path: Path) -> list[Row]:
    if not path.exists():
        raise InputError(f"--voices takes a number, a folder or a manifest, and {path} does not exist")
    folder, files = (path, sorted(path.rglob("[!.]*"))) if path.is_dir() else (path.parent, [path])
    sounds = [file for file in files if file.suffix.lower()[1:] in FORMATS]
    rows = [Row("", audio=file, speaker=file.relative_to(folder).as_posix()) for file in sounds]
    if not rows and path.is_file():
        rows = [row for row in read_manifest(path) if row.audio]
    if not rows:
        raise InputError(f"--voices {path} holds no recordings")
    return rows
