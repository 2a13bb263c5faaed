"""For each part of an answer: what to ask of the decoder, and what would be wrong with its reply."""

from dataclasses import dataclass, field
from typing import ClassVar

from speechlm.decoder.search import Hypothesis, Request, Strategy
from speechlm.decoder.vocabulary import Kind, Token
from speechlm.inference import checks
from speechlm.inference.engine import Piece
from speechlm.inference.guide import SpellingGuide
from speechlm.inference.options import Options
from speechlm.inference.results import Alternative, Problem
from speechlm.languages import language_name
from speechlm.model import Model
from speechlm.tasks import Role, Tag
from speechlm.text.normalize import clean, has_words
from speechlm.text.spoken import spoken
from speechlm.tokenizers.tokenizer import Tokenized, Units

_RETRY_BEAMS, _RETRY_TEMPERATURE = 4, 0.7
_TRANSCRIPT_DISTANCE = 0.3  # from the speller's reading of the source
_LEAST_SCORE = -1.5  # of a transcript, for each letter
_SPEECH_DISTANCE = 0.35  # between the text and the speller's reading of the units made from it
_FEW_LETTERS = 12  # under this, one letter moves a distance too much to judge by


@dataclass(eq=False)
class Work:
    """One piece on its way through the chain."""

    tokens: list[Token]  # the prompt and the finished parts
    seed: int
    piece: Piece
    heard: Tokenized | None = None
    latest: str = ""  # the source text, or the last text part
    texts: dict[Role, str] = field(default_factory=dict)
    units: Units | None = None
    alternatives: tuple[Alternative, ...] = ()
    problems: list[Problem] = field(default_factory=list)
    spans: list[slice] = field(default_factory=list)  # of `tokens`: the source, then each text part
    attended: tuple[float, ...] = ()
    over: bool = False  # there is nothing to write in later parts


class Part:
    """What the three kinds share. `last` marks the last text part, to which the user's options apply."""

    role: ClassVar[Role]
    kind: ClassVar[Kind] = "text"

    def __init__(self, model: Model, chain: Tag, options: Options, *, last: bool) -> None:
        self.model, self.chain, self.options, self.last = model, chain, options, last
        self.vocabulary = model.decoder.vocabulary
        self.language = chain.language_of(self.role) or ""

    def strategies(self) -> list[Strategy]:
        """The first is for everything; each later one is for what still has a problem."""
        options = self.options
        beams = max(options.beams, options.nbest if self.last else 1)
        first = Strategy(options.temperature if self.last else 0, options.top_k, options.top_p, beams)
        return [first, *[Strategy(beams=_RETRY_BEAMS)] * (beams < _RETRY_BEAMS)]

    def request(self, work: Work, attempt: int) -> Request:
        raise NotImplementedError

    def problems(self, work: Work, hypothesis: Hypothesis) -> list[Problem]:
        return checks.ending_problems(self.role, hypothesis.ending)

    def misfit(self, work: Work, hypothesis: Hypothesis) -> float:
        """Orders replies that have the same number of problems."""
        return float(hypothesis.ending != "finished")

    def accept(self, work: Work, hypotheses: list[Hypothesis]) -> None:
        """Take the first hypothesis as this part."""
        texts = [self.vocabulary.to_text(hypothesis.tokens) for hypothesis in hypotheses]
        work.texts[self.role] = work.latest = texts[0]
        work.spans.append(slice(len(work.tokens), len(work.tokens) + len(hypotheses[0].tokens)))
        work.tokens = [*work.tokens, *hypotheses[0].tokens, self.vocabulary.config.separator]
        work.over = not any(map(str.isalnum, texts[0]))
        choices = [Alternative(text, h.score) for text, h in zip(texts, hypotheses, strict=True)]
        work.alternatives = checks.distinct(choices, self.options.nbest if self.last else 1)

    def _request(self, work: Work, attempt: int, limit: int, guide: SpellingGuide | None = None) -> Request:
        piece = work.piece
        prefix, draft = (self.vocabulary.part(clean(text)) if self.last else [] for text in (piece.prefix, piece.draft))
        room = self.vocabulary.config.positions - len(work.tokens) - 1
        least = int(bool(work.latest))
        limit = min(len(prefix) + limit, room)
        return Request(work.tokens, limit, prefix, least, work.seed + attempt, guide, draft, piece.bias)


