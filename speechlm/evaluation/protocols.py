"""How text is normalized and cut into words before it is compared: by default, and as each benchmark does."""

import json
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

from speechlm.errors import OptionError
from speechlm.languages import UNSPACED
from speechlm.storage.files import read_text
from speechlm.storage.hub import Source
from speechlm.text.normalize import clean, plain
from speechlm.text.spoken import spoken

Normalizer = Callable[[str, str], str]  # a text and its language

_CHINESE = ("zh", "cmn", "yue")
# sacrebleu's own choices for Japanese and Korean need MeCab.
_TOKENIZERS = {**dict.fromkeys((*UNSPACED, "ko"), "char"), **dict.fromkeys(_CHINESE, "zh")}
_WHISPER = Source(name="openai/whisper-small", revision="973afd24965f72e36ca33b3055d56a652f456b4d")


@dataclass(frozen=True)
class Protocol:
    transcript: Normalizer  # for WER and CER
    translation: Normalizer  # for BLEU and chrF
    speech: Normalizer  # for ASR-WER and ASR-BLEU
    tokenizers: Mapping[str, str] = field(default_factory=_TOKENIZERS.copy)  # BLEU's, where it is not 13a
    chrf_word_order: int = 0

    def words(self, text: str, language: str) -> str:
        """Where words are written with no spaces, each character counts as one."""
        by_character = language in UNSPACED and language in self.tokenizers
        return " ".join("".join(text.split())) if by_character else text


def _as_written(text: str, language: str) -> str:
    return text


def _plain(text: str, language: str) -> str:
    return plain(text)


def _as_spoken(text: str, language: str) -> str:
    """Sound has no digits, so a recognizer's choice between "3" and "three" must not count."""
    return plain(spoken(clean(text), language))


def _fairseq(text: str, language: str) -> str:
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    tokens = Tokenizer13a()(text).lower().split()
    return " ".join(token for token in tokens if any(unicodedata.category(char)[0] != "P" for char in token))


def _whisper(text: str, language: str) -> str:
    return " ".join(_whisper_normalizer(english=language == "en")(text).split())


@cache
def _whisper_normalizer(*, english: bool) -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

    if not english:
        return BasicTextNormalizer()
    spellings = _WHISPER.folder(["normalizer.json"]) / "normalizer.json"
    return EnglishTextNormalizer(json.loads(read_text(spellings)))


_DEFAULT = Protocol(_plain, _as_written, _as_spoken)
_BENCHMARKS = {
    "covost2": Protocol(_fairseq, _as_written, _fairseq, dict.fromkeys(("zh", "cmn", "ja"), "char")),
    "cvss": Protocol(_plain, _as_spoken, _as_spoken),
    "fleurs": Protocol(
        _whisper, _as_written, _whisper, dict.fromkeys(("zh", "cmn", "ja", "th", "lo", "my"), "char"), chrf_word_order=2
    ),
}


def find_protocol(name: str | None) -> Protocol:
    if name is None:
        return _DEFAULT
    if name not in _BENCHMARKS:
        raise OptionError(f"there is no protocol {name!r}; the protocols are {', '.join(_BENCHMARKS)}")
    return _BENCHMARKS[name]
