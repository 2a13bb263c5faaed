import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--host", "0.0.0.0"], "needs --api-key"),
        (["--max-requests", "0"], "more than 0"),
        (["--allow-origin", "app.test"], "https://example.org"),
        (["--voices", "missing"], "cannot read the folder"),
        (["--certificate", "missing.pem"], "cannot use the certificate"),
    ],
)
def test_wrong_settings_get_one_line(cli, monkeypatch, arguments, words):
    monkeypatch.delenv("SPEECHLM_API_KEY", raising=False)
    result = cli("serve", *arguments)
    assert result.status == 2 and len(result.errors) == 1 and words in result.errors[0]


def test_a_port_in_use_gets_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = cli("serve", "--port", port)
    assert result.status == 2 and result.errors == [f"error: cannot listen on 127.0.0.1:{port}: Address already in use"]


def test_sigterm_finishes_what_is_in_flight(until):
    command = [sys.executable, "-m", "speechlm", "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, ThreadPoolExecutor() as pool:
        try:
            url = process.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            fields = {"tag": "mt en fr", "text": "Thank you.\n" * 20}
            answer = pool.submit(httpx2.post, f"{url}/v1/run", json=fields, timeout=300)
            with httpx2.Client() as http:
                until(lambda: "speechlm_batch_pieces_count 0" not in http.get(f"{url}/metrics").text)
            process.send_signal(signal.SIGTERM)
            assert answer.result().json()["text"].count("Merci") == 20
            assert process.wait(60) == 0
            assert [line.split()[:2] for line in process.stderr] == [["/v1/run", "200"]]
        finally:
            process.kill()
