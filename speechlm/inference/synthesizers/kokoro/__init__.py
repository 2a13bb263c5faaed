"""Kokoro-82M: six languages, and as many voices as there are ways to mix its style vectors."""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from speechlm.audio import Audio
from speechlm.errors import ModelError
from speechlm.inference.synthesizers.contract import Synthesizer, joined, require_extra, require_language, sentences
from speechlm.inference.synthesizers.kokoro.phonemes import ESPEAK_VOICES, pronounce
from speechlm.inference.synthesizers.kokoro.voices import LONGEST, Voices
from speechlm.runtime import Runtime
from speechlm.storage.hub import Source
from speechlm.text.sentences import shorten

if TYPE_CHECKING:
    from speechlm.inference.synthesizers.kokoro.batches import Network

SOURCE = Source(name="onnx-community/Kokoro-82M-v1.0-ONNX", revision="1939ad2a8e416c0acfeecc08a694d14ef25f2231")
WEIGHTS = "onnx/model.onnx"


class Kokoro(Synthesizer):
    sample_rate = 24000

    def __init__(self, folder: str | None, runtime: Runtime) -> None:
        require_extra("kokoro", "phonemizer", "espeakng_loader")
        self.folder, self.runtime = folder, runtime
        if folder:
            self.voices = Voices(folder)

    def knows(self, language: str) -> bool:
        return language in ESPEAK_VOICES

    def describe(self) -> dict[str, Any]:
        return {"name": f"kokoro:{self.folder}" if self.folder else "kokoro", "weights": SOURCE.model_dump()}

    @cached_property
    def voices(self) -> Voices:
        if not (folder := SOURCE.folder(["voices/*.bin"]) / "voices").is_dir():
            raise ModelError(f"the voices of {SOURCE.name} cannot be downloaded; name a copy of them as kokoro:FOLDER")
        return Voices(folder)

    @cached_property
    def network(self) -> "Network":
        from speechlm.inference.synthesizers.kokoro.batches import Network

        return Network(SOURCE.folder([WEIGHTS]) / WEIGHTS, self.runtime)

    @cached_property
    def alphabet(self) -> dict[str, int]:
        # The tokenizers library cannot load this file.
        return json.loads((SOURCE.folder(["tokenizer.json"]) / "tokenizer.json").read_bytes())["model"]["vocab"]

    def ids(self, phonemes: str) -> list[int]:
        return [0, *(self.alphabet[letter] for letter in phonemes if letter in self.alphabet), 0]

    def phonemes(self, texts: Sequence[str], language: str) -> list[str]:
        require_language(self, language)
        return ["\n".join(pronounce(sentence, language) for sentence in sentences(text, language)) for text in texts]

    def speak_phonemes(
        self, phonemes: Sequence[str], language: str, voices: Sequence[int] | None = None
    ) -> list[Audio]:
        require_language(self, language)
        numbers = [None] * len(phonemes) if voices is None else voices
        texts = [
            [self.ids(piece) for line in text.splitlines() for piece in shorten(line, LONGEST)] for text in phonemes
        ]
        styles = [
            self.voices.style(number, language, len(ids) - 2)
            for text, number in zip(texts, numbers, strict=True)
            for ids in text
        ]
        sounds = self.network.speak([ids for text in texts for ids in text], styles)
        return [joined(list(islice(sounds, len(text))), self.sample_rate) for text in texts]
