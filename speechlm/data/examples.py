"""A drawn row as the tokens that the decoder reads and those that it learns to write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import NonNegativeFloat

from speechlm.data import perturb
from speechlm.data.mixture import PLAIN_TEXT, Draw
from speechlm.data.token_sets import Grid, Side, TokenSet
from speechlm.decoder.vocabulary import Token, Vocabulary
from speechlm.storage.settings import Settings, Share
from speechlm.tasks import Tag
from speechlm.text.spoken import spoken

Splice = Callable[[str, str, np.random.Generator], Grid | None]  # a text and its language to units

_SHORT = 120  # characters


class ExampleOptions(Settings):
    """Each is the share of the examples it can apply to, except `agreement`, which is a loss's weight."""

    prefixes: Share = 0  # the same first part of source and target; 0.5 mixes them 1:1 with whole sentences
    shuffled_chunks: Share = 0
    silence: Share = 0  # silence or noise, with nothing to write
    fillers: Share = 0
    recognition_noise: Share = 0  # on the sources of MT
    terms: Share = 0
    joined: Share = 0  # a short source runs on into the next row
    renamed: Share = 0  # other names and numbers on both sides of a text pair
    typed: Share = 0  # a text source with no accents, and perhaps no case or punctuation
    as_said: Share = 0  # a transcript with its numbers and titles in words
    agreement: NonNegativeFloat = 0


@dataclass(frozen=True, eq=False)
class Example:
    task: str
    prompt: list[Token]
    parts: Sequence[tuple[list[int], bool]]  # the tokens to write, stop included, and whether they are units
    # The same last part after the source's text. The prediction from speech is pulled toward the one from this.
    teacher: "Example | None" = None
    # All its tokens, as (positions, levels) with -1 for a level that one lacks. Made here, which is in a worker.
    ids: Grid = field(init=False)

    def __post_init__(self) -> None:
        tokens = [*self.prompt, *(token for part, _ in self.parts for token in part)]
        levels = max((len(token) for token in self.prompt if isinstance(token, tuple)), default=1)
        ids = [token if isinstance(token, tuple) else (token, *[-1] * (levels - 1)) for token in tokens]
        object.__setattr__(self, "ids", np.array(ids, np.int64))

    @property
    def length(self) -> int:
        """The positions that the decoder is given: the last token is only ever a target."""
        return len(self.ids) - 1

    @property
    def size(self) -> int:
        return self.length + (self.teacher.length if self.teacher else 0)


@dataclass(frozen=True)
class ExampleMaker:
    tokens: TokenSet
    vocabulary: Vocabulary
    options: ExampleOptions
    silences: TokenSet | None = None
    splice: Splice | None = None  # for a tag that hears a side with only text

    def __call__(self, draw: Draw[Tag]) -> Example | None:
        """None if the source cannot be spliced."""
        tag, random, options = draw.label, np.random.default_rng(draw.seed), self.options
        if tag.tasks == (PLAIN_TEXT,):
            return self._plain(self.tokens[draw.member].text or "")
        source, target = self._sides(tag, draw.member, random)
        if tag.hears and self.silences and random.random() < options.silence:
            noise = self.silences[2 * int(random.integers(len(self.silences) // 2))].units
            return self._example(tag, noise, [None] * len(tag.tasks))
        if not tag.speaks:  # the units to be written cannot follow a change to their text
            source, target = self._varied(tag, draw.member, source, target, random)
        transcript, translation, terms = source.text, target.text or "", []
        if options.as_said and transcript and tag.hears and random.random() < options.as_said:
            transcript = perturb.as_said(transcript, tag.source or "")
        if "translation" in tag.roles:
            if not tag.speaks and random.random() < options.shuffled_chunks:
                translation = perturb.shuffle_chunks(translation, random)
            if random.random() < options.terms:
                terms = perturb.glossary(translation, self._unrelated(draw.member ^ 1, target), random)
            if tag.speaks:
                translation = spoken(translation, tag.target or "")
        if (given := self._input(tag, source, random)) is None:
            return None
        speech = None if target.units is None else target.units[:, 0]
        contents = {"transcript": transcript, "translation": translation, "speech": speech}
        example = self._example(tag, given, [contents[role] for role in tag.roles], terms)
        if options.agreement and tag.tasks[-1] == "S2TT" and source.text:
            return replace(
                example, teacher=self._example(replace(tag, tasks=("MT",)), source.text, [translation], terms)
            )
        return example

    def _sides(self, tag: Tag, member: int, random: np.random.Generator) -> tuple[Side, Side]:
        """The source, whose units are those of one of its versions if it is to be heard, and the target."""
        source = self.tokens[member]
        target = self.tokens[member ^ 1] if tag.translates else source
        versions = [units for units in (source.units, *source.altered) if units is not None and tag.hears]
        return replace(source, units=versions[random.integers(len(versions))] if versions else None), target

    def _varied(
        self, tag: Tag, member: int, source: Side, target: Side, random: np.random.Generator
    ) -> tuple[Side, Side]:
        options = self.options
        if options.joined and len(source.text or "") < _SHORT and random.random() < options.joined:
            later = self._sides(tag, (member + 2) % len(self.tokens), random)
            if list(map(_form, later)) == [_form(source), _form(target)]:
                source, target = _joined(source, later[0]), _joined(target, later[1])
        if options.renamed and tag.translates and source.units is None and random.random() < options.renamed:
            texts = perturb.renamed(source.text or "", target.text or "", self._unrelated(member, source), random)
            source, target = replace(source, text=texts[0]), replace(target, text=texts[1])
        if random.random() < options.prefixes:
            share = random.uniform(0.1, 0.9)
            source, target = _prefix(source, share), _prefix(target, share)
        return source, target

    def _unrelated(self, member: int, side: Side) -> str:
        """The text in the same place of the row before, if it is in the same language."""
        other = self.tokens[member - 2 if member > 1 else member]
        return other.text or "" if other.language == side.language else ""

    def _input(self, tag: Tag, source: Side, random: np.random.Generator) -> str | Grid | None:
        options, text, language = self.options, source.text or "", tag.source or ""
        hesitates = (tag.hears or tag.translates) and random.random() < options.fillers
        if source.units is not None:
            return perturb.with_repeat(source.units, random) if hesitates else source.units
        text = perturb.with_fillers(text, language, random) if hesitates else text
        if tag.hears:
            return self.splice(text, language, random) if self.splice else None
        text = text if tag.translates else spoken(text, language)
        if tag.translates and random.random() < options.recognition_noise:
            return perturb.as_recognized(text, random)
        return perturb.as_typed(text, language, random) if random.random() < options.typed else text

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


def _form(side: Side) -> tuple[str | None, bool, bool]:
    return side.language, side.text is None, side.units is None


def _joined(side: Side, later: Side) -> Side:
    units = None if side.units is None or later.units is None else np.concatenate([side.units, later.units])
    return replace(side, text=side.text and f"{side.text} {later.text}", units=units)


def _prefix(side: Side, share: float) -> Side:
    units = None if side.units is None else side.units[: max(1, round(share * len(side.units)))]
    return replace(side, text=side.text and perturb.text_prefix(side.text, share), units=units)
