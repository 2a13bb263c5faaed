# French to English speech translation on CVSS. Not run at this size.
# Make the three manifests with `speechlm prepare cvss`, as docs/data.md shows.
output: ../runs/cvss-fr-en

data:
  train: ../data/cvss/train.jsonl
  validation: ../data/cvss/dev.jsonl
  test: ../data/cvss/test.jsonl
  augment: {copies: 2}

tokenizer:
  clips: 100000
  projection:
    training: {steps: 10000, batch: 128, row_tokens: 16384, workers: 2}

decoder:
  both_ways: false
  examples: {agreement: 1, silence: 0.01}
  training: {steps: 30000, batch: 256, row_tokens: 16384, compile: true, workers: 2}

renderer:
  training: {steps: 50000, batch: 128, row_tokens: 16384, workers: 2}

evaluate:
  tags: [S2TT French English, S2ST French English]
  protocol: cvss
  rows: null
