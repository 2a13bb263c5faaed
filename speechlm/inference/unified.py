"""The engine of a speechlm model: one decoder writes each part of the chain in turn."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from speechlm.audio import Audio
from speechlm.errors import OptionError, TagError
from speechlm.inference import checks
from speechlm.inference.engine import Limits, Piece
from speechlm.inference.glossary import relevant_terms
from speechlm.inference.options import Options
from speechlm.inference.results import Problem, Segment, Word
from speechlm.inference.speaking import speak_texts
from speechlm.inference.words import split_words, timed_words, word_numbers
from speechlm.languages import language_name
from speechlm.model import Model
from speechlm.storage.files import PathLike
from speechlm.storage.settings import Settings
from speechlm.tasks import VOICE_CONVERSION, Tag, best_chain
from speechlm.text.normalize import clean, normalize
from speechlm.text.spoken import spoken

if TYPE_CHECKING:
    from speechlm.decoder.context import Context
    from speechlm.decoder.search import Hypothesis
    from speechlm.inference.parts import Part, Work
    from speechlm.renderer.renderer import Voice

_ROOM = {"transcript": 48, "translation": 64, "speech": 256}  # cache positions set aside for each part
# How sure of its letters the speller must be for a sound to count as speech, and how sure if the detector was not.
_LEAST_CONFIDENCE, _CONFIDENCE_IN_DOUBT = 0.5, 0.75


class UnifiedEngine:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._voices: WeakKeyDictionary[Audio, Voice] = WeakKeyDictionary()

    @property
    def tags(self) -> Sequence[Tag]:
        return (*self.model.tags, *[VOICE_CONVERSION] * self.model.has("renderer"))

    @property
    def voice_seconds(self) -> float:
        return self.model.renderer.config.voice_seconds

    @property
    def sample_rate(self) -> int:
        return self.model.renderer.codec.sample_rate

    def chain(self, tag: Tag, options: Options) -> Tag:
        chain = best_chain(tag, self.tags, direct=options.direct)
        if tag.speaks and not self.model.has("renderer"):
            raise TagError(f"{tag} makes speech, and this model has no renderer")
        if options.prefix and chain.roles == ("speech",):
            raise OptionError(f"a prefix is the start of a text, and {chain} writes none")
        if options.terms and not ("translation" in chain.roles and self.model.config.terms):
            raise OptionError("terms are for translation, by a model trained with decoder.examples.terms")
        return chain

    def limits(self, tag: Tag) -> Limits:
        config = self.model.config
        characters = config.speech_characters if tag.speaks else config.translation_characters
        return Limits(config.segment_seconds, config.longest_seconds, characters)

    def attends(self, tag: Tag, options: Options) -> bool:
        chain = self.chain(tag, options)
        texts = [role for role in chain.roles_for(tag) if role != "speech"]
        if "transcript" in texts and not self.model.tokenizer.spells(chain.source):
            return False  # a transcript's words are timed by the speller
        return texts == ["transcript"] or bool(texts and self.model.decoder.backend.attention_layers)

    def describe(self) -> dict[str, Any]:
        from speechlm.decoder.config import DecoderConfig
        from speechlm.renderer.config import RendererConfig
        from speechlm.tokenizers.config import TokenizerConfig

        model = self.model
        pretrained: dict[str, tuple[type[Settings], str]] = {
            "tokenizer": (TokenizerConfig, "encoder"),
            "decoder": (DecoderConfig, "backbone"),
            "renderer": (RendererConfig, "codec"),
        }
        return {
            "folder": str(model.folder),
            "fingerprint": next(iter(model.config.fingerprints.values()), None),
            "parts": {
                name: config.read(model.folder / part / "config.json").model_dump()[name]
                for part, (config, name) in pretrained.items()
                if model.has(part)
            },
            "device": str(model.runtime.device),
            "precision": model.runtime.precision,
        }

    def save(self, folder: PathLike, *, compact: bool = False) -> None:
        self.model.save(folder, compact=compact)

    def answer(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[Segment]:
        if pieces[0].transcript is not None:
            return self._from_transcripts(tag, pieces, options)
        chain = self.chain(tag, options)
        works = self._begin(chain, pieces, options)
        if not tag.converts_voice:
            self._decode(tag, chain, works, options)
        sounds = self._render(works) if tag.speaks else [None] * len(works)
        return [
            Segment(
                text=list(work.texts.values())[-1] if work.texts else work.latest,
                transcript=work.texts.get("transcript"),
                translation=work.texts.get("translation"),
                audio=sound,
                alternatives=work.alternatives,
                warnings=tuple(work.problems),
                words=self._words(work, chain.source or ""),
                attended=work.attended,
            )
            for work, sound in zip(works, sounds, strict=True)
        ]

    def _from_transcripts(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[Segment]:
        """Translate the texts, and speak the translations if the tag asks for speech."""
        texts = [replace(piece, source=piece.transcript or "", transcript=None) for piece in pieces]
        segments = self.answer(Tag(("MT",), tag.source, tag.target), texts, options)
        if tag.speaks:
            segments = speak_texts(self, tag.target or "", segments, pieces, options)
        return [replace(segment, transcript=piece.transcript) for segment, piece in zip(segments, pieces, strict=True)]

    def _words(self, work: "Work", language: str) -> tuple[Word, ...]:
        text, heard = work.texts.get("transcript"), work.heard
        if not (text and heard and heard.spelling and self.model.tokenizer.spells(language)):
            return ()
        seconds = len(heard.units) / self.model.tokenizer.config.unit_rate
        return timed_words(text, language, heard.spelling, seconds / len(heard.spelling.log_probs))

    def _begin(self, chain: Tag, pieces: Sequence[Piece], options: Options) -> list["Work"]:
        from speechlm.inference.parts import Work

        seed = options.drawn_seed()
        works = [Work([], seed << 32, piece) for piece in pieces]
        (self._hear if chain.hears else self._read)(chain, pieces, works)
        for work in works:
            if not (work.over or chain.converts_voice):
                source = work.heard.units if work.heard else work.latest
                vocabulary = self.model.decoder.vocabulary
                work.tokens = vocabulary.prompt(chain, source, self._terms(chain, work, options))
                length, end = len(vocabulary.part(source) if isinstance(source, str) else source), len(work.tokens) - 1
                work.spans = [slice(end - length, end)]
                work.seed += zlib.crc32(repr(work.tokens).encode())  # it follows the piece, not its place in a batch
        return works

    def _terms(self, chain: Tag, work: "Work", options: Options) -> list[str]:
        if not (options.terms and work.heard):
            return relevant_terms(options.terms or (), work.latest)
        spelling = work.heard.spelling if self.model.tokenizer.spells(chain.source) else None
        return relevant_terms(options.terms, spelling.text if spelling else None)

    def _hear(self, chain: Tag, pieces: Sequence[Piece], works: list["Work"]) -> None:
        tokenizer = self.model.tokenizer
        clips = [piece.source for piece in pieces if isinstance(piece.source, Audio)]
        tokenized = tokenizer.tokenize([clip.samples for clip in clips])
        for work, piece, clip, heard in zip(works, pieces, clips, tokenized, strict=True):
            work.heard, spelling = heard, heard.spelling
            spelt = spelling if tokenizer.spells(chain.source) else None
            if piece.doubtful:
                work.over = spelling is None or spelling.confidence < _CONFIDENCE_IN_DOUBT or len(spelling.text) < 2
            elif spelt:
                work.over = spelt.confidence < _LEAST_CONFIDENCE
            if work.over:
                work.problems.append(checks.NO_WORDS)
            elif chain.converts_voice:
                work.units = heard.units[: round(clip.seconds * tokenizer.config.unit_rate), 0]
            elif spelt:
                self._check_language(work, "speech", spelt.text, chain)

    def _read(self, chain: Tag, pieces: Sequence[Piece], works: list["Work"]) -> None:
        language = chain.source or ""
        for work, piece in zip(works, pieces, strict=True):
            text = str(piece.source)
            if piece.partial and chain.translates and text[-1:].isalnum():
                text += "..."  # after a stop, the translation would be made into a whole sentence
            work.latest = normalize(spoken(text, language) if chain.tasks == ("TTS",) else text, language)
            self._check_language(work, "text", work.latest, chain)

    def _check_language(self, work: "Work", what: str, text: str, chain: Tag) -> None:
        profiles, language = self.model.profiles, chain.source or ""
        if other := profiles.likelier(text, language):
            work.problems.append(checks.other_language(what, other, language))
        elif profiles.foreign(text, language):
            work.problems.append(Problem("language", f"the {what} is not in the letters of {language_name(language)}"))

    def _decode(self, tag: Tag, chain: Tag, works: list["Work"], options: Options) -> None:
        from speechlm.decoder.context import Context
        from speechlm.inference.parts import PARTS

        roles = chain.roles_for(tag)
        texts = [role for role in roles if role != "speech"]
        positions = max(len(work.tokens) for work in works) + sum(_ROOM[role] for role in roles)
        context = Context(self.model.decoder.backend, len(works), positions)
        for role in roles:
            part = PARTS[role](self.model, chain, options, last=[role] == texts[-1:])
            going = {row: work for row, work in enumerate(works) if not work.over}
            _write_part(part, context, going)
            for row, work in going.items():
                if part.last and work.piece.attend:
                    work.attended = self._attended(work, chain, context, row)

    def _attended(self, work: "Work", chain: Tag, context: "Context", row: int) -> tuple[float, ...]:
        """A translation is aligned to the text before it if there is one, and else to the units."""
        from speechlm.inference.attention import attended

        ends = tuple(word.end for word in self._words(work, chain.source or ""))
        if "translation" not in work.texts:
            return ends
        vocabulary, (source, written) = self.model.decoder.vocabulary, work.spans[-2:]
        places: Sequence[float]
        if work.heard and "transcript" not in work.texts:
            places = [(unit + 1) / self.model.tokenizer.config.unit_rate for unit in range(len(work.heard.units))]
        else:
            numbers = word_numbers(cast(list[int], work.tokens[source]), vocabulary.to_text, chain.source or "")
            places = [ends[number] for number in numbers] if ends else numbers
        words = word_numbers(cast(list[int], work.tokens[written]), vocabulary.to_text, chain.target or "")
        free = words[len(vocabulary.part(clean(work.piece.prefix))) :]  # a forced word draws on nothing
        found = attended(context, row, work.tokens[: written.stop], source, places, free) if free else {}
        count = len(split_words(work.latest, chain.target or ""))
        return tuple(float(found.get(word, 0)) for word in range(count))

    def _render(self, works: list["Work"]) -> list[Audio | None]:
        units = {work: work.units for work in works if work.units is not None and len(work.units)}
        voices, seeds = [self._voice(work.piece.voice) for work in units], [work.seed for work in units]
        sounds = dict(zip(units, self.model.renderer.render(list(units.values()), voices, seeds), strict=True))
        return list(map(sounds.get, works))

    def _voice(self, speech: Audio | None) -> "Voice":
        if speech is None:
            return self.model.renderer.default_voice
        if speech not in self._voices:
            self._voices[speech] = self.model.renderer.voice(speech, self.model.tokenizer)
        return self._voices[speech]


def _write_part(part: "Part", context: "Context", works: dict[int, "Work"]) -> None:
    """Try each strategy on the rows that still have a problem, and keep each row's least troubled reply."""
    from speechlm.decoder.search import write

    tried: dict[int, list[tuple[list[Problem], Hypothesis]]] = {row: [] for row in works}
    for attempt, strategy in enumerate(part.strategies()):
        troubled = (row for row in works if all(problems for problems, _ in tried[row]))
        requests = {row: part.request(works[row], attempt) for row in troubled}
        for row, hypotheses in write(context, part.vocabulary.heads, requests, part.kind, strategy).items():
            work = works[row]
            tried[row] += [([] if work.piece.partial else part.problems(work, reply), reply) for reply in hypotheses]
    for row, replies in tried.items():
        replies.sort(key=lambda reply: (len(reply[0]), part.misfit(works[row], reply[1]) if reply[0] else 0))
        part.accept(works[row], [hypothesis for _, hypothesis in replies])
        works[row].problems += replies[0][0]
