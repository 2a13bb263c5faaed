"""The decoder alone: against llama.cpp on real prompts, and against transformers' `generate` in batches."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import httpx2
import torch
from interfaces import Job
from timing import timed

from speechlm.decoder import search
from speechlm.decoder.context import Context
from speechlm.decoder.search import Request, Strategy
from speechlm.decoder.vocabulary import Kind
from speechlm.inference.pipeline import SpeechLM
from speechlm.tasks import parse_tag

SAMPLED = 200  # units a row, against `generate`


@dataclass
class Part:
    """One text or speech that was written, with the time until its first token and the time after."""

    prompt: list[int]
    kind: Kind
    strategy: Strategy
    tokens: list[int]
    prefill: float
    decoding: float


def recorded(model: SpeechLM, job: Job) -> list[Part]:
    """Everything that the decoder writes for a job at batch 1, second tries included."""
    parts, ends = list[Part](), list[float]()
    write, logits = search.write, Context.logits

    def stepping(*arguments: Any) -> Any:
        result = logits(*arguments)
        ends.append(time.perf_counter())
        return result

    def writing(context: Context, heads: Any, requests: dict[int, Request], kind: Kind, strategy: Strategy) -> Any:
        ends.clear()
        start, written = time.perf_counter(), write(context, heads, requests, kind, strategy)
        for row, request in requests.items():
            times = (ends[0] - start, time.perf_counter() - ends[0])
            parts.append(Part(request.before, kind, strategy, written[row][0].tokens, *times))
        return written

    with patch.object(search, "write", writing), patch.object(Context, "logits", stepping):
        for source in job.sources:
            model.run(job.tag, source, batch_size=1)
    return parts


def replayed(http: httpx2.Client, part: Part) -> Part:
    """As many tokens after the same prompt, by llama.cpp's own clock. It has no beams, so it is greedy for those."""
    sampling = {"samplers": ["top_k", "temperature"], "temperature": part.strategy.temperature, "seed": 0}
    length = {"n_predict": len(part.tokens) + 1, "ignore_eos": True}  # and one for the stop
    body = {"prompt": part.prompt, "top_k": part.strategy.top_k, "return_tokens": True, **sampling, **length}
    reply = http.post("/completion", json=body).raise_for_status().json()
    times = (reply["timings"][f"{stage}_ms"] / 1000 for stage in ("prompt", "predicted"))
    return Part(part.prompt, part.kind, part.strategy, reply["tokens"][:-1], *times)


def against_llama(model: SpeechLM, jobs: Sequence[Job], folder: Path) -> Iterator[Sequence[str]]:
    from llama import llama_server, write_gguf

    decoder = model.engine.model.decoder
    write_gguf(decoder, gguf := folder / "decoder.gguf")

    def row(name: str, ours: list[Part], theirs: list[Part]) -> Sequence[str]:
        tokens = sum(len(part.tokens) + 1 for part in ours)
        prefills = [sum(part.prefill for part in parts) for parts in (ours, theirs)]
        decodings = [sum(part.decoding for part in parts) for parts in (ours, theirs)]
        same = [one.tokens == other.tokens for one, other in zip(ours, theirs, strict=True) if one.kind == "text"]
        return (
            name,
            f"{tokens:,}",
            *(f"{tokens / seconds:.0f}" for seconds in decodings),
            f"{decodings[1] / decodings[0]:.2f}x",
            *(f"{seconds:.2f} s" for seconds in prefills),
            f"{(prefills[1] + decodings[1]) / (prefills[0] + decodings[0]):.2f}x",
            f"{sum(same)} of {len(same)}" if same else "",
        )

    rates, prefills = ("Tokens a second", "llama.cpp's", "Ratio"), ("Prefill", "llama.cpp's")
    yield "Tag", "Tokens", *rates, *prefills, "Ratio with prefill", "Equal texts"
    all_ours, all_theirs = [], []
    for job in jobs:
        model.run(job.tag, job.sources[0])
        ours, tries = recorded(model, job), []
        for flash in ("on", "off"):  # which is faster depends on the length
            with llama_server(gguf, "--flash-attn", flash, "--cache-ram", "0") as http:
                tries.append([replayed(http, part) for part in ours])
        theirs = min(tries, key=lambda parts: sum(part.prefill + part.decoding for part in parts))
        yield row(f"`{job.tag}`", ours, theirs)
        all_ours, all_theirs = all_ours + ours, all_theirs + theirs
    yield row("all", all_ours, all_theirs)


def against_generate(model: SpeechLM, text: str) -> Iterator[Sequence[str]]:
    """Both sample the same number of units. On a GPU, a static cache makes `generate` compile itself."""
    decoder, runtime = model.engine.model.decoder, model.engine.model.runtime
    prompt = decoder.vocabulary.prompt(parse_tag("[TTS French]"), text)
    network = decoder.network().to(runtime.device, runtime.dtype)
    options = {"do_sample": True, "temperature": 0.7, "top_k": 20, "min_new_tokens": SAMPLED, "max_new_tokens": SAMPLED}

    def ours(rows: int) -> None:
        requests = {row: Request(prompt, SAMPLED, least=SAMPLED, seed=row) for row in range(rows)}
        context = Context(decoder.backend, rows, len(prompt) + SAMPLED)
        search.write(context, decoder.vocabulary.heads, requests, "units", Strategy(temperature=0.7))

    def theirs(rows: int) -> None:
        ids = torch.tensor([prompt] * rows, device=runtime.device)
        network.generate(ids, attention_mask=torch.ones_like(ids), cache_implementation="static", **options).cpu()

    yield "Batch", "Tokens a second", "`generate`'s", "Ratio"
    for rows in (1, 64):
        seconds = [min(timed(side, rows)[0] for _ in range(3)) for side in (ours, theirs)]
        yield str(rows), *(f"{rows * SAMPLED / each:,.0f}" for each in seconds), f"{seconds[1] / seconds[0]:.2f}x"
