"""Piper: small and quick on a CPU, with one model for each language."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from speechlm.audio import Audio
from speechlm.errors import ModelError, OptionError, cause
from speechlm.inference.synthesizers.contract import Synthesizer, joined, require_extra, require_language, sentences
from speechlm.languages import find_language
from speechlm.storage.files import read_text
from speechlm.storage.hub import Source

_VOICES = Source(name="rhasspy/piper-voices", revision="787e2bde51f316fdd6727dbe37b765f37c766413")
_NAME = re.compile(r"(?P<locale>(?P<language>[a-z]{2,3})_[A-Z]{2})-(?P<speaker>\w+)-(?P<quality>\w+)")


class Piper(Synthesizer):
    """`names` has a voice for each language, with commas between. A voice number picks among a model's speakers."""

    sample_rate = 22050

    def __init__(self, names: str) -> None:
        require_extra("piper", "piper")
        self.name = f"piper:{names}"
        self.models = {model.language: model for model in map(_Model, names.split(","))}

    def knows(self, language: str) -> bool:
        return language in self.models

    def describe(self) -> dict[str, Any]:
        return {"name": self.name}

    def phonemes(self, texts: Sequence[str], language: str) -> list[str]:
        require_language(self, language)
        read = self.models[language].voice.phonemize
        # Tabs, since one phoneme may be several characters.
        return [
            "\n".join("\t".join(line) for sentence in sentences(text, language) for line in read(sentence) if line)
            for text in texts
        ]

    def speak_phonemes(
        self, phonemes: Sequence[str], language: str, voices: Sequence[int] | None = None
    ) -> list[Audio]:
        require_language(self, language)
        numbers = [None] * len(phonemes) if voices is None else voices
        return [
            self.models[language].say(text, number).resample(self.sample_rate)
            for text, number in zip(phonemes, numbers, strict=True)
        ]


class _Model:
    def __init__(self, name: str) -> None:
        self.name = name.strip()
        self.parts = None if Path(self.name).is_file() else _NAME.fullmatch(self.name)
        if self.parts:
            spelling = self.parts["language"]
        elif Path(self.name).is_file():
            try:
                config = json.loads(read_text(f"{self.name}.json"))
                spelling = config.get("language", {}).get("family") or config["espeak"]["voice"].split("-")[0]
            except (json.JSONDecodeError, LookupError, AttributeError, TypeError) as error:
                raise ModelError(f"{self.name}.json is not the config of a Piper voice") from error
        else:
            raise OptionError(f"piper:{name} names no .onnx file, and no voice such as piper:en_US-ljspeech-medium")
        self.language = find_language(spelling)

    @cached_property
    def voice(self) -> Any:
        from piper import PiperVoice

        path = Path(self.name)
        if self.parts:
            file = "{language}/{locale}/{speaker}/{quality}/{0}.onnx".format(self.name, **self.parts.groupdict())
            path = _VOICES.folder([file, f"{file}.json"]) / file
            if not path.exists():
                raise ModelError(f"{_VOICES.name} has no voice {self.name}")
        try:
            return PiperVoice.load(path)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise ModelError(f"cannot read the Piper voice {self.name}: {cause(error)}") from error

    def say(self, phonemes: str, number: int | None) -> Audio:
        from piper import SynthesisConfig

        voice = self.voice
        config = SynthesisConfig(speaker_id=None if number is None else number % voice.config.num_speakers)
        lines = [voice.phonemes_to_ids(line.split("\t")) for line in phonemes.splitlines()]
        sounds = [voice.phoneme_ids_to_audio(ids, config) for ids in lines]
        return joined(sounds, voice.config.sample_rate).at_speech_level()
