"""`speechlm train --check`: fetch every part, try a sample of the clips, and estimate memory and disk."""

import itertools
import shutil
from typing import Any, NamedTuple

from speechlm.data.corpus import halves
from speechlm.errors import AudioError, InputError
from speechlm.runtime import Runtime
from speechlm.tokenizers.config import SAMPLE_RATE
from speechlm.training.checks import fetch_parts, refuse_mistakes
from speechlm.training.config import Config, DecoderStage
from speechlm.training.pipeline import read_corpus
from speechlm.training.project import Project
from speechlm.training.stages import tokenizer
from speechlm.training.stages.backbone import add_lora, starting_point
from speechlm.training.stages.tokens import renderer_codec

_SAMPLED_ROWS = 50
_SPOKEN_SECONDS = 7  # of a synthesized row, about
_GB = 1e9


class Shape(NamedTuple):
    weights: float
    trained: float
    layers: int
    width: int
    vocabulary: int


def device_memory(shape: Shape, row_tokens: int, zero: int, devices: int, *, checkpointing: bool) -> float:
    """Bytes on each device in bf16. Stage 0 is DDP, which keeps fp32 weights, and a bf16 copy during a pass."""
    if zero:
        # bf16 weights and gradients; fp32 master weights and Adam's two moments. Each stage shards one more.
        parts = (12 * shape.trained, 2 * shape.trained, 2 * shape.weights)
        state = sum(size / (devices if zero > number else 1) for number, size in enumerate(parts))
    else:
        state = 6 * shape.weights + 12 * shape.trained
    per_layer = 50 * shape.width  # what a gated block keeps for its backward pass, for each position
    kept = shape.layers * 4 * shape.width + per_layer if checkpointing else shape.layers * per_layer
    return state + row_tokens * (kept + 10 * shape.vocabulary / 3)  # about a third of the positions are text targets


def check(config: Config) -> list[str]:
    project = Project(config, read_corpus(config), Runtime("cpu", "fp32"))
    refuse_mistakes(project)
    fetch_parts(project)
    corpus, stage = project.corpus, project.tokenizer_stage
    seconds, problems = _sample_clips(project)
    speech = tokenizer.plan(stage) if stage else project.tokenizer and project.tokenizer.config
    if not stage and project.tokenizer and corpus.clips:
        _ = project.tokenizer.encoder
    codec = renderer_codec(project)
    shape = _shape(starting_point(project, speech.size if speech else 1)[0], config.decoder)
    # Two checkpoints exist while one is written.
    disk = 200 * corpus.rows_count + 8 * shape.weights + 24 * shape.trained
    if speech:
        rows = config.synthesis.rows if config.synthesis else 0
        codes = codec.frame_rate * codec.levels if codec else 0
        for augment, total in (
            (config.data.augment, seconds * corpus.clips),
            (config.synthesis and config.synthesis.augment, _SPOKEN_SECONDS * rows),
        ):
            if augment:
                units = speech.unit_rate * speech.levels * (1 + augment.copies)
                disk += 2 * total * (1 + len(augment.voices)) * (units + codes)
        if stage:
            fitted = seconds * min(corpus.clips, stage.clips) + _SPOKEN_SECONDS * min(rows, stage.clips // 2)
            versions = (1 + stage.augment.copies) * (1 + len(stage.augment.voices))
            disk += 2 * fitted * versions * speech.unit_rate * speech.feature_width
    if renderer := project.renderer_stage:
        disk += 32 * 13 * renderer.blocks * renderer.width**2 + _GB / 2
    free = shutil.disk_usage(next(folder for folder in (config.output, *config.output.parents) if folder.exists())).free
    training = config.decoder.training
    memory = [
        f"{device_memory(shape, training.row_tokens, zero, 8, checkpointing=training.gradient_checkpointing) / _GB:.1f}"
        for zero in (0, 2, 3)
    ]
    return [
        f"data: {corpus.rows_count} rows, {corpus.clips} clips, about {seconds * corpus.clips / 3600:.2f} hours",
        *(f"unreadable: {problem}" for problem in problems),
        "stages: " + ", ".join(name + " (finished)" * project.finished(name) for name in project.folders),
        f"decoder: {shape.weights / 1e6:.0f}M weights, {shape.trained / 1e6:.0f}M of them trained",
        f"memory a device: about {memory[0]} GB; on 8, {memory[1]} GB with ZeRO-2 and {memory[2]} GB with ZeRO-3",
        f"disk: about {disk / _GB:.1f} GB, of {free / _GB:.0f} GB free" + ": NOT ENOUGH" * (disk > free),
    ]


def _sample_clips(project: Project) -> tuple[float, list[str]]:
    """The mean length of a clip, and what was wrong with those that could not be read."""
    heard = (row for row in project.corpus.rows("train") if row.audio or row.target_audio)
    lengths, problems = [], []
    for row in itertools.islice(heard, 0, None, 1 + project.corpus.clips // _SAMPLED_ROWS):
        for read in filter(None, (half.read for half in halves(row))):
            try:
                lengths.append(read(SAMPLE_RATE).seconds)
            except AudioError as error:
                problems.append(f"{row.where}: {error}")
    if len(problems) > len(lengths):
        raise InputError(f"{len(problems)} of {len(problems) + len(lengths)} clips tried cannot be read; {problems[0]}")
    return sum(lengths) / max(1, len(lengths)), problems


def _shape(network: Any, stage: DecoderStage) -> Shape:
    if stage.lora:
        add_lora(network, stage.lora)
    sizes = [(parameter.numel(), parameter.requires_grad) for parameter in network.parameters()]
    rows, width = network.get_input_embeddings().weight.shape
    trained = sum(size for size, learns in sizes if learns)
    return Shape(sum(size for size, _ in sizes), trained, network.config.num_hidden_layers, width, rows)
