"""A pretrained speech recognizer that shares nothing with the decoder: Whisper, or any CTC model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speechlm.audio import Audio, Samples
from speechlm.errors import ModelError, TagError
from speechlm.inference.activity import detect
from speechlm.inference.engine import Limits
from speechlm.inference.segmentation import segment
from speechlm.languages import language_name
from speechlm.progress import report
from speechlm.runtime import Runtime
from speechlm.storage.hub import TEXT_FILES, WEIGHT_FILES, Source
from speechlm.storage.pretrained import from_pretrained, loading, quietly

_RATE = 16_000
_FILES = (*WEIGHT_FILES, *TEXT_FILES, "generation_config.json", "processor_config.json", "added_tokens.json")
_WINDOW = Limits(segment_seconds=24, longest_seconds=30, characters=0)  # Whisper hears 30 s at a time
_WHISPER_CODES = {"cmn": "zh", "nb": "no", "jv": "jw", "fil": "tl"}


class Recognizer:
    def __init__(self, name: str, runtime: Runtime | None = None) -> None:
        """`name` is a folder, or a hub name with an optional `@revision`. It runs greedily, and always in fp32."""
        self.source, folder = _fetch(name)
        report(f"Loading {self.source.name}")
        self._model = _load(name, folder, (runtime or Runtime()).device)

    def knows(self, language: str) -> bool:
        """A CTC model does not say which languages it knows, so it is trusted with any."""
        return self._model.knows(language)

    def transcribe(self, clips: Sequence[Audio], language: str, batch_size: int = 8) -> list[str]:
        """One text for each clip, of any length and rate."""
        if not self.knows(language):
            raise TagError(f"the recognizer {self.source.name} does not know {language_name(language)}")
        pieces = [(index, piece) for index, clip in enumerate(clips) for piece in _pieces(clip)]
        texts: list[list[str]] = [[] for _ in clips]
        for start in range(0, len(pieces), batch_size):
            indices, batch = zip(*pieces[start : start + batch_size], strict=True)
            with quietly(), torch.inference_mode():
                for index, text in zip(indices, self._model.transcribe(batch, language), strict=True):
                    texts[index] += text.split()
        return [" ".join(words) for words in texts]


def _pieces(clip: Audio) -> list[Samples]:
    """A long clip is cut at its pauses. Digital silence has no pieces: Whisper would make up words for it."""
    if not clip.samples.any():
        return []
    clip = clip.resample(_RATE)
    if clip.seconds <= _WINDOW.longest_seconds:
        return [clip.samples]
    return [clip.cut(*span).samples for span in segment(detect(clip), clip.seconds, _WINDOW)]


def _fetch(name: str) -> tuple[Source, Path]:
    if Path(name).is_dir():
        return Source(name=name).pinned(), Path(name)
    repository, _, revision = name.partition("@")
    folder = Source(name=repository, revision=revision or None).folder(_FILES)
    return Source(name=repository, revision=folder.name), folder


def _load(name: str, folder: Path, device: torch.device) -> "_Whisper | _Ctc":
    import transformers

    with loading(folder):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        whisper = config.model_type == "whisper"
        if not whisper and type(config) not in transformers.MODEL_FOR_CTC_MAPPING:
            raise ModelError(f"{name} is a {config.model_type} model; a recognizer is Whisper or a CTC model")
        features = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    model_class = transformers.WhisperForConditionalGeneration if whisper else transformers.AutoModelForCTC
    return (_Whisper if whisper else _Ctc)(from_pretrained(model_class, folder).to(device), features, tokenizer)


class _Whisper:
    def __init__(self, network: Any, features: Any, tokenizer: Any) -> None:
        self.network, self.features, self.tokenizer = network, features, tokenizer
        self.multilingual = getattr(network.generation_config, "is_multilingual", False)

    def knows(self, language: str) -> bool:
        return _token(language) in self.network.generation_config.lang_to_id if self.multilingual else language == "en"

    def transcribe(self, batch: Sequence[Samples], language: str) -> list[str]:
        inputs = self.features(list(batch), sampling_rate=_RATE, return_tensors="pt", return_attention_mask=True)
        forced = {"language": _token(language), "task": "transcribe"} if self.multilingual else {}
        tokens = self.network.generate(**inputs.to(self.network.device), do_sample=False, num_beams=1, **forced)
        return list(self.tokenizer.batch_decode(tokens, skip_special_tokens=True))


def _token(language: str) -> str:
    return f"<|{_WHISPER_CODES.get(language, language)}|>"


class _Ctc:
    def __init__(self, network: Any, features: Any, tokenizer: Any) -> None:
        self.network, self.features, self.tokenizer = network, features, tokenizer

    def knows(self, language: str) -> bool:
        return True

    def transcribe(self, batch: Sequence[Samples], language: str) -> list[str]:
        # One at a time: models with group normalization hear the padding of a batch, whatever the mask says.
        return [self._spell(samples) for samples in batch]

    def _spell(self, samples: Samples) -> str:
        samples = np.pad(samples, (0, max(0, _RATE // 10 - len(samples))))  # the convolutions need a whole frame
        inputs = self.features(samples, sampling_rate=_RATE, return_tensors="pt").to(self.network.device)
        # Skipping special tokens would drop the blanks before repeats are merged, and "ll" would become "l".
        text: str = self.tokenizer.decode(self.network(**inputs).logits[0].argmax(-1).tolist())
        for token in set(self.tokenizer.all_special_tokens):
            text = text.replace(token, "")
        return text
