"""Writing one part of an answer: greedily with drafts, by sampling, or with beams."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from speechlm.decoder.backends import Floats
from speechlm.decoder.context import Context
from speechlm.decoder.vocabulary import STOPS, Ids, Kind, Token

Ending = Literal["finished", "length", "loop"]

_STOP = STOPS - 1  # the place in the logits where the separator's and the end's probabilities are pooled
_GUIDED_CANDIDATES = 12
_DRAFT_BUDGET = 8  # positions a step that cost little more than one
_UNITS_AHEAD = 2  # a third guess is right too seldom to pay for its position
# A loop is a stretch of at least this many tokens, made of four or more repeats.
_LOOP_TOKENS: dict[Kind, int] = {"text": 16, "units": 75}
_LONGEST_PERIOD = 24


class Guide(Protocol):
    """A second opinion on a part's tokens."""

    def score(self, tokens: Sequence[int], *, complete: bool) -> float:
        """Added to the decoder's log-probability. It never rises as tokens are appended."""

    def draft(self, tokens: Sequence[int]) -> list[int]:
        """A guess at the next tokens, which are then checked several at a time."""


@dataclass(frozen=True)
class Strategy:
    """Greedy, unless it has a temperature or several beams."""

    temperature: float = 0.0
    top_k: int = 20
    top_p: float = 1.0
    beams: int = 1


@dataclass(frozen=True)
class Request:
    before: list[Token]  # the prompt and any earlier parts
    limit: int  # tokens in the part, its prefix included
    prefix: list[int] = field(default_factory=list)
    least: int = 0  # it may not stop with fewer tokens
    seed: int = 0
    guide: Guide | None = None
    draft: list[int] = field(default_factory=list)  # a guess at the part, its prefix included
    bias: float = 0.0  # the share of probability moved to the draft's next token, until the part leaves the draft


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    log_prob: float = 0.0  # the decoder's, of the tokens after the prefix and of the stop
    guided: float = 0.0  # the guide's score
    ending: Ending | None = None

    @property
    def score(self) -> float:
        return self.log_prob + self.guided


def write(
    context: Context, heads: dict[Kind, Ids], requests: dict[int, Request], kind: Kind, strategy: Strategy
) -> dict[int, list[Hypothesis]]:
    """Hypotheses, best first, for the rows of `context` that have a request."""
    writer = _Writer(context, heads, kind, strategy)
    return writer.with_beams(requests) if strategy.beams > 1 else writer.one_each(requests)


def loop_start(tokens: list[int], kind: Kind) -> int | None:
    """If the tokens end in a loop: their number up to the end of its first turn."""
    for period in range(1, _LONGEST_PERIOD + 1):
        span = max(_LOOP_TOKENS[kind], 4 * period)
        if len(tokens) < span:
            break
        if tokens[-1] == tokens[-1 - period] and tokens[-span:-period] == tokens[period - span :]:
            return len(tokens) - span + period
    return None


def _top(values: Floats, count: int) -> np.ndarray:
    """The places of the largest values, largest first."""
    if count == 1:
        return values.argmax(0, keepdims=True)
    places = np.argpartition(values, -count)[-count:] if count < len(values) else np.arange(len(values))
    return places[np.argsort(-values[places], kind="stable")]


