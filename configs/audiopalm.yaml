# AudioPaLM's recipe (Rubenstein et al., 2023) with open parts. Not run at this size.
# As in the paper: multilingual w2v-BERT features, 1,024 k-means units at 25 Hz, new embeddings at random, all weights
# tuned, direct and combined tasks, a batch of 1,024. EnCodec stands in for SoundStream and Qwen for PaLM; the
# optimizer is AdamW, where the paper has Adafactor at a constant rate.
output: ../runs/audiopalm

data:
  train: ../data/train.jsonl
  validation: ../data/dev.jsonl
  test: ../data/test.jsonl

tokenizer:
  encoder: facebook/w2v-bert-2.0
  layers: 16
  projection: null
  size: 1024

decoder:
  backbone: Qwen/Qwen2.5-7B
  unit_embeddings: random
  unit_weight: 1
  tasks: {ASR: 1, S2TT: 1, S2ST: 1, TTS: 1, MT: 1, ASR S2TT: 1, ASR S2TT S2ST: 1}
  training: {steps: 100000, batch: 1024, learning_rate: 5e-5, gradient_checkpointing: true, workers: 2}

renderer:
  codec: facebook/encodec_24khz
  levels: 8
  width: 1024
  heads: 16
  blocks: 12
  training: {steps: 200000, batch: 256, learning_rate: 3e-4, workers: 2}
