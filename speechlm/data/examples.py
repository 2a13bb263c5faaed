"""A drawn row as the tokens that the decoder reads and those that it learns to write."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import NonNegativeFloat

from speechlm.data import perturb
from speechlm.data.mixture import PLAIN_TEXT, Draw
from speechlm.data.token_sets import Grid, Side, TokenSet
from speechlm.decoder.vocabulary import Token, Vocabulary
from speechlm.storage.settings import Settings, Share
from speechlm.tasks import Tag
from speechlm.text.spoken import spoken


class ExampleOptions(Settings):
    """Each is the share of the examples it can apply to, except `agreement`, which is a loss's weight."""

    prefixes: Share = 0  # the same first part of source and target; 0.5 mixes them 1:1 with whole sentences
    shuffled_chunks: Share = 0
    silence: Share = 0  # silence or noise, with nothing to write
    fillers: Share = 0
    recognition_noise: Share = 0  # on the sources of MT
    terms: Share = 0
    agreement: NonNegativeFloat = 0


@dataclass(frozen=True, eq=False)
class Example:
    task: str
    prompt: list[Token]
    parts: Sequence[tuple[list[int], bool]]  # the tokens to write, stop included, and whether they are units
    # The same last part after the source's text. The prediction from speech is pulled toward the one from this.
    teacher: "Example | None" = None

    @property
    def length(self) -> int:
        """The positions that the decoder is given: the last token is only ever a target."""
        return len(self.prompt) + sum(len(tokens) for tokens, _ in self.parts) - 1

    @property
    def size(self) -> int:
        return self.length + (self.teacher.length if self.teacher else 0)


class ExampleMaker:
    def __init__(
        self, tokens: TokenSet, vocabulary: Vocabulary, options: ExampleOptions, silences: TokenSet | None = None
    ) -> None:
        self.tokens, self.vocabulary, self.options, self.silences = tokens, vocabulary, options, silences

    def __call__(self, draw: Draw[Tag]) -> Example:
        tag, random, options = draw.label, np.random.default_rng(draw.seed), self.options
        source = self.tokens[draw.member]
        if tag.tasks == (PLAIN_TEXT,):
            return self._plain(source.text or "")
        target = self.tokens[draw.member ^ 1] if tag.translates else source
        if tag.hears:
            versions = [units for units in (source.units, *source.altered) if units is not None]
            source = replace(source, units=versions[random.integers(len(versions))])
            if self.silences and random.random() < options.silence:
                noise = self.silences[2 * int(random.integers(len(self.silences) // 2))].units
                return self._example(tag, noise, [None] * len(tag.tasks))
        if not tag.speaks and random.random() < options.prefixes:
            share = random.uniform(0.1, 0.9)
            source, target = _prefix(source, share), _prefix(target, share)
        translation, terms = target.text or "", []
        if "translation" in tag.roles:
            if not tag.speaks and random.random() < options.shuffled_chunks:
                translation = perturb.shuffle_chunks(translation, random)
            if random.random() < options.terms:
                unrelated = self.tokens[(draw.member ^ 1) - 2 if draw.member > 1 else draw.member ^ 1]
                same = unrelated.language == target.language
                terms = perturb.glossary(translation, unrelated.text or "" if same else "", random)
            if tag.speaks:
                translation = spoken(translation, tag.target or "")
        speech = None if target.units is None else target.units[:, 0]
        contents = {"transcript": source.text, "translation": translation, "speech": speech}
        example = self._example(tag, self._input(tag, source, random), [contents[role] for role in tag.roles], terms)
        if options.agreement and tag.tasks[-1] == "S2TT" and source.text:
            return replace(
                example, teacher=self._example(replace(tag, tasks=("MT",)), source.text, [translation], terms)
            )
        return example

    def _input(self, tag: Tag, source: Side, random: np.random.Generator) -> str | Grid:
        if tag.hears and source.units is not None:
            return perturb.with_repeat(source.units, random) if random.random() < self.options.fillers else source.units
        text, language = source.text or "", tag.source or ""
        if not tag.translates:
            return spoken(text, language)
        if random.random() < self.options.fillers:
            text = perturb.with_fillers(text, language, random)
        return perturb.as_recognized(text, random) if random.random() < self.options.recognition_noise else text

    def _example(
        self, tag: Tag, source: str | Grid | None, contents: Sequence[str | Grid | None], terms: Sequence[str] = ()
    ) -> Example:
        assert source is not None
        config = self.vocabulary.config
        stops = [*[config.separator] * (len(contents) - 1), config.end]
        parts = [
            ([*self.vocabulary.part("" if content is None else content), stop], role == "speech")
            for content, stop, role in zip(contents, stops, tag.roles, strict=True)
        ]
        return Example(" ".join(tag.tasks), self.vocabulary.prompt(tag, source, terms), parts)

    def _plain(self, text: str) -> Example:
        first, *rest = [*self.vocabulary.config.start, *self.vocabulary.encode(text), self.vocabulary.config.end]
        return Example(PLAIN_TEXT, [first], [(rest, False)])


def _prefix(side: Side, share: float) -> Side:
    units = None if side.units is None else side.units[: max(1, round(share * len(side.units)))]
    return replace(side, text=side.text and perturb.text_prefix(side.text, share), units=units)
