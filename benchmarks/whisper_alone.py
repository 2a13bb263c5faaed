"""The WER of Whisper by transformers' `generate`, on whole clips: whisper_alone.py MANIFEST [MODEL]."""

import sys

import jiwer
import torch
import transformers

from speechlm.data.manifest import read_manifest
from speechlm.runtime import Runtime
from speechlm.text.normalize import plain

BATCH = 8

rows, name = list(read_manifest(sys.argv[1])), [*sys.argv[2:], "openai/whisper-small"][0]
runtime, processor = Runtime(), transformers.WhisperProcessor.from_pretrained(name)
model = transformers.WhisperForConditionalGeneration.from_pretrained(name, attn_implementation="eager")
model.to(runtime.device, runtime.dtype)
rows.sort(key=lambda row: len(row.text))
texts = []
for start in range(0, len(rows), BATCH):
    clips = [row.read_audio(16_000).samples for row in rows[start : start + BATCH]]
    inputs = processor(clips, sampling_rate=16_000, return_tensors="pt", return_attention_mask=True)
    with torch.no_grad():
        tokens = model.generate(
            **inputs.to(runtime.device, runtime.dtype), language=rows[0].language, task="transcribe"
        )
    texts += processor.batch_decode(tokens, skip_special_tokens=True)
print(f"WER {100 * jiwer.wer([plain(row.text) for row in rows], list(map(plain, texts))):.2f} on {len(rows)} clips")
