"""espeak's pronunciations, in the alphabet that Kokoro was trained on (that of its makers' `misaki`)."""

import logging
import threading
from functools import cache
from typing import Any

import regex

ESPEAK_VOICES = {"en": "en-us", "fr": "fr-fr", "es": "es", "it": "it", "pt": "pt-br", "hi": "hi"}

# Kokoro has one letter for each diphthong and affricate; espeak ties two with ^.
_TIED = {"a^ɪ": "I", "a^ʊ": "W", "e^ɪ": "A", "o^ʊ": "O", "ɔ^ɪ": "Y", "d^ʒ": "ʤ", "t^ʃ": "ʧ", "^": ""}
_OTHER = _TIED | {"ə^ʊ": "Q", "d^z": "ʣ", "t^s": "ʦ", "s^s": "S", "-": ""}
_ENGLISH = (
    _TIED
    | {"e": "A", "o": "ɔ", "ɐ": "ə", "ɚ": "əɹ", "ɚɹ": "əɹ", "ɜːɹ": "ɜɹ", "ɜː": "ɜɹ", "ɪə": "iə", "ː": "", "\u0303": ""}
    | {"r": "ɹ", "x": "k", "ç": "k", "ɬ": "l", "ɾ": "T", "ʔ": "t", "ʲo": "jɔ", "ʲə": "jə", "ʲ": ""}
    | {"ə^l": "ᵊl", "ʔˌn\u0329": "tn", "ʔn\u0329": "tn", "n\u0329": "ᵊn", "l\u0329": "ᵊl", "m\u0329": "ᵊm"}
)
# espeak drops punctuation, which Kokoro needs. A full stop inside a sentence marks an abbreviation, and is espeak's.
_MARKS = regex.compile(r"""((?:\ ?(?:[;!?—…"()“”]|[,:](?!\d)|\.(?=[\ .!?"”)]*+$))\ ?)+)""")
_PLAIN_MARKS = {"« ": "“", " »": "”", "«": "“", "»": "”", "...": "…", " - ": " — ", "–": "—", "।": ".", "’": "'"}
_LOCK = threading.Lock()  # espeak keeps its state in globals


@cache
def _espeak(language: str) -> Any:
    import espeakng_loader
    from phonemizer.backend import EspeakBackend
    from phonemizer.backend.espeak.wrapper import EspeakWrapper

    EspeakWrapper.set_library(espeakng_loader.get_library_path())
    EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
    quiet = logging.Logger(__name__, logging.ERROR)  # it warns whenever espeak joins two words
    voice = ESPEAK_VOICES[language]
    return EspeakBackend(voice, with_stress=True, tie="^", language_switch="remove-flags", logger=quiet)


@cache
def _any_of(spellings: tuple[str, ...]) -> regex.Pattern[str]:
    return regex.compile("|".join(map(regex.escape, sorted(spellings, key=len, reverse=True))))


def _respell(text: str, table: dict[str, str]) -> str:
    return _any_of(tuple(table)).sub(lambda found: table[found[0]], text)


def pronounce(sentence: str, language: str) -> str:
    parts = _MARKS.split(_respell(sentence, _PLAIN_MARKS))  # words, marks, words, ...
    with _LOCK:
        sounds = _espeak(language).phonemize(parts[::2], strip=True)
    parts[::2] = [_respell(sound, _ENGLISH if language == "en" else _OTHER) for sound in sounds]
    return regex.sub(r" (?=[;:!?])", "", " ".join("".join(parts).split()))
