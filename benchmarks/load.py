"""A server of its own on loopback, under load: one client against eight, or 500 good and bad requests.

python benchmarks/load.py throughput|mixed [OPTIONS OF speechlm serve]

CPU time and memory come from the server's /metrics, which has them on Linux.
"""

import json
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx2
import jiwer
from interfaces import live_messages, server
from prometheus_client.parser import text_string_to_metric_families

from speechlm.audio import Audio, read_audio
from speechlm.text.sentences import split_sentences

DATA = Path(__file__).parents[1] / "examples" / "quickstart"
ROWS = [json.loads(line) for line in (DATA / "manifest.jsonl").read_text().splitlines()]
CLIPS = [(DATA / row["audio"]).read_bytes() for row in ROWS]
SENTENCES = [sentence for row in ROWS for sentence in split_sentences(row["text"], 300)]
CLIENTS, MIXED, ROUND = 8, 500, 100

Call = Callable[[], httpx2.Response]


def metrics(http: httpx2.Client) -> dict[str, float]:
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {sample.name: sample.value for family in families for sample in family.samples}


def translate(http: httpx2.Client, text: str, **fields: object) -> httpx2.Response:
    return http.post("/v1/run", json={"tag": "[MT English French]", "text": text, **fields})


def transcribe(http: httpx2.Client, clip: bytes, **fields: str) -> httpx2.Response:
    return http.post("/v1/audio/transcriptions", files={"file": clip}, data={"language": "en", **fields})


def timed(http: httpx2.Client, calls: Sequence[Call], clients: int) -> tuple[float, list[str]]:
    before, start = metrics(http), time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        texts = list(pool.map(lambda call: call().raise_for_status().json()["text"], calls))
    rate = len(calls) / (time.perf_counter() - start)
    spent = {name: value - before.get(name, 0) for name, value in metrics(http).items()}
    print(
        f"  {clients} at once: {rate:.2f} requests a second, {spent['process_cpu_seconds_total'] / len(calls):.3f} s of"
        f" CPU each, {spent['speechlm_batch_pieces_sum'] / spent['speechlm_batch_pieces_count']:.1f} pieces a batch"
    )
    return rate, texts


def throughput(http: httpx2.Client) -> None:
    for name, calls in (
        ("text translation", [partial(translate, http, text) for text in SENTENCES]),
        ("transcription", [partial(transcribe, http, clip) for clip in CLIPS[:40]]),
    ):
        print(f"{name}, {len(calls)} requests")
        calls[0]().raise_for_status()  # loads the model
        rates, (alone, together, *_) = zip(*(timed(http, calls, n) for n in (1, CLIENTS, CLIENTS, 1)), strict=True)
        slow, fast = rates[0] + rates[3], rates[1] + rates[2]
        same = sum(one == other for one, other in zip(alone, together, strict=True))
        print(
            f"  {fast / slow:.2f}x; {same} answers are the same, and {jiwer.wer(alone, together):.1%} of words differ"
        )


def live(http: httpx2.Client, clip: Audio, *, leaves: bool) -> httpx2.Response:
    last = live_messages(http, "[S2TT English French]", clip, leaves=leaves)[-1]
    return httpx2.Response(500 if last["type"] == "error" else 101)


def abandon(http: httpx2.Client, clip: bytes) -> httpx2.Response:
    try:
        return http.post("/v1/audio/translations", files={"file": clip}, timeout=httpx2.Timeout(60, read=0.01))
    except httpx2.ReadTimeout:
        return httpx2.Response(499)


def mixed(http: httpx2.Client) -> None:
    """Each round has the same kinds of request, with other texts and clips."""
    pick, sounds = random.Random(0), [read_audio(clip, 16_000).cut(0, 3) for clip in CLIPS]
    huge, long = bytes(26 << 20), Audio(sounds[0].samples[:1000].repeat(1810) * 0, 1000).encode("flac")

    def clip() -> bytes:
        return pick.choice(sounds).encode(pick.choice(["wav", "mp3", "opus", "flac"]))

    def speak(text: str, **fields: object) -> httpx2.Response:
        return http.post("/v1/audio/speech", json={"model": "tts-1", "voice": "alloy", "input": text, **fields})

    def words() -> str:
        return " ".join(pick.choice(SENTENCES).split()[:5])

    kinds: list[tuple[int, set[int], Callable[[], Call]]] = [
        (30, {200}, lambda: partial(translate, http, pick.choice(SENTENCES))),
        (8, {200}, lambda: partial(transcribe, http, clip(), response_format=pick.choice(["srt", "verbose_json"]))),
        (4, {200}, lambda: partial(transcribe, http, clip(), language="", stream="true")),
        (3, {200}, lambda: partial(speak, words(), response_format=pick.choice(["mp3", "pcm"]))),
        (1, {200}, lambda: partial(http.post, "/v1/run", data={"tag": "s2st en fr"}, files={"file": clip()})),
        (2, {101}, lambda: partial(live, http, pick.choice(sounds), leaves=pick.random() < 0.5)),
        (4, {499, 200}, lambda: partial(abandon, http, clip())),
        (10, {400}, lambda: partial(transcribe, http, b"RIFF" + pick.randbytes(pick.randrange(50_000)))),
        (5, {400}, lambda: partial(transcribe, http, pick.choice(sounds).encode("wav")[:-999])),
        (4, {400}, lambda: partial(transcribe, http, b"#EXTM3U\n#EXTINF:9,\nmissing.mp3\n")),
        (4, {400}, lambda: partial(transcribe, http, clip(), language="xx")),
        (5, {400}, lambda: partial(translate, http, words(), beams=-1)),
        (4, {400}, lambda: partial(speak, words(), speed=9)),
        (6, {400}, lambda: partial(http.post, "/v1/run", content=pick.randbytes(200))),
        (4, {403}, lambda: partial(http.get, "/v1/models", headers={"Origin": "null"})),
        (2, {413}, lambda: partial(translate, http, "word " * 5000)),
        (2, {413}, lambda: partial(transcribe, http, huge)),
        (2, {413}, lambda: partial(transcribe, http, long)),
    ]
    statuses, surprises = Counter[int](), 0
    with ThreadPoolExecutor(CLIENTS) as pool:
        for done in range(ROUND, MIXED + 1, ROUND):
            cases = pick.sample([(expected, make()) for count, expected, make in kinds for _ in range(count)], ROUND)
            for (expected, _), response in zip(cases, pool.map(lambda case: case[1](), cases), strict=True):
                statuses[response.status_code] += 1
                surprises += response.status_code not in expected
            print(f"after {done} requests: {metrics(http)['process_resident_memory_bytes'] / 2**20:.0f} MB", flush=True)
    print(f"statuses: {dict(sorted(statuses.items()))}; {surprises} were not as expected")
    sys.exit(surprises > 0)


if __name__ == "__main__":
    if not (benchmark := {"throughput": throughput, "mixed": mixed}.get("".join(sys.argv[1:2]))):
        sys.exit(__doc__)
    with server(sys.argv[2:]) as client:
        benchmark(client)
