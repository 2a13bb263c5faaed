"""Useful tokens a second: the project's loop against transformers' `Trainer` with padded batches.

python benchmarks/training.py configs/quickstart.yaml [key=value ...]

Both train the same network on the same examples in the same order, with the same precision and fused AdamW, and with
loss on outputs only. A useful token is one that is not padding. The first two steps are not timed.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import Trainer, TrainerCallback, TrainingArguments

from speechlm.data.examples import Example
from speechlm.storage.yaml_settings import read_settings
from speechlm.training import loop, pipeline
from speechlm.training.cluster import Cluster
from speechlm.training.config import Config
from speechlm.training.learners.decoder import DecoderLearner
from speechlm.training.project import Project
from speechlm.training.stages.backbone import starting_point
from speechlm.training.stages.decoder import feed

WARMUP, STEPS, IGNORED = 2, 8, -100


def padded(examples: list[Example]) -> dict[str, torch.Tensor]:
    answers = [[token for part, _ in example.parts for token in part] for example in examples]
    ids = [torch.tensor([*example.prompt, *answer]) for example, answer in zip(examples, answers, strict=True)]
    labels = [torch.tensor([IGNORED] * len(e.prompt) + answer) for e, answer in zip(examples, answers, strict=True)]
    return {
        "input_ids": pad_sequence(ids, batch_first=True),
        "attention_mask": pad_sequence([torch.ones_like(row) for row in ids], batch_first=True),
        "labels": pad_sequence(labels, batch_first=True, padding_value=IGNORED),
    }


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: object, **__: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())


def main(path: str, *overrides: str) -> None:
    config = read_settings(Config, path, [f"decoder.training.steps={STEPS}", *overrides])
    cluster = Cluster(config.precision)
    project = Project(config, pipeline.read_corpus(config), cluster.runtime)
    pipeline.train(config, [stage for stage in ("tokenizer", "tokens") if stage in project.folders])
    assert project.tokenizer
    network, vocabulary, _ = starting_point(project, project.tokenizer.config.size)
    training, schedule = feed(project, "train", vocabulary), config.decoder.training
    draws = (training.mixture.draws(step * schedule.batch, schedule.batch) for step in range(schedule.steps))
    steps = [training.items(step) for step in draws]
    tokens = sum(example.size for step in steps[WARMUP:] for example in step)

    with tempfile.TemporaryDirectory() as folder:
        feeds = (training, loop.Feed(type(training.mixture)([], 0), training.make))
        loop.train(
            "decoder",
            DecoderLearner(network, vocabulary.config, config.decoder),
            feeds,
            schedule,
            Path(folder),
            cluster,
        )
        entries = map(json.loads, (Path(folder) / "log.jsonl").read_text().splitlines())
        rates = [entry["train"]["tokens_per_second"] for entry in entries if "train" in entry]
        ours = tokens / sum(
            sum(e.size for e in step) / rate for step, rate in zip(steps[WARMUP:], rates[WARMUP:], strict=True)
        )

        clock = Clock()
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=schedule.batch,
            max_steps=schedule.steps,
            bf16=cluster.runtime.dtype == torch.bfloat16,
            use_cpu=cluster.device.type == "cpu",
            optim="adamw_torch_fused",
            train_sampling_strategy="sequential",
            remove_unused_columns=False,
            save_strategy="no",
            disable_tqdm=True,
        )
        network = starting_point(project, vocabulary.config.units)[0]
        Trainer(network, arguments, padded, [example for step in steps for example in step], callbacks=[clock]).train()
        peer = tokens / (clock.times[-1] - clock.times[WARMUP - 1])
    print(f"speechlm {ours:.0f} useful tokens a second; Trainer {peer:.0f}; {ours / peer:.1f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
