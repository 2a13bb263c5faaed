"""Decoding against transformers' `generate`, and each task once the model is loaded.

python benchmarks/speed.py [CLIP]
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import speechlm
from speechlm.audio import read_audio
from speechlm.decoder.context import Context
from speechlm.decoder.search import Request, Strategy, write
from speechlm.model import Model
from speechlm.tasks import parse_tag

CLIP = Path(__file__).parents[1] / "examples" / "english.opus"
TEXT = "The committee will meet again on Thursday to discuss the new railway."
TOKENS = 90


def seconds(work: Callable[[], object]) -> float:
    """The median of three runs, after one to warm up."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def decoding() -> None:
    """Both sides sample the same number of units after the same prompt, with no drafts."""
    model = Model()
    vocabulary, backend, device = model.decoder.vocabulary, model.decoder.backend, model.runtime.device
    prompt = vocabulary.prompt(parse_tag("[TTS English]"), TEXT)

    def ours() -> None:
        context, request = Context(backend, 1, len(prompt) + TOKENS), Request(prompt, TOKENS, least=TOKENS)
        [[written]] = write(context, vocabulary.heads, {0: request}, "units", Strategy(temperature=0.7)).values()
        assert len(written.tokens) == TOKENS

    network = model.decoder.network().to(device, torch.bfloat16)
    ids = torch.tensor([prompt], device=device)
    options = {"do_sample": True, "temperature": 0.7, "top_k": 20, "min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    peer = TOKENS / seconds(lambda: network.generate(ids, attention_mask=torch.ones_like(ids), **options))
    rate = TOKENS / seconds(ours)
    print(f"decoding: {rate:.0f} tokens a second; generate in bf16 {peer:.0f}; {rate / peer:.1f}x")


def tasks(clip: Path) -> None:
    model, audio = speechlm.load(), read_audio(clip, 24_000).cut(0, 10)
    for tag in ("[ASR English]", "[S2TT English French]", "[S2ST English French]", "[VC]"):
        took = seconds(partial(model.run, tag, audio))
        print(f"{tag} on {audio.seconds:.1f} s: {took:.2f} s, real-time factor {took / audio.seconds:.2f}")
    for tag in ("[MT English French]", "[TTS English]"):
        print(f"{tag} on {len(TEXT.split())} words: {seconds(partial(model.run, tag, TEXT)):.2f} s")


if __name__ == "__main__":
    decoding()
    tasks(Path(sys.argv[1]) if sys.argv[1:] else CLIP)
