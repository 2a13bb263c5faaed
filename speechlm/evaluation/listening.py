"""Judging the speech that a model made: its words, its voice and its quality."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from speechlm.audio import Audio, Samples
from speechlm.evaluation.generation import Answer
from speechlm.evaluation.hypotheses import Hypothesis
from speechlm.evaluation.voice import VoiceJudge
from speechlm.languages import language_name
from speechlm.runtime import Runtime
from speechlm.tasks import Tag


class SpeechJudge:
    def __init__(self, tag: Tag, languages: set[str], recognizer: str, runtime: Runtime) -> None:
        from speechlm.inference.recognizer import Recognizer

        self.tag = tag
        self.recognizer = Recognizer(recognizer, runtime)
        self._known = sorted(filter(self.recognizer.knows, languages))
        self.notes = [
            f"{language_name(language)} speech has no asr_wer or asr_bleu: {recognizer} does not know the language"
            for language in sorted(languages.difference(self._known))
        ]
        self._speakers: WeakKeyDictionary[Audio, Samples | None] = WeakKeyDictionary()
        self._voices: VoiceJudge | None = None
        try:
            self._voices = VoiceJudge()
        except ImportError:
            self.notes.append('voice_similarity and mos are left out: they need pip install ".[voice]"')

    def judge(self, batch: Sequence[tuple[Answer, Hypothesis]]) -> None:
        """Fill in each hypothesis."""
        for language in self._known:
            self._recognize([pair for pair in batch if pair[1].output_language == language], language)
        if self._voices:
            for answer, hypothesis in batch:
                hypothesis.mos = self._voices.mos(answer.speech)
                hypothesis.voice_similarity = self._similarity(self._voices, answer)

    def _recognize(self, batch: Sequence[tuple[Answer, Hypothesis]], language: str) -> None:
        spoken = {hypothesis.number: answer.speech for answer, hypothesis in batch if answer.speech}
        texts = dict(zip(spoken, self.recognizer.transcribe(list(spoken.values()), language), strict=True))
        for _, hypothesis in batch:
            hypothesis.recognized = texts.get(hypothesis.number, "")

    def _similarity(self, voices: VoiceJudge, answer: Answer) -> float | None:
        """None where the model was to use its own voice."""
        keeps_voice = self.tag.hears and not self.tag.converts_voice
        if not (keeps_voice or answer.prompt or answer.prompt_case):
            return None
        wanted = answer.prompt or answer.source
        if wanted and wanted not in self._speakers:
            self._speakers[wanted] = voices.embed(wanted)
        return voices.similarity(answer.speech, self._speakers[wanted] if wanted else None)
