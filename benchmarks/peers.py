"""What a user would otherwise run from English to French: faster-whisper, T5 small in CTranslate2, and Kokoro.

Each is at its fastest: int8, greedy, with no timestamps, and in batches where the input is long enough. As a command:

python benchmarks/peers.py FOLDER TAG SOURCE... [-o FOLDER]
"""

import argparse
import json
import os
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from speechlm.audio import Audio, read_audio
from speechlm.tasks import parse_tag
from speechlm.text.sentences import split_sentences

RATE, WINDOW_SECONDS = 16_000, 30
THREADS = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)


def convert(folder: Path, voices: str | None) -> None:
    """Put their weights into `folder`, unless they are there. `voices` is a folder of Kokoro's."""
    from ctranslate2.converters import TransformersConverter

    from speechlm.inference.synthesizers import kokoro
    from speechlm.runtime import Runtime

    for part, name in (("whisper", "openai/whisper-small"), ("t5", "google-t5/t5-small")):
        if not (folder / part).exists():
            TransformersConverter(name, copy_files=["tokenizer.json"]).convert(str(folder / part), quantization="int8")
    if not (folder / "kokoro.onnx").exists():
        np.savez(folder / "voices.npz", ff_siwis=kokoro.Kokoro(voices, Runtime()).voices.styles["ff_siwis"][:, None])
        (folder / "kokoro.onnx").symlink_to(kokoro.SOURCE.folder([kokoro.WEIGHTS]) / kokoro.WEIGHTS)


class Peers:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def answer(self, tag: str, source: Path) -> tuple[str, bytes | None]:
        task = parse_tag(tag)
        text = self.transcribe(read_audio(source, RATE)) if task.hears else source.read_text(encoding="utf-8")
        text = self.translate(text) if task.translates else text
        if not task.speaks:
            return text, None
        return text, Audio(*self._kokoro.create(text, "ff_siwis", lang="fr-fr")).encode("wav")

    def transcribe(self, audio: Audio) -> str:
        from faster_whisper import BatchedInferencePipeline

        whisper = BatchedInferencePipeline(self._whisper) if audio.seconds > WINDOW_SECONDS else self._whisper
        segments, _ = whisper.transcribe(audio.samples, "en", beam_size=1, temperature=0, without_timestamps=True)
        return " ".join(segment.text.strip() for segment in segments)

    def translate(self, text: str) -> str:
        tokenizer, translator = self._t5
        sentences = [sentence for line in text.splitlines() for sentence in split_sentences(line, 400)]
        prompts = [tokenizer.encode(f"translate English to French: {sentence}").tokens for sentence in sentences]
        results = translator.translate_batch(prompts, beam_size=1, max_batch_size=32)
        return " ".join(tokenizer.decode(list(map(tokenizer.token_to_id, each.hypotheses[0]))) for each in results)

    @cached_property
    def _whisper(self) -> Any:
        from faster_whisper import WhisperModel

        return WhisperModel(str(self.folder / "whisper"), "cpu", compute_type="int8", cpu_threads=THREADS)

    @cached_property
    def _t5(self) -> tuple[Any, Any]:
        from ctranslate2 import Translator
        from tokenizers import Tokenizer

        translator = Translator(str(self.folder / "t5"), compute_type="int8", intra_threads=THREADS)
        return Tokenizer.from_file(str(self.folder / "t5/tokenizer.json")), translator

    @cached_property
    def _kokoro(self) -> Any:
        import onnxruntime
        from kokoro_onnx import Kokoro

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = THREADS, 4
        session = onnxruntime.InferenceSession(str(self.folder / "kokoro.onnx"), options)
        return Kokoro.from_session(session, str(self.folder / "voices.npz"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where speed.py put their weights")
    parser.add_argument("tag")
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("-o", dest="output", type=Path, default=Path())
    given = parser.parse_args()
    # CTranslate2 imports these if it finds them, and its users need not have them.
    sys.modules.update(dict.fromkeys(["torch", "transformers"]))
    peers = Peers(given.folder)
    for source in given.sources:
        text, wav = peers.answer(given.tag, source)
        print(json.dumps({"text": text}))
        if wav:
            (given.output / f"{source.stem}.wav").write_bytes(wav)


if __name__ == "__main__":
    main()
