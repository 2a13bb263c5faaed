"""The tokenizer and the renderer alone."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from sklearn.cluster import KMeans
from timing import timed

from speechlm.data.manifest import Row
from speechlm.data.tokenizing import Tokenizing
from speechlm.model import Model
from speechlm.runtime import Runtime
from speechlm.storage.pretrained import quietly
from speechlm.tokenizers.config import ENCODER_RATE, SAMPLE_RATE

PEER_CLIPS = 20  # it takes them one by one, so more would not change its rate
RENDERED_SECONDS = 30


def tokenizing(model: Model, rows: list[Row]) -> Iterator[Sequence[str]]:
    """From files to units. The peer has the same encoder and number format, and as many centroids."""
    tokenizer, runtime, config = model.tokenizer, model.runtime, model.tokenizer.config
    with quietly():
        whisper = transformers.WhisperModel.from_pretrained(config.encoder.folder(), dtype=runtime.dtype)
    encoder, extractor = whisper.encoder.to(runtime.device), transformers.WhisperFeatureExtractor()
    points = np.random.default_rng(0).normal(size=(config.size, whisper.config.d_model)).astype(np.float32)
    clusters = KMeans(config.size, init=points, max_iter=1).fit(points)

    def ours(rows: list[Row]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Tokenizing(tokenizer).write(rows, Path(folder))

    @torch.no_grad()
    def theirs(rows: list[Row], attention: str) -> None:
        whisper.set_attn_implementation(attention)
        for row in rows:
            clip = row.read_audio(SAMPLE_RATE)
            mel = extractor(clip.samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
            states = encoder(mel.to(runtime.device, runtime.dtype)).last_hidden_state[0]
            frames = states[: round(clip.seconds * ENCODER_RATE) // config.pool * config.pool]
            clusters.predict(frames.unflatten(0, (-1, config.pool)).mean(1).float().cpu().numpy())

    few, exact = rows[:PEER_CLIPS], Model(model.folder, Runtime("cpu", "fp32")).tokenizer
    clips = [row.read_audio(SAMPLE_RATE).samples for row in few]
    found, expected = (np.concatenate([clip.units for clip in each.tokenize(clips)]) for each in (tokenizer, exact))
    theirs(few[:1], "sdpa")
    peer = sum(map(len, clips)) / SAMPLE_RATE / min(timed(theirs, few, kind)[0] for kind in ("sdpa", "eager"))
    yield "Clips", "Times real time", "The peer's", "Ratio", "Units equal to fp32's on a CPU"
    for part in (few, rows):
        rate = sum(row.read_audio(SAMPLE_RATE).seconds for row in part) / timed(ours, part)[0]
        equal = f"{np.mean(found == expected):.1%}" * (part is few)
        yield str(len(part)), f"{rate:,.0f}", f"{peer:,.1f}", f"{rate / peer:.1f}x", equal


def rendering(model: Model, rows: list[Row]) -> Iterator[Sequence[str]]:
    """Units of real speech to codes, and to sound."""
    renderer = model.renderer
    heard = model.tokenizer.tokenize([row.read_audio(SAMPLE_RATE).samples for row in rows[:PEER_CLIPS]])
    units = np.concatenate([clip.units[:, 0] for clip in heard])
    given = ([np.resize(units, round(RENDERED_SECONDS * renderer.config.unit_rate))], [renderer.default_voice], [0])
    yield f"{RENDERED_SECONDS} s of units to", "Time"
    for name, work in (("codes", lambda: renderer.codes(*given)[0].cpu()), ("sound", lambda: renderer.render(*given))):
        yield name, f"{min(timed(work)[0] for _ in range(3)):.2f} s"
