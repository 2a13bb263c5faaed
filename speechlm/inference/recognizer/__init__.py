"""A pretrained speech recognizer that shares nothing with the decoder: Whisper, or any CTC model."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from speechlm.audio import Audio
from speechlm.errors import ModelError, TagError
from speechlm.inference.activity import RATE, detect
from speechlm.inference.engine import Limits, Piece
from speechlm.inference.options import Options
from speechlm.inference.results import Segment
from speechlm.inference.segmentation import segment
from speechlm.languages import language_name
from speechlm.runtime import Runtime
from speechlm.storage.hub import SMALL_FILES, Source
from speechlm.tasks import Tag

if TYPE_CHECKING:
    from speechlm.inference.recognizer.ctc import Ctc
    from speechlm.inference.recognizer.whisper import Whisper

WINDOW = Limits(segment_seconds=24, longest_seconds=30, characters=0)  # Whisper hears 30 s at a time


class Recognizer:
    def __init__(self, name: str, runtime: Runtime | None = None) -> None:
        """`name` is a folder, or a hub name with an optional `@revision`. Its weights load at first use."""
        self.source, self._runtime = Source.named(name).pinned(SMALL_FILES), runtime or Runtime()

    @cached_property
    def model(self) -> "Whisper | Ctc":
        import transformers

        from speechlm.inference.recognizer.ctc import Ctc
        from speechlm.inference.recognizer.whisper import Whisper
        from speechlm.storage.pretrained import read_part

        config = read_part(transformers.AutoConfig, self.source)
        if config.model_type == "whisper":
            return Whisper(self.source, self._runtime)
        if type(config) not in transformers.MODEL_FOR_CTC_MAPPING:
            raise ModelError(
                f"{self.source.name} is a {config.model_type} model; a recognizer is Whisper or a CTC model"
            )
        return Ctc(self.source, self._runtime)

    def knows(self, language: str) -> bool:
        """A CTC model does not say which languages it knows, so it is trusted with any."""
        return not self.model.languages or language in self.model.languages

    def transcribe(self, clips: Sequence[Audio], language: str) -> list[str]:
        """One greedy text for each clip, of any length and rate."""
        if not self.knows(language):
            raise TagError(f"the recognizer {self.source.name} does not know {language_name(language)}")
        parts = self.by_window(Tag(("ASR",), language), [Piece(clip) for clip in clips], Options())
        return [" ".join(word for part in clip for word in part.text.split()) for clip in parts]

    def by_window(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[list[Segment]]:
        """For each piece, of any length, the answers to its windows, with no word times."""
        windows = [(index, window) for index, piece in enumerate(pieces) for window in _windows(piece)]
        answers: list[list[Segment]] = [[] for _ in pieces]
        heard = self.model.hear(tag, [window for _, window in windows], options, timed=False)
        for (index, _), answer in zip(windows, heard, strict=True):
            answers[index].append(answer)
        return answers


def _windows(piece: Piece) -> list[Piece]:
    """A long clip is cut at its pauses. Digital silence has no windows: Whisper would make up words for it."""
    assert isinstance(piece.source, Audio)
    if not piece.source.samples.any():
        return []
    clip = piece.source.resample(RATE)
    spans = [(0.0, clip.seconds)]
    if clip.seconds > WINDOW.longest_seconds:
        spans = segment(detect(clip), clip.seconds, WINDOW)
    return [Piece(clip.cut(*span), "" if index else piece.prefix) for index, span in enumerate(spans)]