class _Writer:
    def __init__(self, context: Context, heads: dict[Kind, Ids], kind: Kind, strategy: Strategy) -> None:
        self.context, self.kind, self.strategy = context, kind, strategy
        self.head = heads[kind]

    def one_each(self, requests: dict[int, Request]) -> dict[int, list[Hypothesis]]:
        written = {row: _start(request) for row, request in requests.items()}
        ahead: dict[int, list[int]] = {row: [] for row in requests}
        while open_rows := [row for row, hypothesis in written.items() if not hypothesis.ending]:
            room = _DRAFT_BUDGET // len(open_rows) - 1
            drafts = {row: self._draft(requests[row], written[row], ahead[row], room) for row in open_rows}
            sequences = {
                row: ([*requests[row].before, *written[row].tokens, *draft], 1 + len(draft))
                for row, draft in drafts.items()
            }
            for row, logits in self.context.logits(sequences, self.kind).items():
                positions = iter(logits)
                for guess, position in zip([*drafts[row], None], positions, strict=True):
                    written[row] = chosen = self._choose(position, written[row], requests[row])
                    if chosen.ending or chosen.tokens[-1] != guess:
                        break
                if self.kind == "units":
                    later = enumerate(positions, len(chosen.tokens))
                    ahead[row] = [self._guess(position, count, requests[row]) for count, position in later]
        return {row: [hypothesis] for row, hypothesis in written.items()}

    def with_beams(self, requests: dict[int, Request]) -> dict[int, list[Hypothesis]]:
        width, rows = self.strategy.beams, len(self.context)
        live = {row: [(row, _start(request))] for row, request in requests.items()}  # (slot, hypothesis)
        # A row's first beam stays in the row's own slot; the others are added after the last row.
        slots = {row: [row, *(rows + (width - 1) * i + np.arange(width - 1)).tolist()] for i, row in enumerate(live)}
        ended: dict[int, list[Hypothesis]] = {row: [] for row in requests}
        while live:
            sequences = {
                slot: ([*requests[row].before, *beam.tokens], 1) for row, beams in live.items() for slot, beam in beams
            }
            logits = self.context.logits(sequences, self.kind)
            sources = [slot if slot < len(self.context) else 0 for slot in range(rows + (width - 1) * len(slots))]
            for row, beams in list(live.items()):
                request = requests[row]
                grown = [
                    (slot, longer)
                    for slot, beam in beams
                    for longer in self._best(self._log_probs(logits[slot][0], beam, request), beam, request, width + 1)
                ]
                grown.sort(key=lambda pair: -pair[1].score)
                ended[row] += [beam for _, beam in grown[:width] if beam.ending]
                ended[row] = sorted(ended[row], key=lambda beam: _rank(beam, request), reverse=True)[:width]
                going = [pair for pair in grown if not pair[1].ending][:width]
                if not going or (len(ended[row]) == width and _beaten(going[0][1], ended[row][-1], request)):
                    del live[row]
                    continue
                live[row] = [(slot, beam) for slot, (_, beam) in zip(slots[row], going, strict=False)]
                for slot, (source, _) in zip(slots[row], going, strict=False):
                    sources[slot] = source
            self.context.select(sources)
        self.context.select(range(rows))
        return ended

    def _draft(self, request: Request, so_far: Hypothesis, ahead: list[int], room: int) -> list[int]:
        if (room := min(room, request.limit - len(so_far.tokens) - 1)) <= 0:
            return []
        guess = _rest_of_draft(request, so_far.tokens) or (request.guide.draft(so_far.tokens) if request.guide else [])
        if self.kind == "units" and so_far.tokens and not guess:  # a unit often repeats the one before
            guess = [*ahead, *(ahead or so_far.tokens)[-1:] * _UNITS_AHEAD][:_UNITS_AHEAD]
        return guess[:room]

    def _guess(self, logits: Floats, count: int, request: Request) -> int:
        """What was chosen after a wrong unit is often chosen after the right one too, since they sound alike."""
        noise = self.strategy.temperature * self._noise(request, count, slice(STOPS, None))
        return int(self.head[STOPS + (logits[STOPS:] + noise).argmax()])

    def _noise(self, request: Request, count: int, places: slice | np.ndarray) -> np.ndarray:
        """Gumbel noise for the token after `count` others. The highest score with it added is a fair sample."""
        uniform = np.random.default_rng([request.seed, count]).random(len(self.head))[places]
        return -np.log(-np.log(uniform))

    def _log_probs(self, logits: Floats, so_far: Hypothesis, request: Request) -> Floats:
        logits[_STOP] = np.logaddexp(*logits[:STOPS]) if len(so_far.tokens) >= request.least else -np.inf
        logits[:_STOP] = -np.inf
        logits -= logits.max()
        log_probs, count = logits - np.log(np.exp(logits).sum()), len(so_far.tokens)
        if request.bias and count < len(request.draft) and request.draft[:count] == so_far.tokens:
            favoured = self.head == request.draft[count]
            log_probs += np.log1p(-request.bias)
            log_probs[favoured] = np.logaddexp(log_probs[favoured], np.log(request.bias))
        return log_probs

    def _choose(self, logits: Floats, so_far: Hypothesis, request: Request) -> Hypothesis:
        log_probs, strategy = self._log_probs(logits, so_far, request), self.strategy
        if not strategy.temperature:
            return self._best(log_probs, so_far, request, 1)[0]
        places = _top(log_probs, strategy.top_k)
        scores = log_probs[places].astype(np.float64)
        if request.guide:
            scores = np.array([self._grow(log_probs, place, so_far, request).score for place in places])
            order = np.argsort(-scores, kind="stable")
            places, scores = places[order], scores[order]
        scores = (scores - scores[0]) / strategy.temperature
        totals = np.exp(scores).cumsum()
        kept = np.searchsorted(totals, strategy.top_p * totals[-1]) + 1
        noisy = scores[:kept] + self._noise(request, len(so_far.tokens), places[:kept])
        return self._grow(log_probs, places[noisy.argmax()], so_far, request)

    def _best(self, log_probs: Floats, so_far: Hypothesis, request: Request, count: int) -> list[Hypothesis]:
        best: list[Hypothesis] = []
        guide = request.guide
        for rank, place in enumerate(self._candidates(log_probs, so_far, guide, count)):
            # A guide only lowers a score, so it need not be asked about a token that is already behind.
            if log_probs[place] == -np.inf or (
                len(best) == count and so_far.score + log_probs[place] <= best[-1].score
            ):
                break
            grown = self._grow(log_probs, place, so_far, request)
            # Punctuation costs nothing with the guide, so it would be a way to put off a hard word. It must be
            # the decoder's own first choice, unless all has been said.
            if guide and rank and grown.guided == so_far.guided and guide.draft(so_far.tokens):
                continue
            best = sorted([*best, grown], key=lambda hypothesis: -hypothesis.score)[:count]
        return best

    def _candidates(self, log_probs: Floats, so_far: Hypothesis, guide: Guide | None, count: int) -> Iterator[int]:
        """Places in the logits, likeliest first."""
        places = _top(log_probs, max(count, _GUIDED_CANDIDATES) if guide else count).tolist()
        yield from places
        if guide:  # its own guess may be all that fits a rare word, however far down the decoder puts it
            guess = np.flatnonzero(np.isin(self.head, guide.draft(so_far.tokens)[:1])).tolist()
            yield from sorted({*guess, _STOP}.difference(places), key=lambda place: -log_probs[place])

    def _grow(self, log_probs: Floats, place: int, so_far: Hypothesis, request: Request) -> Hypothesis:
        stops = place == _STOP
        tokens = so_far.tokens if stops else [*so_far.tokens, int(self.head[place])]
        guided = request.guide.score(tokens, complete=bool(stops)) if request.guide else 0.0
        ending: Ending | None = "finished" if stops else "length" if len(tokens) >= request.limit else None
        # A guide knows how often a word was really said, so repeats under one are no loop.
        if not (stops or request.guide) and (first_turn := loop_start(tokens, self.kind)):
            tokens, ending = tokens[: max(len(request.prefix), first_turn)], "loop"
        return Hypothesis(tokens, so_far.log_prob + float(log_probs[place]), guided, ending)


def _start(request: Request) -> Hypothesis:
    return Hypothesis(
        request.prefix, guided=request.guide.score(request.prefix, complete=False) if request.guide else 0
    )


def _rest_of_draft(request: Request, tokens: list[int]) -> list[int]:
    """A part that has left its draft often comes back to it, at the nearest place that has its last token."""
    if not tokens:
        return request.draft
    places = [
        place
        for place in range(max(1, len(request.prefix)), len(request.draft))
        if request.draft[place - 1] == tokens[-1]
    ]
    return request.draft[min(places, key=lambda place: abs(place - len(tokens))) :] if places else []


def _rank(hypothesis: Hypothesis, request: Request) -> tuple[bool, float]:
    """Finished ones first. Without a guide to insist on all the speech, scores are taken per token."""
    tokens = 1 if request.guide else 1 + max(0, len(hypothesis.tokens) - len(request.prefix))
    return hypothesis.ending in ("finished", None), hypothesis.score / tokens


def _beaten(going: Hypothesis, ended: Hypothesis, request: Request) -> bool:
    return _rank(going, request) <= _rank(ended, request)
