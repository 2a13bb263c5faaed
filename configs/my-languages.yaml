# Add languages to the starter. docs/new-language.md walks through it.
output: ../runs/my-languages
start_from: starter

data:
  train: ../data/train.jsonl
  test: ../data/test.jsonl
  augment: {copies: 1}

# With no `tokenizer` or `renderer` section, the starter's are kept.

decoder:
  examples: {silence: 0.01}
  training: {steps: 2000, batch: 32, learning_rate: 2e-4}
