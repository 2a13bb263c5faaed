"""What every synthesizer does, and the steps that they share."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np
import regex

from speechlm.audio import Audio
from speechlm.audio.waveform import Samples
from speechlm.errors import ModelError, TagError
from speechlm.languages import language_name
from speechlm.text.normalize import clean, has_words
from speechlm.text.sentences import split_sentences
from speechlm.text.spoken import spoken

_LONGEST = 300  # characters said in one breath
_BRACKETS = str.maketrans("[]{}", "()()")  # espeak and Piper take [[this]] for phonemes
_MONSIEUR = regex.compile(r"(?<!\p{Lu}\w*\.? )\bM\.(?= \p{Lu})")  # which espeak would spell
_QUIET = 0.01  # of the peak
_MARGIN = 0.1  # seconds of quiet kept on each side of a sentence


class Synthesizer(Protocol):
    sample_rate: int

    def knows(self, language: str) -> bool: ...

    def describe(self) -> dict[str, Any]: ...

    def phonemes(self, texts: Sequence[str], language: str) -> list[str]:
        """The half of `speak` that needs no accelerator. Each sentence is a line."""

    def speak_phonemes(
        self, phonemes: Sequence[str], language: str, voices: Sequence[int] | None = None
    ) -> list[Audio]: ...

    def speak(self, texts: Sequence[str], language: str, voices: Sequence[int] | None = None) -> list[Audio]:
        """Texts of any length; one with no words gives no samples.

        Any whole number names a voice, and None is the language's clearest.
        """
        return self.speak_phonemes(self.phonemes(texts, language), language, voices)


def require_extra(extra: str, *modules: str) -> None:
    if not all(find_spec(module) for module in modules):
        raise ModelError(f'{extra.title()} is not installed: pip install ".[{extra}]"')


def require_language(synthesizer: Synthesizer, language: str) -> None:
    if not synthesizer.knows(language):
        raise TagError(f"{synthesizer.describe()['name']} does not speak {language_name(language)}")


def sentences(text: str, language: str) -> list[str]:
    """A text as espeak reads it best."""
    text = clean(text).translate(_BRACKETS)
    if text.isupper() and " " in text:  # or IT and US would be spelt out
        text = text.lower()
    if language == "fr":
        text = _MONSIEUR.sub("monsieur", text)
    if language in ("en", "fr"):  # elsewhere `spoken` knows only whole numbers, and espeak knows more
        text = spoken(text, language)
    return [sentence for sentence in split_sentences(text, _LONGEST) if has_words(sentence)]


def joined(sounds: Sequence[Samples], rate: int) -> Audio:
    """Sentences end to end, without the long silences that they come in."""
    parts, margin = [np.zeros(0, np.float32)], round(_MARGIN * rate)
    for sound in sounds:
        level = np.abs(sound)
        loud = level >= _QUIET * level.max()
        parts.append(sound[max(0, int(loud.argmax()) - margin) : len(sound) - int(loud[::-1].argmax()) + margin])
    return Audio(np.concatenate(parts).clip(-1, 1), rate)
