#!/usr/bin/env bash
# configs/starter.yaml with every stage cut down to minutes of a CPU. It shows that they work; the model is of no use.
# bash training/starter_small.sh [key=value ...]
speechlm train "$(dirname "$0")/../configs/starter.yaml" output=./runs/starter-small \
    data.held_out=0.06 data.augment.copies=0 "data.augment.voices=[1.1]" \
    synthesis.rows=8 synthesis.characters=32 synthesis.voices=2 \
    tokenizer.size=256 tokenizer.augment.copies=0 tokenizer.projection.width=128 \
    "tokenizer.projection.training={steps: 250, batch: 4, validations: 1}" \
    "decoder.training={steps: 10, batch: 8, learning_rate: 3e-4, validations: 1, validation_examples: 1}" \
    "renderer.training={steps: 6, batch: 4, optimizer: muon, validations: 1, validation_examples: 2}" \
    "$@"
