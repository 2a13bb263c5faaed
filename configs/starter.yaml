# The recipe for a starter model, for about 25 minutes of one H100. Not run at this size: docs/starter.md.
# training/starter_data.py makes the manifests.
output: ../runs/starter

data:
  train: ../data/starter/speech.jsonl
  held_out: 0.02
  text:
    - ../data/starter/tatoeba.jsonl.gz
    - ../data/starter/europarl.jsonl.gz
    - ../data/starter/common-voice.jsonl.gz
    - ../data/starter/novels.jsonl.gz
    - ../data/starter/greetings.jsonl.gz
  augment: {copies: 1, speed: 0.05, filtering: 0.5, voices: [0.9, 1.1]}

synthesis:
  synthesizer: kokoro
  rows: 40000
  voices: 2000
  minutes: 4
  augment: {copies: 1, filtering: 0.5}

tokenizer:
  levels: 2
  clips: 14000
  augment: {copies: 1, filtering: 0.5}
  projection:
    codec_weight: 0.2  # of a sum over units, of which there are nearly two to a letter
    training: {minutes: 1.5, batch: 48, optimizer: muon, row_tokens: 16384, validations: 4, workers: 4}
  probe: null

decoder:
  input_levels: 2
  unit_embeddings: mapped
  imitate: synthesis
  tasks: {ASR: 1.5, ASR S2TT: 0.5, ASR S2TT S2ST: 0.6, S2TT: 0.15, S2ST: 0.15, TTS: 1.3, MT: 5}
  spliced: {ASR: 2, ASR S2TT: 1, S2TT: 0.2}
  longest: 1024
  examples:
    as_said: 1
    joined: 0.1
    renamed: 0.3
    typed: 0.05
    recognition_noise: 0.05
    fillers: 0.04
    prefixes: 0.08
    terms: 0.04
    silence: 0.005
  training:
    minutes: 7.5
    batch: 256
    learning_rate: 1.5e-3
    row_tokens: 45000
    validations: 4
    validation_examples: 32
    checkpoint_minutes: 3
    compile: true
    workers: 8

renderer:
  training: {minutes: 3, batch: 192, optimizer: muon, row_tokens: 32768, validations: 4, workers: 6}

evaluate: null
