import json
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from tiny import FRENCH

from speechlm.audio import read_audio
from speechlm.inference.engine import Piece
from speechlm.inference.options import Options
from speechlm.serve.batching import Batcher
from speechlm.serve.metrics import Metrics
from speechlm.tasks import parse_tag


def translate(server, text, **fields):
    return server.http.post("/v1/run", json={"tag": "mt en fr", "text": text, **fields})


def sources(engine):
    return [[piece.source for piece in batch.pieces] for batch in engine.batches]


@pytest.fixture
def pool():
    with ThreadPoolExecutor(12) as pool:
        yield pool


@pytest.fixture
def held(pool, until):
    """Has the engine busy with the first request while the others queue, then gives all the responses."""

    def send(server, first, *others, waiting):
        server.engine.gate.clear()
        futures = [pool.submit(translate, server, **first)]
        until(lambda: server.engine.batches)
        futures += [pool.submit(translate, server, **fields) for fields in others]
        until(lambda: server.metric("pieces_waiting") == waiting)
        server.engine.gate.set()
        return [future.result() for future in futures]

    return send


def test_requests_that_wait_together_share_a_batch_if_they_are_alike(fake, held):
    requests = [{"text": f"Text {letter}."} for letter in "abcdef"]
    requests += [{"text": "Other options.", "beams": 2}, {"text": "Other tag.", "tag": "mt fr en"}]
    responses = held(fake, *requests, waiting=7)
    assert [response.json()["text"] for response in responses] == [fields["text"].upper() for fields in requests]
    assert sorted(map(len, sources(fake.engine))) == [1, 1, 1, 5]


def test_a_short_request_does_not_wait_for_the_end_of_a_long_one(fake, held):
    lines = [f"Line {number}." for number in range(10, 70)]
    long, short = held(fake, {"text": "\n".join(lines)}, {"text": "Bref.", "tag": "mt fr en"}, waiting=1)
    assert (long.json()["text"], short.json()["text"]) == ("\n".join(lines).upper(), "BREF.")
    assert sources(fake.engine)[1] == ["Bref."]


def test_one_failing_piece_fails_only_its_own_request_and_is_not_logged(fake, held, caplog):
    secret = "A crash in confidence."
    responses = held(fake, {"text": "First."}, {"text": secret}, {"text": "Fine."}, waiting=2)
    assert [response.status_code for response in responses] == [200, 500, 200]
    assert "RuntimeError" in caplog.text and "confidence" not in caplog.text + responses[1].text


def test_pieces_with_and_without_a_transcript_are_kept_apart(pretender, pool, until):
    batcher, tag, clip = Batcher(pretender, 16, Metrics()), parse_tag("s2tt fr en"), read_audio(FRENCH, 16_000)
    pretender.gate.clear()
    futures = []
    for transcript in (None, None, "Oui.", None):
        futures.append(pool.submit(batcher.seat().answer, tag, [Piece(clip, transcript=transcript)], Options()))
        until(lambda: pretender.batches and len(batcher._orders) == len(futures) - 1)
    pretender.gate.set()
    assert all(future.result() for future in futures)
    batcher.close()
    assert [[piece.transcript for piece in batch.pieces] for batch in pretender.batches[1:]] == [[None, None], ["Oui."]]


def test_a_full_queue_answers_429_and_then_recovers(start, pool, until):
    server = start(max_requests=1)
    server.engine.gate.clear()
    first = pool.submit(translate, server, "First.")
    until(lambda: server.engine.batches)
    with pytest.raises(openai.RateLimitError) as caught:
        server.client.audio.transcriptions.create(model="whisper-1", file=bytes(4_000_000))
    assert int(caught.value.response.headers["retry-after"]) >= 1 and caught.value.code == "queue_full"
    assert server.http.get("/health").json() == {"status": "ok"}
    server.engine.gate.set()
    assert first.result().is_success
    until(lambda: not server.metric("requests_in_flight"))
    assert translate(server, "Again.").is_success


@pytest.mark.parametrize("running", [False, True])
def test_a_client_that_leaves_frees_its_work(fake, pool, until, running):
    fake.engine.gate.clear()
    if not running:
        pool.submit(translate, fake, "First.")
        until(lambda: fake.engine.batches)
    body = json.dumps({"tag": "mt en fr", "text": "Unwanted.\n" * 50}).encode()
    with socket.create_connection(fake.server.listener.getsockname()) as connection:
        connection.sendall(
            b"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        )
        until(lambda: fake.engine.batches if running else fake.metric("pieces_waiting"))
    until(lambda: all(seat.gone for seat in fake.service.batcher.seats.copy()) if running else True)
    until(lambda: fake.metric("requests_in_flight") == 1)
    fake.engine.gate.set()
    until(lambda: not fake.metric("requests_in_flight"))
    assert len(fake.engine.batches) == 1


def test_the_starter_answers_together_as_it_does_alone(real, starter, pool):
    texts = ["Where is the station?", "I like tea.", "We will meet again on Thursday.", "Thank you."]
    together = pool.map(lambda text: translate(real, text).json()["text"], texts)
    assert list(together) == [starter.run("mt en fr", text).text for text in texts]
