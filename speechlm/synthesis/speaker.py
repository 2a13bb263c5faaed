"""Speech for the halves that have only text."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter

from speechlm.audio import Audio
from speechlm.data.importers.job import Notes
from speechlm.errors import AudioError, OptionError
from speechlm.inference.engine import Piece
from speechlm.inference.jobs import voice_prompt
from speechlm.inference.options import Options
from speechlm.inference.pipeline import SpeechLM
from speechlm.inference.results import Segment
from speechlm.inference.speaking import speak_texts
from speechlm.inference.synthesizers import load_synthesizer, names_synthesizer
from speechlm.runtime import Runtime
from speechlm.synthesis.drafts import SOURCE, TARGET, Draft, alive, grouped
from speechlm.synthesis.plan import Plan
from speechlm.synthesis.teacher import load_model
from speechlm.synthesis.voices import Voice, Voices
from speechlm.tasks import Tag


class Speaker:
    def __init__(self, plan: Plan, runtime: Runtime, batch_size: int, notes: Notes) -> None:
        self.plan, self.runtime, self.options = plan, runtime, Options(seed=plan.seed, batch_size=batch_size)
        self.synthesizer = load_synthesizer(plan.synthesizer, runtime) if names_synthesizer(plan.synthesizer) else None
        self.voices = Voices(plan.voices, plan.seed, lambda audio: voice_prompt(audio, self.model.engine), notes)
        if self.voices.counted and not self.synthesizer:
            raise OptionError(f"--voices {plan.voices} counts Kokoro's or Piper's voices; give a model recordings")

    @cached_property
    def model(self) -> SpeechLM:
        """The one that speaks, or the one that gives a synthesizer's speech the voice of a recording."""
        return load_model("starter" if self.synthesizer else self.plan.synthesizer, self.runtime)

    def require(self, language: str) -> None:
        if self.synthesizer:
            self.synthesizer.speak(["A"], language)  # so that a failed download leaves no half-begun folder
        else:
            self.model.engine.chain(Tag(("TTS",), language), self.options)

    def speak(self, drafts: Sequence[Draft]) -> None:
        voices = self._cast([draft for draft in alive(drafts) if draft.wanted & {SOURCE.audio, TARGET.audio}])
        for half in (SOURCE, TARGET):
            for language, group in grouped((d for d in voices if half.audio in d.wanted), itemgetter(half.language)):
                said = self._say([draft[half.text] for draft in group], language, [voices[draft] for draft in group])
                for draft, segment in zip(group, said, strict=True):
                    draft.doubts += segment.warnings
                    if segment.audio and len(segment.audio.samples):
                        draft.sounds[half.audio] = segment.audio
                        draft.label(half.audio, None)
                    else:
                        draft.drop("empty", f"{half.text} has nothing to say")

    def _cast(self, drafts: Sequence[Draft]) -> dict[Draft, Voice]:
        voices = {}
        for draft in drafts:
            try:
                voices[draft] = voice = self.voices.of(draft)
            except AudioError as error:
                draft.drop("unreadable", error)
                continue
            if not (draft.row.audio or draft.row.speaker):
                draft.row = replace(draft.row, speaker=voice.name if self.synthesizer or voice.prompt else "voice-0")
        return voices

    def _say(self, texts: list[str], language: str, voices: list[Voice]) -> list[Segment]:
        if not self.synthesizer:
            pieces = [Piece(text, voice=voice.prompt) for text, voice in zip(texts, voices, strict=True)]
            said = speak_texts(self.model.engine, language, list(map(Segment, texts)), pieces, self.options)
            return [replace(segment, audio=segment.audio and segment.audio.at_speech_level()) for segment in said]
        sounds = self.synthesizer.speak(texts, language, [voice.number or 0 for voice in voices])
        said = [Segment(audio=sound) for sound in sounds]
        by_prompt: dict[Audio, list[int]] = defaultdict(list)
        for index, voice in enumerate(voices):
            if voice.prompt and len(sounds[index].samples):
                by_prompt[voice.prompt].append(index)
        for prompt, indices in by_prompt.items():
            sources = [sounds[index] for index in indices]
            results = self.model.run("[VC]", sources, voice=prompt, **vars(self.options))
            for index, result in zip(indices, results, strict=True):
                said[index] = Segment(audio=result.audio, warnings=result.warnings)
        return said
