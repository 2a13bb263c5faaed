import base64

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tiny import ENGLISH, FRENCH

from speechlm.audio import read_audio

SPEECH, VOICE = FRENCH.read_bytes(), ENGLISH.read_bytes()


def run(server, files=None, **fields):
    return server.http.post("/v1/run", data=fields, files=files)


def test_any_tag_is_answered_with_its_sound_and_subtitles(fake):
    body = run(fake, {"file": SPEECH}, tag="s2st fr en", audio_format="flac").json()
    assert body["tag"] == "[S2ST French English]" and body["translation"] == body["transcript"].upper()
    assert "FR0" in body["srt"] and body["vtt"].startswith("WEBVTT")
    sound = run(fake, {"file": SPEECH}, tag="s2st fr en", response_format="flac").content
    assert base64.b64decode(body["audio"]) == sound and read_audio(sound, 16_000).seconds > 0.5


def test_an_uploaded_voice_and_options_reach_the_engine(fake):
    assert run(fake, {"voice": VOICE}, tag="tts en", text="Hello.", seed="7", terms=["a=b", "c"]).is_success
    [batch] = fake.engine.batches
    assert batch.pieces[0].voice.seconds == pytest.approx(1, abs=0.05)
    assert (batch.options.seed, batch.options.terms) == (7, ["a=b", "c"])


def test_text_may_be_json_a_form_or_a_file_as_windows_saves_it(fake):
    responses = [
        fake.http.post("/v1/run", json={"tag": "mt fr en", "text": "Été.\nOui.", "voice": None}),
        fake.http.post("/v1/run", content='{"tag": "mt fr en", "text": "Été.\\nOui."}'.encode()),
        run(fake, tag="mt fr en", text="Été.\nOui."),
        run(fake, {"file": "Été.\r\nOui.\r\n".encode("utf-8-sig")}, tag="mt fr en"),
    ]
    assert [response.json()["text"] for response in responses] == ["ÉTÉ.\nOUI."] * 4


@pytest.mark.parametrize(
    ("files", "fields", "words"),
    [
        (None, {"text": "Hello."}, "tag is required"),
        (None, {"tag": "mt en de", "text": "Hello."}, "not trained on"),
        (None, {"tag": "mt en fr"}, "takes either text"),
        (None, {"tag": "asr en", "text": "Hello."}, "takes speech"),
        (None, {"tag": "asr fr", "file": str(FRENCH)}, "paths and URLs are not opened"),
        (None, {"tag": "mt en fr", "text": "Hi.", "beams": "99"}, "beams must be"),
        (None, {"tag": "mt en fr", "text": "Hi.", "batch_size": "1"}, "no field batch_size"),
        (None, {"tag": "mt en fr", "text": "Hi.", "response_format": "wav"}, "gives no wav"),
        ({"voice": b"Not sound."}, {"tag": "tts en", "text": "Hi."}, "the voice is not a sound"),
        ({"voice": VOICE}, {"tag": "mt en fr", "text": "Hi."}, "makes none"),
        ({"file": SPEECH}, {"tag": "mt en fr"}, "UTF-8"),
        ([("file", SPEECH), ("file", SPEECH)], {"tag": "asr fr"}, "given twice"),
    ],
)
def test_a_wrong_request_is_told_why(fake, files, fields, words):
    response = run(fake, files, **fields)
    assert response.status_code == 400 and words in response.json()["error"]["message"]
    assert not fake.engine.batches


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("id"), inner),
    max_leaves=3,
)
NAMES = "tag text input voice speed language response_format file seed terms prefix beams nbest temperature"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(NAMES.split()), VALUES, max_size=2))
def test_no_field_makes_the_server_fail(fake, odd):
    for path, good in (("run", {"tag": "tts en", "text": "Hi."}), ("audio/speech", {"input": "Hi.", "language": "en"})):
        assert fake.http.post(f"/v1/{path}", json=good | odd).status_code in (200, 400)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/json", b"[1]"),
        ("application/json", b'{"tag": "mt en fr", "text": "\\ud800"}'),
        ("application/json", b"[" * 5000),
        ("multipart/form-data", b"no boundary"),
        ("multipart/form-data; boundary=x", b"--y\r\n"),
        (
            "multipart/form-data; boundary=x",
            b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n',
        ),
        ("audio/mpeg", SPEECH[:100]),
    ],
    ids=range(7),
)
def test_a_malformed_body_is_refused(fake, kind, body):
    response = fake.http.post("/v1/run", content=body, headers={"Content-Type": kind})
    assert response.status_code == 400 and response.json()["error"]["type"] == "invalid_request_error"
