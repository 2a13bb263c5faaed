"""Speech for any amount of text with no sound made: its units are spliced from the words of real clips."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from speechlm.data.manifest import read_manifest
from speechlm.data.token_sets import Header, Side, TokenSet
from speechlm.data.tokenizing import Tokenizing
from speechlm.errors import InputError, ModelError
from speechlm.progress import report
from speechlm.synthesis.splicing import WordBank, cut_words
from speechlm.tokenizers.tokenizer import SpeechTokenizer

_CLIPS_AT_A_TIME = 256


def word_bank(source: Path, tokenizer: SpeechTokenizer) -> WordBank:
    """From a manifest or a token set that has speech with its text, or from a bank that was saved as NAME.arrow.

    `bank.sizes` has the languages that it can say. An hour of speech is enough to start with.
    """
    if source.suffix == ".arrow":
        return WordBank.read(source, tokenizer.fingerprint())
    if source.is_dir():
        return collect_words(TokenSet(source, tokenizer.fingerprint()), tokenizer)
    with tempfile.TemporaryDirectory() as folder:
        Tokenizing(tokenizer).write(read_manifest(source), Path(folder))
        return word_bank(Path(folder), tokenizer)


def with_spliced_units(side: Side, bank: WordBank, random: np.random.Generator) -> Side:
    """`side` with speech for its text, if the bank can say it.

    The units go into `altered`, so that a decoder learns to hear them and never to write them.
    """
    units = bank.splice(side.text or "", side.language or "", random)
    return side if units is None else replace(side, altered=[*side.altered, units])


def collect_words(tokens: TokenSet, tokenizer: SpeechTokenizer, most: int | None = None, workers: int = 0) -> WordBank:
    """Align up to `most` clips. With `workers`, which are processes, the tokenizer must be on the CPU."""
    if not tokenizer.config.projection:
        raise ModelError("splicing finds words with the speller, and a tokenizer with no projection has none")
    clips = np.flatnonzero(tokens.has("units") & tokens.has("text"))
    clips = np.sort(np.random.default_rng(0).permutation(clips)[:most])
    runs = _Runs(tokens, tokenizer, torch.from_numpy(clips))
    workers = min(workers, len(runs) - 1)
    # A forked worker hangs in the speller once its parent has used threads.
    start = "spawn" if workers else None
    tables = []
    for table in DataLoader(runs, batch_size=None, num_workers=workers, multiprocessing_context=start):
        tables.append(table)
        report("Finding words", len(tables), len(runs))
    bank = WordBank.of(tables, Header(tokenizer.fingerprint(), tokenizer.config.levels))
    if not bank.sizes:
        raise InputError(f"there are no words to splice: the speller reads none of {len(clips)} clips as their text")
    return bank


@dataclass(frozen=True)
class _Runs(Dataset[Any]):
    tokens: TokenSet
    tokenizer: SpeechTokenizer
    clips: torch.Tensor  # which workers share, so that they all start at once

    def __len__(self) -> int:
        return 1 + len(self.clips) // _CLIPS_AT_A_TIME

    def __getitem__(self, number: int) -> Any:
        sides = (self.tokens[index] for index in self.clips[number :: len(self)].tolist())
        spelt = ((side, self.tokenizer.spell(side.units)) for side in sides if side.units is not None)
        return cut_words((side, spelling) for side, spelling in spelt if spelling)
