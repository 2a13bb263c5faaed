# Every stage, on a few minutes of speech, in under ten minutes of two CPU cores.
# It shows the pipeline at work; a useful model needs hours of speech.
output: ../runs/quickstart

data:
  train: ../examples/quickstart/manifest.jsonl
  held_out: 0.12

tokenizer:
  size: 128
  projection:
    width: 192
    training: {steps: 150, batch: 12, validations: 5}
  probe: {steps: 100, batch: 12}

decoder:
  training: {steps: 30, minutes: 4, batch: 12, learning_rate: 3e-4, validations: 3, validation_examples: 3}

renderer:
  width: 128
  heads: 4
  blocks: 3
  training: {steps: 60, batch: 12, validations: 3, validation_examples: 16}

evaluate:
  tags: [ASR English, S2TT English French, MT English French, TTS English, S2ST English French]
  rows: 2
  recognizer: openai/whisper-base
