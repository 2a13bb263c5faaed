"""Whisper: transcripts, its own translation into English, word times, and the language of a clip."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

from speechlm.audio import Audio
from speechlm.decoder.context import Context
from speechlm.decoder.search import Hypothesis, Request, Strategy, write
from speechlm.decoder.vocabulary import STOPS, Ids, Kind
from speechlm.inference import checks
from speechlm.inference.engine import Piece
from speechlm.inference.options import Options
from speechlm.inference.recognizer.backend import WhisperBackend
from speechlm.inference.results import Alternative, Segment, Word
from speechlm.inference.words import split_words, word_slices
from speechlm.kernels import ready
from speechlm.languages import UNSPACED, find_language
from speechlm.runtime import Runtime
from speechlm.storage.hub import Source
from speechlm.storage.pretrained import load_pretrained, load_ready, read_part
from speechlm.tasks import Role, Tag
from speechlm.text.normalize import clean, plain
from speechlm.tokenizers import encoders
from speechlm.tokenizers.config import ENCODER_RATE, SAMPLE_RATE
from speechlm.tokenizers.ctc import Spelling
from speechlm.tokenizers.whisper import WhisperEncoder

_OTHER_CODES = {"cmn": "zh", "nb": "no", "jv": "jw", "fil": "tl"}
_BATCH_CLIPS = {"cpu": 8, "cuda": 64}  # each holds the keys and values of 30 s
_RETRY_BEAMS = 4
_FOCUS = 3  # a word attends to its own frames this many times as much as to the mean one
_FLOOR = 0.3  # keeps a dull frame from ending a word
_QUIET = 0.15  # of a word's loudest frame
_MARK = 0.01  # the weight of punctuation in its word's attention, since it looks at the pause
_SILENT = 0.4  # Whisper's probability that nobody speaks, over which a sound that the detector doubted is dropped
_OTHER_LANGUAGE, _OWN_LANGUAGE = 0.9, 0.01  # a warning needs more than one probability, and less than the other


class Whisper:
    def __init__(self, source: Source, runtime: Runtime) -> None:
        self._source, self._runtime = source, runtime
        self._rules = rules = read_part(transformers.GenerationConfig, source)
        self.translates: bool = getattr(rules, "is_multilingual", False)
        ids = {token.strip("<|>"): index for token, index in rules.lang_to_id.items()} if self.translates else {"en": 0}
        ids |= {code: ids[own] for code, own in _OTHER_CODES.items() if own in ids}
        self.languages = {code: index for code, index in ids.items() if find_language(code) == code}

    @cached_property
    def _encoder(self) -> WhisperEncoder:
        return ready(load_pretrained(None, self._source, encoders.load_network), self._runtime, may_round=True)

    @cached_property
    def _decoder(self) -> Any:
        names = {r"^(model\.)?decoder\.": "model.decoder."}
        return load_ready(transformers.WhisperForCausalLM, self._source, self._runtime, key_mapping=names)

    @cached_property
    def _text(self) -> Any:
        text = read_part(transformers.AutoTokenizer, self._source).backend_tokenizer
        text.encode_special_tokens = True
        return text

    @cached_property
    def _head(self) -> Ids:
        stop = self._rules.eos_token_id  # only special tokens come after it
        return np.concatenate([[stop] * STOPS, np.setdiff1d(np.arange(stop), self._rules.suppress_tokens or [])])

    @torch.no_grad()
    def identify(self, clip: Audio) -> str:
        probabilities = self._listen([clip]).first_probabilities(self._rules.decoder_start_token_id)[0]
        return self._likeliest(probabilities)

    @torch.no_grad()
    def hear(self, tag: Tag, pieces: Sequence[Piece], options: Options, *, timed: bool = True) -> list[Segment]:
        """`tag` is of ASR, S2TT or both. Prefixes, sampling and n-best apply to the last of them."""
        clips = [piece.source for piece in pieces if isinstance(piece.source, Audio)]
        order = sorted(range(len(clips)), key=lambda index: -len(clips[index].samples))
        size, done = _BATCH_CLIPS[self._runtime.device.type], dict[int, Segment]()
        for start in range(0, len(order), size):
            batch = order[start : start + size]
            backend = self._listen([clips[index] for index in batch])
            answers = self._answer(backend, tag, [pieces[index] for index in batch], options, timed=timed)
            done.update(zip(batch, answers, strict=True))
        return [done[index] for index in range(len(pieces))]

    def _listen(self, clips: Sequence[Audio]) -> WhisperBackend:
        encoder, runtime = self._encoder, self._runtime
        length, last = round(encoder.most_seconds * SAMPLE_RATE), [len(encoder.layers)]
        audio = torch.stack([F.pad(torch.tensor(clip.samples), (0, length - len(clip.samples))) for clip in clips])
        # On a CPU, one clip's activations fit the caches and several do not.
        parts = audio.to(runtime.device).split(1 if runtime.device.type == "cpu" else len(audio))
        encoded = torch.cat([encoder(part, last)[0] for part in parts])
        return WhisperBackend(self._decoder, self._head, encoded.to(runtime.dtype))

    def _answer(
        self, backend: WhisperBackend, tag: Tag, pieces: Sequence[Piece], options: Options, *, timed: bool
    ) -> list[Segment]:
        first = backend.first_probabilities(self._rules.decoder_start_token_id)
        segments = [self._screened(piece, row, tag.source or "") for piece, row in zip(pieces, first, strict=True)]
        spoken = {row: piece for row, piece in enumerate(pieces) if checks.NO_WORDS not in segments[row].warnings}
        for role in tag.roles if spoken else ():
            last, language = role == tag.roles[-1], tag.language_of(role) or ""
            start = self._start(tag.source or "", role)
            asked = (
                spoken if last else {row: Piece(piece.source, partial=piece.partial) for row, piece in spoken.items()}
            )
            written = self._write(backend, start, asked, options if last else Options(beams=options.beams), language)
            aligned = {row for row, piece in asked.items() if piece.attend or (timed and role == "transcript")}
            texts = {row: [*start, *written[row][0].tokens] for row in sorted(aligned)}
            scores = backend.attention(texts, self._alignment_heads) if texts else {}
            for row, hypotheses in written.items():
                segment = self._with_text(segments[row], role, hypotheses, options.nbest if last else 1)
                if row in scores and segment.text:
                    weights = scores[row][:, len(start) - 1 : -1]  # each token is heard by the position before it
                    segment = self._with_times(segment, role, language, asked[row], hypotheses[0].tokens, weights)
                segments[row] = segment
        return segments

    def _screened(self, piece: Piece, probabilities: Tensor, language: str) -> Segment:
        if piece.doubtful and probabilities[self._rules.no_timestamps_token_id - 1] > _SILENT:
            return Segment(warnings=(checks.NO_WORDS,))
        found = self._likeliest(probabilities)
        chances = probabilities[[self.languages[found], self.languages[language]]]
        if chances[0] > _OTHER_LANGUAGE and chances[1] < _OWN_LANGUAGE:
            return Segment(warnings=(checks.other_language("speech", found, language),))
        return Segment()

    def _likeliest(self, probabilities: Tensor) -> str:
        return list(self.languages)[int(probabilities[list(self.languages.values())].argmax())]

    def _start(self, language: str, role: Role) -> list[int]:
        rules, task = self._rules, "transcribe" if role == "transcript" else "translate"
        told = [self.languages[language], rules.task_to_id[task]] if self.translates else []
        return [rules.decoder_start_token_id, *told, rules.no_timestamps_token_id]

    def _write(
        self, backend: WhisperBackend, start: list[int], pieces: dict[int, Piece], options: Options, language: str
    ) -> dict[int, list[Hypothesis]]:
        room, requests = self._decoder.config.max_target_positions - len(start), {}
        for row, piece in pieces.items():
            assert isinstance(piece.source, Audio)
            prefix, draft = (self._encode(text, language)[: room - 1] for text in (piece.prefix, piece.draft))
            limit = min(room, len(prefix) + 32 + math.ceil(25 * piece.source.seconds))
            requests[row] = Request([*start], limit, prefix, 1, options.drawn_seed(), draft=draft, bias=piece.bias)
        context = Context(backend, max(pieces) + 1, 64)
        heads: dict[Kind, Ids] = {"text": self._head}
        strategy = Strategy(options.temperature, options.top_k, options.top_p, max(options.beams, options.nbest))
        written = write(context, heads, requests, "text", strategy)
        again = {row: requests[row] for row, found in written.items() if found[0].ending != "finished"}
        again = {row: request for row, request in again.items() if not pieces[row].partial}
        retried = write(context, heads, again, "text", Strategy(beams=max(_RETRY_BEAMS, strategy.beams + 1)))
        return written | {row: found for row, found in retried.items() if found[0].ending == "finished"}

    def _encode(self, text: str, language: str) -> list[int]:
        text = clean(text) if language in UNSPACED else f" {clean(text)}".rstrip()
        return list(self._text.encode(text, add_special_tokens=False).ids)

    def _decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self._text.decode(list(tokens)).split())

    def _with_text(self, segment: Segment, role: Role, hypotheses: list[Hypothesis], nbest: int) -> Segment:
        choices = checks.distinct([Alternative(self._decode(h.tokens), h.score) for h in hypotheses], nbest)
        text = self._decode(hypotheses[0].tokens)
        problems = (*segment.warnings, *checks.ending_problems(role, hypotheses[0].ending))
        segment = replace(segment, text=text, alternatives=choices, warnings=problems)
        return replace(segment, transcript=text) if role == "transcript" else replace(segment, translation=text)

    @cached_property
    def _alignment_heads(self) -> Sequence[Sequence[int]]:
        """Those that follow the speech. If the model names none, all of its upper half."""
        config = self._decoder.config
        layers, heads = range(config.decoder_layers // 2, config.decoder_layers), range(config.decoder_attention_heads)
        return getattr(self._rules, "alignment_heads", None) or [(layer, head) for layer in layers for head in heads]

    def _with_times(
        self, segment: Segment, role: Role, language: str, piece: Piece, tokens: list[int], scores: Tensor
    ) -> Segment:
        assert isinstance(piece.source, Audio)
        weights = scores[..., : max(1, int(piece.source.seconds * ENCODER_RATE))].softmax(-1).mean(0).numpy()
        said = np.array([1 if plain(self._decode([token])) else _MARK for token in tokens])
        slices = word_slices(tokens, self._decode, language)
        by_word = np.stack([np.average(weights[span], 0, said[span]) for span in slices])
        if piece.attend:
            segment = replace(segment, attended=tuple((by_word.argmax(1) / ENCODER_RATE).tolist()))
        if role != "transcript":
            return segment
        # As for a speller, each word is a letter, and a frame that no word attends to is a blank.
        letters = "".join(map(chr, range(1, len(by_word) + 1)))
        odds = np.log(by_word.T * by_word.shape[1] / _FOCUS + _FLOOR)
        spans = Spelling(np.pad(odds, ((0, 0), (1, 0))), letters).path(letters)
        words = zip(split_words(segment.text, language), spans, strict=True)
        return replace(segment, words=tuple(_sounding(word, *span, piece.source) for word, span in words))


def _sounding(text: str, start: int, end: int, clip: Audio) -> Word:
    """Whisper hears a word from the start of the pause before it, so quiet frames are left out."""
    hop = SAMPLE_RATE // ENCODER_RATE
    levels = np.array([np.abs(clip.samples[at * hop : (at + 1) * hop]).sum() for at in range(start, end)])
    start += int((levels >= _QUIET * levels.max()).argmax()) if len(levels) else 0
    return Word(text, start / ENCODER_RATE, end / ENCODER_RATE)
