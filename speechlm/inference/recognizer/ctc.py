"""Any transformers CTC model, read along its best path."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from rapidfuzz.distance import Levenshtein

from speechlm.audio import Audio
from speechlm.inference import checks
from speechlm.inference.engine import Piece
from speechlm.inference.options import Options
from speechlm.inference.results import Alternative, Segment, Word
from speechlm.inference.words import join_words, split_words, spread_words, word_slices
from speechlm.runtime import Runtime
from speechlm.storage.hub import Source
from speechlm.storage.pretrained import load_ready, read_part
from speechlm.tasks import Tag
from speechlm.text.normalize import clean, plain
from speechlm.tokenizers.config import SAMPLE_RATE

_CONFIDENCE_IN_DOUBT = 0.85  # how sure of its letters it must be, if the speech detector was not


class Ctc:
    translates = False

    def __init__(self, source: Source, runtime: Runtime) -> None:
        self._source, self._runtime = source, runtime
        self.languages: dict[str, int] = {}

    @cached_property
    def _parts(self) -> tuple[Any, Any, Any]:
        return (
            load_ready(transformers.AutoModelForCTC, self._source, self._runtime),
            read_part(transformers.AutoFeatureExtractor, self._source),
            read_part(transformers.AutoTokenizer, self._source),
        )

    @torch.no_grad()
    def hear(self, tag: Tag, pieces: Sequence[Piece], options: Options, *, timed: bool = True) -> list[Segment]:
        # One at a time: models with group normalization hear the padding of a batch, whatever the mask says.
        return [self._answer(piece, tag.source or "", options.nbest) for piece in pieces]

    def _answer(self, piece: Piece, language: str, nbest: int) -> Segment:
        assert isinstance(piece.source, Audio)
        network, features, _ = self._parts
        samples = piece.source.samples
        samples = np.pad(samples, (0, max(0, SAMPLE_RATE // 10 - len(samples))))  # the convolutions need a whole frame
        inputs = features(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(network.device, network.dtype)
        top = network(**inputs).logits[0].float().log_softmax(-1).topk(2)
        scores, ids, seconds = top.values.cpu().numpy(), top.indices.cpu().numpy(), piece.source.seconds
        words = self._words(ids[:, 0], seconds, language, piece.prefix)
        lettered = scores[ids[:, 0] != network.config.pad_token_id, 0]
        if not words or (piece.doubtful and not piece.prefix and np.exp(lettered).mean() < _CONFIDENCE_IN_DOUBT):
            return Segment(warnings=(checks.NO_WORDS,))
        text = join_words([word.text for word in words], language)
        choices, costs = [Alternative(text, float(scores[:, 0].sum()))], scores[:, 0] - scores[:, 1]
        for frame in costs.argsort()[: 8 * (nbest - 1)]:  # the other readings differ in the least certain frames
            path = np.where(np.arange(len(ids)) == frame, ids[:, 1], ids[:, 0])
            other = [word.text for word in self._words(path, seconds, language, piece.prefix)]
            choices.append(Alternative(join_words(other, language), choices[0].score - float(costs[frame])))
        attended = tuple(word.end for word in words) if piece.attend else ()
        return Segment(text, text, alternatives=checks.distinct(choices, nbest), words=words, attended=attended)

    def _words(self, path: np.ndarray, seconds: float, language: str, prefix: str) -> tuple[Word, ...]:
        network, _, tokenizer = self._parts
        delimiter = getattr(tokenizer, "word_delimiter_token_id", None)
        silent = list({*tokenizer.all_special_ids, network.config.pad_token_id} - {delimiter})
        frames = np.flatnonzero((np.diff(path, prepend=-1) != 0) & ~np.isin(path, silent))
        tokens, frame_seconds = path[frames].tolist(), seconds / len(path)

        def decode(some: Sequence[int]) -> str:
            return str(tokenizer.decode(some, group_tokens=False))

        words = []
        for text, span in zip(
            split_words(decode(tokens), language), word_slices(tokens, decode, language), strict=True
        ):
            own = [frame for frame in frames[span].tolist() if path[frame] != delimiter]
            words.append(Word(text, round(own[0] * frame_seconds, 3), round((own[-1] + 1) * frame_seconds, 3)))
        return _starting_with(clean(prefix), words, language)


def _starting_with(prefix: str, words: list[Word], language: str) -> tuple[Word, ...]:
    """A path cannot be forced, so the prefix takes the place of the words that are most like it."""
    if not prefix:
        return tuple(words)
    heard = [plain(join_words([word.text for word in words[:end]], language)) for end in range(len(words) + 1)]
    count = min(range(len(heard)), key=lambda end: Levenshtein.distance(heard[end], plain(prefix)))
    start, end = (words[0].start, words[count - 1].end) if count else (0, 0)
    return (*spread_words(prefix, language, start, end), *words[count:])
