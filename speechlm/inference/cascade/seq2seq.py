"""A transformers translation model, such as Marian, M2M100, NLLB or T5."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import regex
import torch
import transformers

from speechlm.errors import OptionError
from speechlm.inference import checks
from speechlm.inference.cascade.prompts import Prompt, prompts
from speechlm.inference.engine import Piece
from speechlm.inference.options import Options
from speechlm.inference.results import Alternative, Problem, Segment
from speechlm.inference.words import word_slices
from speechlm.runtime import Runtime
from speechlm.storage.hub import Source
from speechlm.storage.pretrained import load_ready, quietly, read_part
from speechlm.tasks import Tag
from speechlm.text.normalize import clean, normalize


class Seq2Seq:
    """It answers MT as an engine does."""

    def __init__(self, source: Source, runtime: Runtime) -> None:
        self.source, self._runtime = source, runtime
        self._tokenizer = read_part(transformers.AutoTokenizer, source)
        self.pairs = prompts(source.name, read_part(transformers.AutoConfig, source), self._tokenizer)

    @cached_property
    def _network(self) -> Any:
        return load_ready(transformers.AutoModelForSeq2SeqLM, self.source, self._runtime, attn_implementation="eager")

    def prompt(self, tag: Tag) -> Prompt | None:
        return self.pairs.get((tag.source or "", tag.target or "")) or self.pairs.get(("", tag.target or ""))

    def chain(self, tag: Tag, options: Options) -> Tag:
        if options.terms:
            raise OptionError(f"terms are for a speechlm model trained on them, and {self.source.name} translates here")
        return tag

    @torch.no_grad()
    def answer(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[Segment]:
        # `generate` needs prefixes of one length, and a sampled row must not draw on its neighbours' random numbers.
        batches = defaultdict(list)
        for index, piece in enumerate(pieces):
            batches[piece.prefix, index if options.temperature or piece.bias else -1].append(index)
        done: dict[int, Segment] = {}
        with quietly():
            for batch in batches.values():
                done.update(zip(batch, self._translate(tag, [pieces[i] for i in batch], options), strict=True))
        return [done[index] for index in range(len(pieces))]

    def _translate(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[Segment]:
        network, tokenizer, prompt = self._network, self._tokenizer, self.prompt(tag)
        assert prompt
        if prompt.source:
            tokenizer.src_lang = tokenizer.tgt_lang = prompt.source  # encoding a prefix needs a target, any one
        texts = [clean(str(p.source)) if p.partial else normalize(str(p.source), tag.source or "") for p in pieces]
        readable = [self._readable(text) for text in texts]
        inputs = tokenizer([prompt.text + text for text in readable], padding=True, return_tensors="pt")
        start = [network.generation_config.decoder_start_token_id, *filter(None, [prompt.first])]
        prefix, bias = clean(pieces[0].prefix), pieces[0].bias
        leaning = [partial(_leaning, [*start, *self._target(pieces[0].draft)], bias)] if bias else []
        written, scores = self._generate(inputs.to(network.device), [*start, *self._target(prefix)], leaning, options)
        segments = []
        for row, (piece, text) in enumerate(zip(pieces, texts, strict=True)):
            rows = range(row * options.nbest, (row + 1) * options.nbest)
            said = [self._restored(self._decode(written[r][len(start) :]), f"{prefix} {text}") for r in rows]
            ending = "finished" if tokenizer.eos_token_id in written[rows[0]][1:] else "length"
            problems = [
                *checks.ending_problems("translation", ending),
                *checks.translation_problems(text, said[0], tag),
            ]
            if lost := "".join(dict.fromkeys(char for char in text if not self._readable(char).strip())).strip():
                problems.append(Problem("mismatch", f"the translator cannot read {lost}, and left it out"))
            choices = checks.distinct(list(map(Alternative, said, scores[rows[0] :])), options.nbest)
            attended = self._attended(tag, prompt, readable[row], written[rows[0]], len(start)) if piece.attend else ()
            warnings = () if piece.partial else tuple(problems)
            segments.append(Segment(said[0], None, said[0], None, choices, warnings, attended=attended))
        return segments

    def _generate(
        self, inputs: Any, start: list[int], processors: list[Any], options: Options
    ) -> tuple[list[list[int]], list[float]]:
        """`nbest` rows for each input. Only beams have scores."""
        beams, (rows, length) = max(options.beams, options.nbest), inputs.input_ids.shape
        sampling = {"temperature": float(options.temperature), "top_k": options.top_k, "top_p": options.top_p}
        torch.manual_seed(options.drawn_seed())
        positions = getattr(self._network.config, "max_position_embeddings", 1024)
        output = self._network.generate(
            **inputs,
            decoder_input_ids=inputs.input_ids.new_tensor([start] * rows),
            max_length=min(positions, len(start) + 16 + 3 * length),
            num_beams=beams,
            num_return_sequences=options.nbest,
            do_sample=bool(options.temperature),
            **sampling if options.temperature else {},
            **{"length_penalty": 1.0} if beams > 1 else {},
            logits_processor=processors,
            forced_bos_token_id=None,
            forced_eos_token_id=None,
            return_dict_in_generate=True,
            output_scores=options.nbest > 1,
        )
        if options.nbest == 1:
            return output.sequences.tolist(), [0.0] * rows
        return output.sequences.tolist(), (output.sequences_scores * (output.beam_indices >= 0).sum(1)).tolist()

    def _target(self, text: str) -> list[int]:
        return list(self._tokenizer(text_target=self._readable(clean(text)), add_special_tokens=False).input_ids)

    def _decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self._tokenizer.decode(tokens, skip_special_tokens=True).split())

    def _readable(self, text: str) -> str:
        """With a letter that the vocabulary lacks bared of its accent, and the names of special tokens broken up."""

        def known(found: regex.Match[str]) -> str:
            forms = (found[0], unicodedata.normalize("NFKD", found[0])[0], "-" if found[0] in "–—" else " ")
            return next(form for form in forms if self._reads(form))

        text = regex.sub(r"[^\w\s]|[^\p{ASCII}]", known, text)
        return regex.sub(r"<(?=/?\w+>)|_(?=_\w+__)|>(?=>\w+<<)|(?<=\b[a-z]{2,3})_(?=[A-Z])", r"\g<0> ", text)

    def _reads(self, char: str) -> bool:
        return self._tokenizer.unk_token_id not in self._tokenizer(char, add_special_tokens=False).input_ids

    def _restored(self, text: str, source: str) -> str:
        """A name that was bared of an accent gets it back."""
        words = {self._readable(word): word for word in regex.findall(r"\w*[^\W\p{ASCII}]\w*", source)}
        return regex.sub(r"\w+", lambda found: words.get(found[0], found[0]), text)

    def _attended(self, tag: Tag, prompt: Prompt, source: str, tokens: list[int], skip: int) -> tuple[float, ...]:
        inputs = self._tokenizer(prompt.text + source, return_tensors="pt").to(self._network.device)
        output = self._network(
            **inputs, decoder_input_ids=inputs.input_ids.new_tensor([tokens]), output_attentions=True
        )
        upper = output.cross_attentions[len(output.cross_attentions) // 2 :]
        weights = torch.cat(upper).float().mean((0, 1))[skip - 1 :, :-1]  # the end token draws idle attention
        words = word_slices(inputs.input_ids[0, :-1].tolist(), self._decode, tag.source or "")
        by_source = torch.stack([weights[:, span].sum(1) for span in words[len(prompt.text.split()) :] or words], 1)
        spans = word_slices(tokens[skip:], self._decode, tag.target or "")
        return tuple(float(by_source[span.start].argmax()) for span in spans)


def _leaning(draft: list[int], bias: float, tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """A row that has followed the draft so far moves the share `bias` of its probability to the draft's next token."""
    probabilities, length = logits.softmax(-1), tokens.shape[1]
    for row, written in enumerate(tokens.tolist()):
        if length < len(draft) and written == draft[:length]:
            probabilities[row] *= 1 - bias
            probabilities[row, draft[length]] += bias
    return probabilities.log()
