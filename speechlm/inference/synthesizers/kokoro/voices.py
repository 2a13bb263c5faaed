"""Kokoro's style vectors, and new voices mixed from them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from speechlm.errors import ModelError
from speechlm.storage.files import PathLike

LONGEST = 510  # phonemes; a voice file has a style for each length
_WIDTH = 256
# A name starts with a letter for its language and one for its sex.
_CLEAREST = {"en": "af_heart", "fr": "ff_siwis", "es": "ef_dora", "it": "if_sara", "pt": "pf_dora", "hi": "hf_alpha"}
_ODD = ("af_nicole", "am_santa", "em_santa", "pm_santa")  # a whisper, and a character
# An English voice, one that keeps the Romance languages clear, and any third for variety, with their mean shares.
_INGREDIENTS = {"ab": 4.0, "efi": 4.0, "abefhip": 2.0}


class Voices:
    def __init__(self, folder: PathLike) -> None:
        files = sorted(Path(folder).expanduser().glob("*_*.bin"))
        if not files:
            raise ModelError(f"{folder} holds no Kokoro voices, which are files such as af_heart.bin")
        for file in files:
            if file.stat().st_size != LONGEST * _WIDTH * 4:
                raise ModelError(f"{file} is not a Kokoro voice: it must hold {LONGEST} x {_WIDTH} float32 numbers")
        self.styles = {file.stem: np.fromfile(file, "<f4").reshape(LONGEST, _WIDTH) for file in files}

    def style(self, number: int | None, language: str, phonemes: int) -> NDArray[np.float32]:
        shares = [(self._clearest(language), 1.0)] if number is None else self._mix(number)
        return np.sum([self.styles[name][max(phonemes - 1, 0)] * share for name, share in shares], axis=0)

    def _clearest(self, language: str) -> str:
        best = _CLEAREST[language]
        return min(self.styles, key=lambda name: (name != best, name[0] != best[0]))

    def _mix(self, number: int) -> list[tuple[str, float]]:
        """Even numbers are women and odd ones men."""
        random = np.random.default_rng(int(number) % 2**64)
        usable = [name for name in self.styles if name[1] == "fm"[number % 2] and name not in _ODD] or list(self.styles)
        pools = [[name for name in usable if name[0] in letters] or usable for letters in _INGREDIENTS]
        names = [pool[random.integers(len(pool))] for pool in pools]
        return list(zip(names, random.dirichlet(list(_INGREDIENTS.values())).tolist(), strict=True))
