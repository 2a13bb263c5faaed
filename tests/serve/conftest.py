"""Real servers on loopback, most of them over an engine that only pretends."""

import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx2
import numpy as np
import openai
import pytest

from speechlm.audio import Audio
from speechlm.inference.engine import Limits
from speechlm.inference.results import Segment, Word
from speechlm.serve.server import Server
from speechlm.serve.service import Service
from speechlm.serve.settings import Settings
from speechlm.tasks import best_chain, parse_tag

PAIRS = ("en fr", "fr en")
TAGS = [f"{task} {code}" for task in ("asr", "tts") for code in ("en", "fr")]
TAGS += [f"{task} {pair}" for task in ("mt", "asr s2tt s2st") for pair in PAIRS] + ["vc"]


class Pretender:
    """It hears a word in each half second, translates into capitals, and hums 50 ms a letter. `gate` holds it up."""

    tags = tuple(map(parse_tag, TAGS))
    voice_seconds, sample_rate = 1.0, 16_000

    def __init__(self):
        self.gate, self.batches, self.language = threading.Event(), [], "fr"
        self.gate.set()

    def chain(self, tag, options):
        return best_chain(tag, self.tags)

    def limits(self, tag):
        return Limits(3, 5, 100)

    def attends(self, tag, options):
        return False

    def describe(self):
        return {"device": "cpu"}

    def identify(self, audio):
        return self.language

    def answer(self, tag, pieces, options):
        self.batches.append(SimpleNamespace(tag=tag, pieces=pieces, options=options))
        assert self.gate.wait(60)
        return [self._segment(tag, piece) for piece in pieces]

    def _segment(self, tag, piece):
        said, words = piece.source, ()
        if tag.hears:
            count = max(1, int(2 * piece.source.seconds))
            words = tuple(Word(f"{tag.source}{n}", n / 2, (n + 1) / 2) for n in range(count))
            said = " ".join(word.text for word in words).capitalize()
        if "crash" in said:
            raise RuntimeError(f"cannot answer {said}")
        text = said.upper() if tag.translates else said
        hum = Audio(np.sin(np.arange(800 * len(text), dtype=np.float32) / 8), self.sample_rate)
        translation = text if tag.translates else None
        return Segment(text, said if tag.hears else None, translation, hum if tag.speaks else None, words=words)


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


@contextmanager
def running(engine, **settings):
    service = Service(engine, Settings(port=0, **settings), "tested")
    server = Server(service)
    thread = threading.Thread(target=server.run)
    thread.start()
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=settings.get("api_key", "unused"), max_retries=0)
    try:
        with client, httpx2.Client(base_url=server.url, timeout=120) as http:
            yield SimpleNamespace(
                engine=engine,
                service=service,
                server=server,
                thread=thread,
                url=server.url,
                socket_url=f"ws{server.url[4:]}/v1/live",
                client=client,
                http=http,
                metric=lambda name, **labels: service.metrics.registry.get_sample_value(f"speechlm_{name}", labels),
            )
    finally:
        getattr(engine, "gate", threading.Event()).set()
        server.should_exit = True
        thread.join()


@pytest.fixture(name="until")
def until_fixture():
    return until


@pytest.fixture
def pretender():
    return Pretender()


@pytest.fixture
def start(pretender):
    """Starts a server of the test's own, with these settings."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(running(pretender, **settings))


@pytest.fixture(scope="package")
def shared_server():
    with running(Pretender()) as server:
        yield server


@pytest.fixture
def fake(shared_server):
    """A server with the default settings."""
    yield shared_server
    shared_server.engine.gate.set()
    until(lambda: not shared_server.metric("requests_in_flight"))
    shared_server.engine.__init__()


@pytest.fixture(scope="package")
def real(starter):
    with running(starter.engine) as server:
        yield server
