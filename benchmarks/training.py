"""Useful tokens a second, and MFU: the project's loop against transformers' `Trainer`.

python benchmarks/training.py configs/quickstart.yaml [key=value ...]    # against padded batches
python benchmarks/training.py configs/quickstart.yaml --packed           # against its packing, both compiled: for a GPU
python benchmarks/training.py configs/quickstart.yaml --packed --1b

Both train the same network on the same examples in the same order, with the same precision and fused AdamW, and with
loss on outputs only. A useful token is one that is not padding. MFU counts the same operations for both: the layers'
matrix products at useful tokens, and the head's at targets. The first quarter of the steps is not timed.
`Trainer` takes each batch in one pass, so lower decoder.training.batch if memory runs out.
"""

import argparse
import gc
import sys
import tempfile
import time
from contextlib import redirect_stdout
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DataCollatorWithFlattening, Trainer, TrainerCallback, TrainingArguments

from speechlm.data.examples import Example
from speechlm.data.mixture import Mixture
from speechlm.progress import listening
from speechlm.storage.yaml_settings import read_settings
from speechlm.training import loop, pipeline
from speechlm.training.cluster import Cluster
from speechlm.training.config import STAGES, Config, Schedule
from speechlm.training.feeding import Feed
from speechlm.training.journal import peak_operations
from speechlm.training.learners.decoder import DecoderLearner
from speechlm.training.project import Project
from speechlm.training.stages.backbone import starting_point
from speechlm.training.stages.decoder import feed

IGNORED = -100
PADDED = ["decoder.training.steps=8"]
PACKED = [f"decoder.training.{key}" for key in ("steps=80", "batch=64", "row_tokens=32768", "compile=on", "workers=4")]
# Llama 3.2 1B's layers, with the backbone's vocabulary.
BILLION = [
    "decoder.scratch=on",
    "decoder.shape={hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 16, num_attention_heads: 32, "
    "num_key_value_heads: 8}",
]
# Nothing that only one of the two would do.
ALIKE = [
    *(f"decoder.{key}" for key in ("input_levels=1", "examples.agreement=0", "lora=null")),
    *(f"decoder.training.{key}" for key in ("minutes=null", "tokens=null", "validations=1", "optimizer=adamw")),
    *(f"decoder.training.{key}" for key in ("gradient_checkpointing=off", "checkpoint_minutes=1e9")),
]


class Clock(TrainerCallback):
    """When each step ended."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: object, **__: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())


def labelled(example: Example) -> dict[str, torch.Tensor]:
    ids = torch.tensor(example.ids[:, 0])
    return {"input_ids": ids, "labels": ids.masked_fill(torch.arange(len(ids)) < len(example.prompt), IGNORED)}


def padded(rows: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    return {
        "input_ids": pad_sequence([row["input_ids"] for row in rows], batch_first=True),
        "attention_mask": pad_sequence([torch.ones_like(row["input_ids"]) for row in rows], batch_first=True),
        "labels": pad_sequence([row["labels"] for row in rows], batch_first=True, padding_value=IGNORED),
    }


def time_ours(learner: DecoderLearner, training: Feed, schedule: Schedule, cluster: Cluster) -> list[float]:
    clock, feeds = Clock(), (training, Feed(Mixture([], 0), training.make))
    # The loop reports its progress once a step.
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr), listening(clock.on_step_end):
        loop.train("decoder", learner, feeds, schedule, Path(folder), cluster)
    return clock.times


def time_trainer(
    network: Any, steps: list[list[Example]], schedule: Schedule, cluster: Cluster, packed_attention: str | None
) -> list[float]:
    clock, collate = Clock(), padded
    if packed_attention:
        network.set_attn_implementation(packed_attention)
        collate = DataCollatorWithFlattening(return_flash_attn_kwargs="flash" in packed_attention)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        arguments = TrainingArguments(
            folder,
            max_steps=len(steps),
            bf16=cluster.runtime.dtype == torch.bfloat16,
            use_cpu=cluster.device.type == "cpu",
            optim="adamw_torch_fused",
            torch_compile=schedule.compile,
            dataloader_num_workers=schedule.workers,
            per_device_train_batch_size=1,  # each item is a whole step, which is short if an example was too long
            train_sampling_strategy="sequential",
            remove_unused_columns=False,
            save_strategy="no",
            disable_tqdm=True,
        )
        batches = [collate(list(map(labelled, step))) for step in steps]
        Trainer(network, arguments, itemgetter(0), batches, callbacks=[clock]).train()
    return clock.times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--packed", action="store_true", help="Trainer flattens each batch, and both are compiled")
    parser.add_argument("--1b", action="store_true", dest="billion", help="a random Llama of that size")
    parser.add_argument(
        "--attention",
        default="flex_attention" if torch.cuda.is_available() else "sdpa",  # flex has no backward pass on a CPU
        help="Trainer's, with --packed (default: %(default)s); try flash_attention_2 too, where it is installed",
    )
    given = parser.parse_intermixed_args()
    changes = [*(PACKED if given.packed else PADDED), *BILLION * given.billion, *given.overrides, *ALIKE]
    config = read_settings(Config, given.config, changes)
    cluster, schedule = Cluster(config.precision), config.decoder.training
    if (schedule.steps or 0) < 4:
        parser.error("decoder.training.steps must be 4 or more")
    project = Project(config, pipeline.read_corpus(config), cluster.runtime)
    pipeline.train(config, [stage for stage in STAGES[: STAGES.index("decoder")] if stage in project.folders])
    units = project.tokenizer.config.size if project.tokenizer else 1

    network, vocabulary, _ = starting_point(project, units)
    learner, training = DecoderLearner(network, vocabulary.config, config.decoder), feed(project, "train", vocabulary)
    steps = [training.items(training.mixture.draws(n * schedule.batch, schedule.batch)) for n in range(schedule.steps)]
    untimed = len(steps) // 4
    timed = [example for step in steps[untimed:] for example in step]
    tokens, operations = sum(example.size for example in timed), sum(map(learner.operations, timed))
    device = torch.cuda.get_device_name() if cluster.device.type == "cuda" else "the CPU"
    size = f"{network.num_parameters() / 1e6:,.0f}M weights in {cluster.runtime.dtype} on {device}"
    print(f"{size}, {tokens / len(steps[untimed:]):,.0f} useful tokens a step", flush=True)

    ours = time_ours(learner, training, schedule, cluster)
    del network, learner
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    attention = given.attention if given.packed else None
    theirs = time_trainer(starting_point(project, units)[0], steps, schedule, cluster, attention)

    peak = peak_operations(cluster.device, cluster.runtime.dtype)
    seconds = [times[-1] - times[untimed - 1] for times in (ours, theirs)]
    peer = f"Trainer, flattened, {attention}" if attention else "Trainer, padded"
    for name, spent in zip(("speechlm", peer), seconds, strict=True):
        print(f"{name}: {tokens / spent:,.0f} useful tokens a second, MFU {operations / spent / peak:.1%}")
    print(f"ratio: {seconds[1] / seconds[0]:.2f}x")


if __name__ == "__main__":
    main()
