import logging
import socket
import tempfile

import openai
import pytest
from starlette.datastructures import Headers
from tiny import FRENCH
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from speechlm import OptionError
from speechlm.audio import read_audio
from speechlm.serve.errors import Refusal
from speechlm.serve.guard import check_sender
from speechlm.serve.settings import Settings

CLIP = read_audio(FRENCH, 16_000)
TEXT = {"tag": "mt en fr", "text": "Hello."}


def upload(server, data):
    return server.http.post("/v1/audio/transcriptions", files={"file": data})


@pytest.mark.parametrize("settings", [{"host": "0.0.0.0"}, {"host": "::"}, {"host": ""}, {"hosts": ("a.test",)}])
def test_an_address_that_others_can_reach_needs_a_key(settings):
    for key in (None, ""):
        with pytest.raises(OptionError, match="needs --api-key"):
            Settings(api_key=key, **settings)
    assert "secret" not in repr(Settings(api_key="secret", **settings))


def test_a_key_guards_all_but_the_page_and_health(start):
    server = start(api_key="secret")
    assert server.client.models.list().data
    with pytest.raises(openai.AuthenticationError):
        server.client.with_options(api_key="wrong").models.list()
    statuses = {path: server.http.get(path).status_code for path in ("/", "/health", "/metrics", "/v1/models/x")}
    assert statuses == {"/": 200, "/health": 200, "/metrics": 401, "/v1/models/x": 401}
    for path in ("run", "audio/speech", "audio/transcriptions", "audio/translations"):
        assert server.http.post(f"/v1/{path}", content=b"unread").status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LOCALHOST:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "other.test"}, 403),
        ({"Host": "localhost.other.test", "Origin": "http://localhost.other.test"}, 403),
        ({"Host": "[broken"}, 403),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_hosts_and_origins_are_refused(fake, headers, status):
    assert fake.http.post("/v1/run", json=TEXT, headers=headers).status_code == status


def test_a_public_server_goes_by_its_addresses_and_its_given_names():
    settings = Settings(host="0.0.0.0", api_key="secret", hosts=("Speech.test",))
    for host in ("192.0.2.1:8000", "speech.test"):
        check_sender(settings, Headers({"host": host, "origin": f"https://{host}"}))
    with pytest.raises(Refusal, match="Host"):
        check_sender(settings, Headers({"host": "other.test"}))


def test_a_foreign_page_cannot_open_the_socket(fake):
    with pytest.raises(InvalidStatus, match="403"):
        connect(fake.socket_url, origin="https://other.test", proxy=None).close()


def test_an_allowed_origin_may_call(start):
    server, origin = start(origins=("https://app.test",)), {"Origin": "https://app.test"}
    assert server.http.options("/v1/run", headers=origin | {"Access-Control-Request-Method": "POST"}).is_success
    response = server.http.post("/v1/run", json=TEXT, headers=origin)
    assert response.is_success and response.headers["access-control-allow-origin"] == "https://app.test"


def test_a_playlist_opens_neither_a_file_nor_an_address(fake):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for place in (FRENCH, f"http://127.0.0.1:{listener.getsockname()[1]}/a.mp3"):
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{place}\n#EXT-X-ENDLIST\n"
            for name, text in (("a.m3u8", hls), ("a.ffconcat", f"ffconcat version 1.0\nfile '{place}'\n")):
                assert upload(fake, (name, text.encode())).json()["error"]["code"] == "invalid_audio"
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert fake.http.get("/page/..%2Fapp.py").status_code == 404


def test_what_is_over_a_limit_is_refused_before_any_work(start):
    server = start(max_megabytes=0.5, max_seconds=2, max_characters=10)
    responses = {
        "0.5 MB": upload(server, bytes(1_000_000)),
        "of 0.5 MB": server.http.post("/v1/run", content=iter([bytes(100_000)] * 10)),
        "file is over the limit of 2 s": upload(server, CLIP.encode("opus")),
        "voice is over": server.http.post("/v1/run", data=TEXT, files={"voice": CLIP.encode("opus")}),
        "limit is 10": server.http.post("/v1/audio/speech", json={"input": "Eleven long"}),
    }
    for words, response in responses.items():
        assert response.status_code == 413 and words in response.json()["error"]["message"]
    assert not server.engine.batches


def test_a_stalled_upload_loses_its_place(start):
    server = start(idle_seconds=0.05)
    with socket.create_connection(server.server.listener.getsockname()) as connection:
        connection.sendall(b"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
    assert not server.metric("requests_in_flight")


def test_nothing_said_reaches_the_disk_the_log_or_the_metrics(fake, monkeypatch, caplog, until):
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", lambda _: 1 / 0)
    monkeypatch.setattr(tempfile, "mkdtemp", lambda **_: 1 / 0)
    caplog.set_level(logging.INFO, "speechlm.serve")
    large = CLIP.encode("wav") + b"JUNK" + (24 << 20).to_bytes(4, "little") + bytes(24 << 20)
    assert upload(fake, ("private.wav", large)).is_success
    assert fake.http.post("/v1/run?text=private", json={"tag": "private", "text": "private"}).status_code == 400
    assert fake.http.get("/v1/private").json()["error"]["code"] == "unknown_url"
    until(lambda: "/v1/run 400" in caplog.text)
    metrics = fake.http.get("/metrics")
    assert 'speechlm_requests_total{route="/v1/run",status="400"}' in metrics.text
    assert "private" not in caplog.text + metrics.text and metrics.headers["cache-control"] == "no-store"