class Transcript(Part):
    role = "transcript"

    def request(self, work: Work, attempt: int) -> Request:
        assert work.heard
        spelling, weight = work.heard.spelling, self.options.ctc_weight
        if not (spelling and weight and self.model.tokenizer.spells(self.language)):
            return self._request(work, attempt, 16 + len(work.heard.units))
        limit = 16 + min(len(work.heard.units), 2 * len(self.vocabulary.encode(spelling.text)))
        return self._request(work, attempt, limit, SpellingGuide(spelling, self.vocabulary, weight))

    def problems(self, work: Work, hypothesis: Hypothesis) -> list[Problem]:
        assert work.heard
        problems, spelling = super().problems(work, hypothesis), work.heard.spelling
        if not (spelling and self.model.tokenizer.spells(self.language) and len(spelling.text) >= _FEW_LETTERS):
            return problems
        distance = spelling.distance(self.vocabulary.to_text(hypothesis.tokens))
        if distance > _TRANSCRIPT_DISTANCE or hypothesis.score / len(spelling.text) < _LEAST_SCORE:
            name = language_name(self.language)
            problems.append(Problem("mismatch", f"the transcript does not fit the speech; it may not be clear {name}"))
        return problems


class Translation(Part):
    role = "translation"

    def request(self, work: Work, attempt: int) -> Request:
        # A language that the backbone hardly knows takes a token a byte, and up to three bytes a letter.
        source = 3 * len(work.latest) if work.latest or not work.heard else 2 * len(work.heard.units)
        # A draft that is cut short only commits later, and one that rambles holds up the stream.
        return self._request(work, attempt, 16 + (source // 4 if work.piece.partial else source))

    def problems(self, work: Work, hypothesis: Hypothesis) -> list[Problem]:
        text = self.vocabulary.to_text(hypothesis.tokens)
        return [*super().problems(work, hypothesis), *checks.translation_problems(work.latest, text, self.chain)]


class Speech(Part):
    role = "speech"
    kind = "units"

    def strategies(self) -> list[Strategy]:
        temperature = self.options.speech_temperature
        return [Strategy(temperature), *[Strategy(max(temperature, _RETRY_TEMPERATURE))] * 2]

    def request(self, work: Work, attempt: int) -> Request:
        rate = self.model.tokenizer.config.unit_rate
        said = spoken(work.latest, self.language)
        if work.texts and said != work.latest:  # the text before it is shown with its digits written out
            separator = self.vocabulary.config.separator
            start = len(work.tokens) - work.tokens[-2::-1].index(separator) - 1
            work.tokens, work.latest = [*work.tokens[:start], *self.vocabulary.part(said), separator], said
        seconds = len(said.encode()) / 6 if said or not work.heard else 2 * len(work.heard.units) / rate
        return self._request(work, attempt, round((2 + seconds) * rate))

    def problems(self, work: Work, hypothesis: Hypothesis) -> list[Problem]:
        problems = super().problems(work, hypothesis)
        if self.misfit(work, hypothesis) > _SPEECH_DISTANCE + 2 / max(1, len(work.latest)):
            problems.append(Problem("mismatch", "the speech may not say its text clearly"))
        return problems

    def misfit(self, work: Work, hypothesis: Hypothesis) -> float:
        tokenizer, units = self.model.tokenizer, self.vocabulary.to_units(hypothesis.tokens)
        spelling = tokenizer.spell(units[:, None]) if tokenizer.spells(self.language) and len(units) else None
        return spelling.distance(work.latest) if spelling and has_words(work.latest) else 0.0

    def accept(self, work: Work, hypotheses: list[Hypothesis]) -> None:
        work.units = self.vocabulary.to_units(hypotheses[0].tokens)


PARTS: dict[Role, type[Part]] = {"transcript": Transcript, "translation": Translation, "speech": Speech}
