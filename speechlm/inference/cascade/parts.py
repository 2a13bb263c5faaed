"""Which of a cascade's parts serves a tag. Each is opened once, and only if the search gets as far as it."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from speechlm.errors import ModelError
from speechlm.inference.cascade.config import OWN_TRANSLATION, CascadeConfig
from speechlm.inference.recognizer import Recognizer
from speechlm.inference.synthesizers import Synthesizer, load_synthesizer, names_synthesizer
from speechlm.inference.unified import UnifiedEngine
from speechlm.model import CONFIG, Model
from speechlm.runtime import Runtime
from speechlm.storage.hub import SMALL_FILES, Source
from speechlm.tasks import Tag

if TYPE_CHECKING:
    from speechlm.decoder.decoder import Decoder
    from speechlm.inference.cascade.seq2seq import Seq2Seq


class Parts:
    def __init__(self, config: CascadeConfig, runtime: Runtime) -> None:
        self.config, self.runtime = config, runtime
        self.open_model: Callable[[str], UnifiedEngine] = cache(lambda name: UnifiedEngine(Model(name, runtime)))
        self.open_recognizer: Callable[[str], Recognizer] = cache(lambda name: Recognizer(name, runtime))
        self.open_translator = cache(self._open_translator)
        self.open_synthesizer = cache(self._open_synthesizer)

    def recognizer(self, language: str) -> Recognizer | None:
        allowed = (choice.name for choice in self.config.recognizer if choice.allows(Tag(("ASR",), language)))
        return next((found for found in map(self.open_recognizer, allowed) if found.knows(language)), None)

    def translator(self, tag: Tag) -> "Recognizer | Seq2Seq | UnifiedEngine | None":
        for name in (choice.name for choice in self.config.translator if choice.allows(tag)):
            if name == OWN_TRANSLATION:
                recognizer = self.recognizer(tag.source or "") if tag.hears and tag.target == "en" else None
                if recognizer and recognizer.model.translates:
                    return recognizer
                continue
            found, text_tag = self.open_translator(name), Tag(("MT",), tag.source, tag.target)
            if text_tag in found.tags if isinstance(found, UnifiedEngine) else found.prompt(tag):
                return found
        return None

    def synthesizer(self, language: str) -> Synthesizer | UnifiedEngine | None:
        tag = Tag(("TTS",), language)
        for found in (self.open_synthesizer(choice.name) for choice in self.config.synthesizer if choice.allows(tag)):
            if tag in found.tags if isinstance(found, UnifiedEngine) else found.knows(language):
                return found
        return None

    @property
    def renderer(self) -> UnifiedEngine | None:
        return self._speaking_model(self.config.renderer) if self.config.renderer else None

    def punctuator(self, language: str) -> "Decoder | None":
        if not self.config.punctuator:
            return None
        model = self.open_model(self.config.punctuator).model
        return model.decoder if Tag(("ASR",), language) in model.tags else None

    def languages(self) -> list[str]:
        """All that some part names. A CTC recognizer and a synthesizer name none by themselves."""
        config, named = self.config, {"en"}
        for choice in (*config.recognizer, *config.translator, *config.synthesizer):
            named.update(choice.languages)
        for choice in config.recognizer:
            named.update(self.open_recognizer(choice.name).model.languages)
        for found in (self.open_translator(c.name) for c in config.translator if c.name != OWN_TRANSLATION):
            pairs = (
                [(tag.source, tag.target) for tag in found.tags] if isinstance(found, UnifiedEngine) else found.pairs
            )
            named.update(code for pair in pairs for code in pair if code)
        return sorted(named)

    def _open_translator(self, name: str) -> "Seq2Seq | UnifiedEngine":
        if name == "starter":
            return self.open_model(name)
        source = Source.named(name).pinned([*SMALL_FILES, CONFIG])
        if (source.folder([CONFIG]) / CONFIG).exists():
            return self.open_model(name)
        from speechlm.inference.cascade.seq2seq import Seq2Seq

        return Seq2Seq(source, self.runtime)

    def _open_synthesizer(self, name: str) -> Synthesizer | UnifiedEngine:
        return load_synthesizer(name, self.runtime) if names_synthesizer(name) else self._speaking_model(name)

    def _speaking_model(self, name: str) -> UnifiedEngine:
        if not (engine := self.open_model(name)).model.has("renderer"):
            raise ModelError(f"{name} has no renderer, so it cannot speak in a cascade")
        return engine
