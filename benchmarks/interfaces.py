"""The same job through Python, the command line and a server on loopback."""

import base64
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import numpy as np
from websockets.sync.client import connect

from speechlm.audio import Audio, read_audio
from speechlm.inference.pipeline import SpeechLM
from speechlm.tasks import parse_tag

SPEECHLM = (sys.executable, "-m", "speechlm")
RATE = 16_000


class Job(NamedTuple):
    verb: str  # run, dub or stream
    tag: str
    sources: list[Path]  # sound, or .txt files


class Answer(NamedTuple):
    text: str
    wav: bytes | None = None


def command(*line: object) -> tuple[str, Any]:
    """What a program printed, and its use of resources."""
    with subprocess.Popen(list(map(str, line)), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"this failed: {' '.join(map(str, line))}")
    return output, usage


def peak_bytes(*line: object) -> int:
    """A child's peak counts its parent's memory too, so a small process stands between."""
    between = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    return 1024 * int(command(sys.executable, "-c", between, *line)[0].split()[-1])


@contextmanager
def server(options: Sequence[str]) -> Iterator[httpx2.Client]:
    line = [*SPEECHLM, "serve", "--port", "0", "--quiet", *options]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            if not (first := process.stderr.readline()).startswith("Serving"):
                sys.exit(first)
            with httpx2.Client(base_url=first.split()[-1], timeout=3600, trust_env=False) as http:
                yield http
        finally:
            process.terminate()
            print(process.stderr.read(), end="", file=sys.stderr)


def live_messages(http: httpx2.Client, tag: str, clip: Audio, *, leaves: bool = False) -> list[dict[str, Any]]:
    """Send 16 kHz sound with no pauses. A client that `leaves` reads one message and goes."""
    with connect(f"ws://{http.base_url.netloc.decode()}/v1/live", proxy=None, max_queue=None) as socket:
        socket.send(json.dumps({"tag": tag}))
        for second in np.split(clip.samples, range(RATE, len(clip.samples), RATE)):
            socket.send((second.clip(-1, 1) * 32767).astype("<i2").tobytes())
        if leaves:
            return [json.loads(socket.recv())]
        socket.send(json.dumps({"type": "end"}))
        return list(map(json.loads, socket))


def by_python(model: SpeechLM, job: Job) -> list[Answer]:
    """One call for each source."""

    def answer(source: Path) -> Answer:
        if job.verb == "stream":
            return Answer("".join(event.committed for event in model.stream(job.tag, source)))
        if job.verb == "dub":
            with tempfile.TemporaryDirectory() as folder:
                return Answer(model.dub(job.tag, source, dub := Path(folder, "dub.wav")).text, dub.read_bytes())
        result = model.run(job.tag, source)
        return Answer(result.text, result.audio and result.audio.encode("wav"))

    return list(map(answer, job.sources))


def by_server(http: httpx2.Client, job: Job) -> list[Answer]:
    """One request after another."""

    def answer(source: Path) -> Answer:
        if job.verb == "stream":
            messages = live_messages(http, job.tag, read_audio(source, RATE))
            return Answer("".join(message.get("committed", "") for message in messages))
        reply = http.post("/v1/run", data={"tag": job.tag}, files={"file": source.read_bytes()})
        result = reply.raise_for_status().json()
        return Answer(result["text"], base64.b64decode(result["audio"]) if result.get("audio") else None)

    return list(map(answer, job.sources))


def by_command(options: Sequence[str], job: Job) -> list[Answer]:
    """One command for all the sources; `dub` and `stream` take one at a time."""
    start = (*SPEECHLM, job.verb, job.tag, "--quiet", *options)
    if job.verb == "run":
        return by_program((*start, "--format", "json"), job)
    answers = []
    for source in job.sources:
        if job.verb == "stream":
            events = map(json.loads, command(*start, source)[0].splitlines())
            answers.append(Answer("".join(event["committed"] for event in events)))
            continue
        with tempfile.TemporaryDirectory() as folder:
            lines = command(*start, source, "-o", dub := Path(folder, "dub.wav"))[0].splitlines()
            answers.append(Answer(" ".join(line.split("\t")[-1] for line in lines), dub.read_bytes()))
    return answers


def by_program(start: Sequence[object], job: Job) -> list[Answer]:
    """The program prints a line of JSON for each source, and writes any speech into the folder after `-o`."""
    with tempfile.TemporaryDirectory() as folder:
        speaks = parse_tag(job.tag).speaks
        lines = command(*start, *job.sources, *["-o", f"{folder}/"] * speaks)[0].splitlines()
        sounds = [Path(folder, f"{source.stem}.wav").read_bytes() if speaks else None for source in job.sources]
    return [Answer(json.loads(line)["text"], sound) for line, sound in zip(lines, sounds, strict=True)]
