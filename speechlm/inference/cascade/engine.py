"""The engine of a cascade: each part of the chain is written by a model of its own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import permutations
from typing import Any

from speechlm.audio import Audio
from speechlm.errors import OptionError, OutputError, TagError
from speechlm.inference.cascade import translation
from speechlm.inference.cascade.config import CascadeConfig
from speechlm.inference.cascade.parts import Parts
from speechlm.inference.cascade.tidying import tidied
from speechlm.inference.engine import Limits, Piece
from speechlm.inference.options import Options
from speechlm.inference.recognizer import RATE, WINDOW, Recognizer
from speechlm.inference.results import Segment
from speechlm.inference.speaking import speak_texts
from speechlm.inference.unified import UnifiedEngine
from speechlm.languages import language_name
from speechlm.runtime import Runtime
from speechlm.storage.files import PathLike
from speechlm.tasks import VOICE_CONVERSION, Tag

_SPOKEN_CHARACTERS = 250  # at a time, by a synthesizer
_HOW = "name one that does in a cascade's YAML file"


class CascadeEngine:
    sample_rate = 24_000

    def __init__(self, config: CascadeConfig, runtime: Runtime) -> None:
        self.config, self.parts = config, Parts(config, runtime)

    @cached_property
    def tags(self) -> Sequence[Tag]:
        languages, known = self.parts.languages(), []
        asked = [Tag((task,), language) for task in ("ASR", "TTS") for language in languages]
        asked += [Tag((task,), *pair) for task in ("MT", "S2TT", "S2ST") for pair in permutations(languages, 2)]
        for tag in (*asked, VOICE_CONVERSION):
            with suppress(TagError):
                known.append(self.chain(tag, Options()))
        return known

    @property
    def voice_seconds(self) -> float:
        return renderer.voice_seconds if (renderer := self.parts.renderer) else 0

    def chain(self, tag: Tag, options: Options) -> Tag:
        parts, source, target = self.parts, tag.source or "", tag.target or tag.source or ""
        if tag.converts_voice:
            if not parts.renderer:
                raise TagError(f"{tag} needs a renderer, and this cascade has none")
            return parts.renderer.chain(tag, options)
        if tag.plain and tag.tasks != ("ASR",):
            raise TagError(f"in a cascade, plain goes with ASR alone, not with {tag}")
        if tag.hears and not parts.recognizer(source):
            raise TagError(f"no recognizer of this cascade knows {language_name(source)}; {_HOW}")
        translator = parts.translator(tag) if tag.translates else None
        if tag.translates and not translator:
            pair = f"{language_name(source)} {'' if tag.hears else 'text '}into {language_name(target)}"
            raise TagError(f"no translator of this cascade translates {pair}; {_HOW}")
        if tag.speaks and not parts.synthesizer(target):
            raise TagError(f"no synthesizer of this cascade speaks {language_name(target)}; {_HOW}")
        if options.prefix and tag.tasks == ("TTS",):
            raise OptionError(f"a prefix is the start of a text, and {tag} writes none")
        if translator and not isinstance(translator, Recognizer):
            translator.chain(Tag(("MT",), source, target), replace(options, direct=False))
        elif options.terms:
            raise OptionError("terms are for translation, by a speechlm model that was trained on them")
        if not (tag.hears and tag.translates):
            return tag
        skips_transcript = options.direct and isinstance(translator, Recognizer) and "ASR" not in tag.tasks
        return replace(tag, tasks=("ASR", "S2TT", "S2ST")[skips_transcript : 2 + tag.speaks])

    def limits(self, tag: Tag) -> Limits:
        if tag.converts_voice and self.parts.renderer:
            return self.parts.renderer.limits(tag)
        if tag.tasks != ("TTS",):
            return replace(WINDOW, characters=translation.LONGEST)
        speaker = self.parts.synthesizer(tag.source or "")
        return speaker.limits(tag) if isinstance(speaker, UnifiedEngine) else Limits(0, 0, _SPOKEN_CHARACTERS)

    def attends(self, tag: Tag, options: Options) -> bool:
        if not tag.translates:
            return tag.tasks == ("ASR",)
        translator = self.parts.translator(tag)
        if isinstance(translator, UnifiedEngine):
            return translator.attends(Tag(("MT",), tag.source, tag.target), options)
        return True

    def identify(self, audio: Audio) -> str:
        """The language of the first 30 s, by the first recognizer that can tell; else the first that one is given."""
        for choice in self.config.recognizer:
            if (model := self.parts.open_recognizer(choice.name).model).translates:
                return model.identify(audio.resample(RATE).cut(0, WINDOW.longest_seconds))  # type: ignore[union-attr]
        return next((language for choice in self.config.recognizer for language in choice.languages), "en")

    def describe(self) -> dict[str, Any]:
        runtime = self.parts.runtime
        return {"cascade": self.config.model_dump(), "device": str(runtime.device), "precision": runtime.precision}

    def save(self, folder: PathLike, *, compact: bool = False) -> None:
        raise OutputError("a cascade has no weights of its own; to work offline, name folders in its YAML file")

    def answer(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[Segment]:
        chain = self.chain(tag, options)
        if tag.converts_voice or tag.tasks == ("TTS",):
            return [self._at_own_rate(segment) for segment in self._speak(tag, pieces, options)]
        translator = self.parts.translator(tag) if tag.translates else None
        if translator is None:
            segments = self._transcribe(chain, pieces, options)
        elif isinstance(translator, Recognizer):
            segments = self._translate_speech(translator, chain, pieces, options)
        elif tag.hears:
            segments = self._translate_transcripts(translator, chain, pieces, options)
        else:
            segments = translator.answer(replace(tag, tasks=("MT",)), pieces, options)
        return speak_texts(self, tag.target or "", segments, pieces, options) if tag.speaks else segments

    def _transcribe(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[Segment]:
        recognizer = self.parts.recognizer(tag.source or "")
        assert recognizer
        heard = recognizer.model.hear(Tag(("ASR",), tag.source), pieces, options)
        return [tidied(self.parts, tag, segment, piece) for segment, piece in zip(heard, pieces, strict=True)]

    def _translate_speech(
        self, recognizer: Recognizer, chain: Tag, pieces: Sequence[Piece], options: Options
    ) -> list[Segment]:
        if pieces[0].transcript is not None:
            windows = recognizer.by_window(replace(chain, tasks=("S2TT",)), pieces, options)
            joined = (translation.joined(parts, "en", options.nbest) for parts in windows)
            return [
                replace(segment, transcript=piece.transcript) for segment, piece in zip(joined, pieces, strict=True)
            ]
        heard = recognizer.model.hear(
            replace(chain, tasks=chain.tasks[: len(chain.tasks) - chain.speaks]), pieces, options
        )
        tidy = (tidied(self.parts, chain, replace(segment, alternatives=()), Piece("")) for segment in heard)
        return [replace(s, transcript=s.transcript and t.text, words=t.words) for s, t in zip(heard, tidy, strict=True)]

    def _translate_transcripts(
        self, translator: translation.Translator, chain: Tag, pieces: Sequence[Piece], options: Options
    ) -> list[Segment]:
        tag = Tag(("MT",), chain.source, chain.target)
        if pieces[0].transcript is not None:
            known = [Segment(piece.transcript or "", piece.transcript) for piece in pieces]
            return translation.translated(translator, tag, known, pieces, options)
        hurried = options.temperature or any(piece.attend or piece.partial for piece in pieces)
        readings = 1 if hurried else self.config.hypotheses
        speech = [Piece(piece.source, doubtful=piece.doubtful, partial=piece.partial) for piece in pieces]
        heard = self._transcribe(chain, speech, Options(beams=options.beams, nbest=readings))
        if readings > 1:
            return translation.rescored(translator, tag, heard, pieces, options, self.config.translation_weight)
        return translation.translated(translator, tag, heard, pieces, options)

    def _speak(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[Segment]:
        renderer = self.parts.renderer
        speaker = renderer if tag.converts_voice else self.parts.synthesizer(tag.source or "")
        assert speaker
        if isinstance(speaker, UnifiedEngine):  # it speaks in the voice at once, with its own renderer
            return speaker.answer(tag, pieces if renderer else [replace(p, voice=None) for p in pieces], options)
        texts = [str(piece.source) for piece in pieces]
        sounds: list[Audio | None] = [s if len(s.samples) else None for s in speaker.speak(texts, tag.source or "")]
        voiced = {
            row: Piece(sound.resample(RATE), voice=piece.voice)
            for row, (piece, sound) in enumerate(zip(pieces, sounds, strict=True))
            if sound and piece.voice
        }
        if renderer and voiced:
            converted = renderer.answer(VOICE_CONVERSION, list(voiced.values()), Options(seed=options.seed))
            for row, segment in zip(voiced, converted, strict=True):
                sounds[row] = segment.audio
        return [Segment(text, audio=sound) for text, sound in zip(texts, sounds, strict=True)]

    def _at_own_rate(self, segment: Segment) -> Segment:
        return replace(segment, audio=segment.audio and segment.audio.resample(self.sample_rate))
