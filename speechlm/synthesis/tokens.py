"""Drafts as one shard of a token set, with no sound file in between."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from speechlm.audio import Samples
from speechlm.data import augment
from speechlm.data.token_sets import Grid, Header, Side, write_shard
from speechlm.errors import AudioError, TagError
from speechlm.languages import language_name
from speechlm.synthesis.drafts import SOURCE, TARGET, Draft, Names, alive
from speechlm.synthesis.plan import Plan
from speechlm.synthesis.units import with_spliced_units, word_bank
from speechlm.text.normalize import normalize
from speechlm.tokenizers.config import SAMPLE_RATE
from speechlm.tokenizers.tokenizer import SpeechTokenizer

_HALVES = (SOURCE, TARGET)


class TokenMaker:
    def __init__(self, tokenizer: SpeechTokenizer, plan: Plan) -> None:
        self.tokenizer, self.plan = tokenizer, plan
        self.bank = word_bank(Path(plan.splice), tokenizer) if plan.splice else None

    def require(self, language: str) -> None:
        if self.bank and language not in self.bank.sizes:
            raise TagError(f"{self.plan.splice} has no {language_name(language)} words to splice; see --fill")

    def write(self, drafts: Sequence[Draft], path: Path) -> None:
        tokenizer = self.tokenizer
        heard = [(d, half) for d in alive(drafts) for half in _HALVES if half.audio in d.sounds or d[half.audio]]
        most = tokenizer.most_samples if heard else 0  # which loads the encoder, before the threads all try to
        with ThreadPoolExecutor() as pool:  # one core resamples more slowly than a GPU speaks
            clips = list(pool.map(lambda item: self._versions(item[0], item[1], most), heard))
        tokenized = iter(tokenizer.tokenize([clip for some in clips for clip in some]))
        units = {item: [next(tokenized).units for _ in some] for item, some in zip(heard, clips, strict=True)}
        sides = {(d, half): self._side(d, half, units.get((d, half), [])) for d in alive(drafts) for half in _HALVES}
        pairs = [(sides[draft, SOURCE], sides[draft, TARGET]) for draft in alive(drafts)]
        write_shard(path, pairs, Header(tokenizer.fingerprint(), tokenizer.config.levels))

    def _random(self, draft: Draft, half: Names) -> np.random.Generator:
        return np.random.default_rng([self.plan.seed, draft.number, half is TARGET])

    def _versions(self, draft: Draft, half: Names, most: int) -> list[Samples]:
        """The clip, then its altered copies."""
        clip = None
        try:
            clip = draft.sound(half, SAMPLE_RATE)
            self.tokenizer.check_length(len(clip.samples))
        except AudioError as error:
            draft.drop("too long" if clip else "unreadable", error)
            return []
        random = self._random(draft, half)
        copies = (augment.altered(clip, augment.Augmentation(), random) for _ in range(self.plan.augment))
        return [clip.samples, *(copy for copy in copies if len(copy) <= most)]

    def _side(self, draft: Draft, half: Names, units: list[Grid]) -> Side:
        language, speaker = draft[half.language], draft.row.speaker if half is SOURCE else None
        text = normalize(draft[half.text] or "", language or "") or None
        side = Side(language, text, speaker, units[0] if units else None, units[1:])
        if self.bank and half.audio in draft.wanted:
            random = self._random(draft, half)
            for _ in range(1 + self.plan.augment):
                side = with_spliced_units(side, self.bank, random)
            draft.label(half.audio, None)
            if not side.altered:
                draft.drop("empty", f"{half.text} has nothing to say")
        return side
