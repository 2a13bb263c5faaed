import base64
import json
from contextlib import suppress

import pytest
from tiny import ENGLISH, FRENCH
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from speechlm.audio import read_audio

PCM = (read_audio(FRENCH, 16_000).samples * 32767).astype("<i2").tobytes()
CHUNKS = [PCM[start : start + 6401] for start in range(0, len(PCM), 6401)]  # odd, so samples straddle messages
END = {"type": "end"}


def send(socket, *messages):
    with suppress(ConnectionClosed):
        for message in messages:
            socket.send(json.dumps(message) if isinstance(message, dict) else message)


def rest(socket):
    """The messages until it closes, the speech among them, and the code that it closed with."""
    messages, sound = [], b""
    try:
        while True:
            message = socket.recv(120)
            if isinstance(message, bytes):
                sound += message
            else:
                messages.append(json.loads(message))
    except ConnectionClosed as closed:
        return messages, sound, closed.rcvd.code


def talk(server, *messages, **keywords):
    with connect(server.socket_url, proxy=None, **keywords) as socket:
        send(socket, *messages)
        return rest(socket)


def committed(messages):
    return "".join(message.get("committed", "") for message in messages)


def test_speech_goes_in_and_captions_and_speech_come_out(fake):
    voice = base64.b64encode(ENGLISH.read_bytes()).decode()
    (ready, *events), sound, code = talk(fake, {"tag": "s2st fr en", "voice_base64": voice}, *CHUNKS, END)
    assert (ready["type"], ready["rate"], code) == ("ready", 24_000, 1000)
    assert committed(events).startswith("FR0 FR1") and any(event["tentative"] for event in events)
    assert events[-1]["final"] and events[-1]["time"] == pytest.approx(len(PCM) / 32_000, abs=0.001)
    assert 0 < len(sound) / 48_000 == pytest.approx(sum(event["audio_seconds"] for event in events), abs=0.01)


def test_text_is_translated_as_it_is_typed(fake):
    words = [{"type": "text", "text": word} for word in ("Good", "morning", "to", "you.")]
    messages, _, code = talk(fake, {"tag": "mt en fr"}, *words, END)
    assert (committed(messages), code) == ("GOOD MORNING TO YOU.", 1000)


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([CHUNKS[0]], "first message is JSON"),
        (["hello"], "JSON"),
        ([{"tag": "asr de"}], "not trained"),
        ([{"tag": "asr fr", "policy": "guess"}], "no policy"),
        ([{"tag": "asr fr", "rate": 5}], "rate"),
        ([{"tag": "asr fr", "source": str(FRENCH)}], "no field source"),
        ([{"tag": "s2st fr en", "voice": str(FRENCH)}], "no such voice"),
        ([{"tag": "asr fr"}, {"type": "text", "text": "Hello."}], "takes binary"),
        ([{"tag": "asr fr"}, b"RIFF" + CHUNKS[0], END], "not raw samples"),
        ([{"tag": "mt en fr"}, {"type": "text", "text": "a " * 10_001}], "20000 characters"),
    ],
)
def test_a_wrong_message_gets_an_error_and_a_close(fake, messages, words):
    received, _, code = talk(fake, *messages)
    assert code == 1008 and words in received[-1]["error"]["message"]


def test_the_key_may_be_a_header_or_a_field(start):
    server, opening = start(api_key="secret"), {"tag": "mt en fr"}
    assert talk(server, opening)[0][0]["error"]["code"] == "invalid_api_key"
    assert talk(server, opening | {"api_key": "secret"}, END)[2] == 1000
    assert talk(server, opening, END, additional_headers={"Authorization": "Bearer secret"})[2] == 1000


def test_a_stream_holds_a_place_until_its_client_leaves(start, until):
    server = start(max_requests=1)
    with connect(server.socket_url, proxy=None) as socket:
        send(socket, {"tag": "asr fr"}, *CHUNKS[:3])
        socket.recv()
        assert talk(server, {"tag": "asr fr"})[2] == 1013
    until(lambda: server.metric("requests_total", route="/v1/live", status="499"))
    assert not server.metric("requests_in_flight")


def test_a_silent_client_is_let_go(start):
    assert talk(start(idle_seconds=0.2), {"tag": "asr fr"})[0][-1]["error"]["code"] == "timeout"


def test_stopping_commits_what_has_been_heard(start, until):
    server = start()
    with connect(server.socket_url, proxy=None) as socket:
        send(socket, {"tag": "asr fr"}, *CHUNKS[:12])
        until(lambda: server.metric("audio_seconds_total") > 2.39)
        server.server.should_exit = True
        messages, _, code = rest(socket)
    assert code == 1001 and messages[-1]["final"] and committed(messages).startswith("Fr0 fr1")
