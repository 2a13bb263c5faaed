import base64
import json
import shutil

import jiwer
import openai
import pytest
from openai.types.audio import Transcription, TranscriptionVerbose, TranslationVerbose
from tiny import ENGLISH, FRENCH

from speechlm.audio import read_audio

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI is retiring its own translations

CLIP = read_audio(ENGLISH, 16_000)
WAV = CLIP.encode("wav")


def transcribe(server, file=WAV, **fields):
    return server.client.audio.transcriptions.create(model="whisper-1", file=file, **fields)


def speak(server, text="Good morning to you.", voice="alloy", **fields):
    return server.client.audio.speech.create(model="tts-1", input=text, voice=voice, **fields)


def test_the_model_is_listed_and_answers_to_any_name(fake):
    [model] = fake.client.models.list()
    assert (model.id, model.object, model.languages) == ("tested", "model", {"en": "English", "fr": "French"})
    assert {"task": "S2ST", "source": "fr", "target": "en", "tag": "[S2ST French English]"} in model.tasks
    assert fake.client.models.retrieve("whisper-1").id == "tested"


def test_every_format_of_a_transcript_says_the_same(fake):
    plain = Transcription.model_validate(transcribe(fake, language="en", prompt="A hint.").to_dict())
    assert plain.text.startswith("En0 en1") and plain.usage.seconds == pytest.approx(CLIP.seconds, abs=0.01)
    assert transcribe(fake, language="en-US", response_format="text") == plain.text + "\n"
    assert transcribe(fake, language="en", response_format="srt").startswith("1\n00:00:0")
    assert transcribe(fake, language="en", response_format="vtt").startswith("WEBVTT\n\n00:00:0")
    verbose = transcribe(fake, language="en", response_format="verbose_json", timestamp_granularities=["word"])
    verbose = TranscriptionVerbose.model_validate(verbose.to_dict())
    assert verbose.language == "english" and " ".join(s.text for s in verbose.segments) == plain.text
    assert [word.word for word in verbose.words] == plain.text.lower().split()
    starts = [word.start for word in verbose.words]
    assert starts == sorted(starts) and verbose.duration / 2 < starts[-1] < verbose.duration


def test_streamed_deltas_add_up_to_the_transcript(fake):
    *deltas, done = transcribe(fake, stream=True)
    assert len(deltas) > 1 and {event.type for event in deltas} == {"transcript.text.delta"}
    assert done.type == "transcript.text.done"
    assert "".join(event.delta for event in deltas) == done.text == transcribe(fake).text


def test_the_language_is_identified_unless_the_request_settles_it(fake):
    assert transcribe(fake).text.startswith("Fr0")
    assert transcribe(fake, languages=["en", "de"]).languages[0].code == "en"
    fake.engine.language = "de"
    with pytest.raises(openai.BadRequestError, match="seems to be German"):
        transcribe(fake)
    assert transcribe(fake, languages=["fr", "en"]).text.startswith("Fr0")


def test_silence_is_an_empty_transcript_with_a_warning(fake):
    silence = type(CLIP)(CLIP.samples[:16_000] * 0, 16_000).encode("wav")
    response = fake.client.audio.transcriptions.with_raw_response.create(model="whisper-1", file=silence)
    assert response.parse().text == "" and response.headers["x-speechlm-warnings"] == "no-speech"
    assert [event.text for event in transcribe(fake, silence, stream=True)] == [""]


def test_translations_are_into_english_even_from_english(fake):
    def translate(**fields):
        return fake.client.audio.translations.create(model="whisper-1", file=WAV, **fields)

    verbose = TranslationVerbose.model_validate(translate(response_format="verbose_json").to_dict())
    assert verbose.text.startswith("FR0") and verbose.language == "english"
    fake.engine.language = "en"
    assert translate().text.startswith("En0")
    assert translate(extra_body={"target_language": "French"}).text.startswith("EN0")


@pytest.mark.parametrize(
    ("form", "mark"), [("mp3", b"ID3"), ("opus", b"OggS"), ("aac", b"\xff"), ("flac", b"fLaC"), ("wav", b"RIFF")]
)
def test_speech_comes_in_each_format(fake, form, mark):
    response = speak(fake, response_format=form)
    assert response.content.startswith(mark) and response.response.headers["content-type"].startswith("audio/")
    assert read_audio(response.content, 16_000).seconds == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("speed", [0.25, 1, 4])
def test_raw_speech_is_at_24_khz_and_at_the_speed_asked_for(fake, speed):
    assert len(speak(fake, response_format="pcm", speed=speed).content) == pytest.approx(48_000 / speed, abs=8)


def test_streamed_speech_adds_up_to_the_whole(fake):
    text = "Good morning. How are you?\nI am well."
    lines = speak(fake, text, response_format="pcm", stream_format="sse").text.split("\n\n")
    *deltas, done = [json.loads(line.removeprefix("data: ")) for line in lines[:-2]]
    assert [event["type"] for event in (*deltas, done)] == ["speech.audio.delta"] * 3 + ["speech.audio.done"]
    sound = b"".join(base64.b64decode(event["audio"]) for event in deltas)
    assert sound == speak(fake, text, response_format="pcm").content
    whole = read_audio(speak(fake, text, response_format="wav").content, 24_000)
    assert len(sound) / 2 == pytest.approx(len(whole.samples), abs=8)


def test_text_is_spoken_in_its_own_language(fake):
    for text in ("Bonjour.", "Thank you."):
        speak(fake, text)
    speak(fake, "Bonjour.", extra_body={"language": "en"})
    assert [batch.tag.source for batch in fake.engine.batches] == ["fr", "en", "en"]


def test_a_folder_of_recordings_gives_named_voices(start, tmp_path):
    shutil.copy(FRENCH, tmp_path / "Narrator.mp3")
    server = start(voices=tmp_path)
    for voice in ("narrator", {"id": "Narrator"}, "nova"):
        speak(server, voice=voice)
    assert [batch.pieces[0].voice is not None for batch in server.engine.batches] == [True, True, False]


@pytest.mark.parametrize(
    ("call", "fields", "param", "words"),
    [
        (transcribe, {"file": b"Not sound."}, "file", "not a sound"),
        (transcribe, {"file": b""}, "file", "empty"),
        (transcribe, {"file": WAV[:-5000], "stream": True}, "file", "truncated"),
        (transcribe, {"language": "de"}, "language", "knows English, French"),
        (transcribe, {"language": "Frenhc"}, "language", "did you mean French"),
        (transcribe, {"temperature": float("nan")}, "temperature", "temperature"),
        (transcribe, {"response_format": "diarized_json"}, "response_format", "verbose_json"),
        (transcribe, {"response_format": "srt", "stream": True}, "stream", "json or text"),
        (transcribe, {"timestamp_granularities": ["word"]}, "timestamp_granularities", "verbose_json"),
        (transcribe, {"include": ["logprobs"]}, "include", "log-probabilities"),
        (speak, {"text": ""}, "input", "required"),
        (speak, {"text": "..."}, "input", "no words"),
        (speak, {"text": " ", "response_format": "pcm", "stream_format": "sse"}, "input", "no words"),
        (speak, {"speed": 5}, "speed", "4"),
        (speak, {"voice": str(FRENCH)}, "voice", "no such voice"),
    ],
)
def test_bad_input_gets_an_error_that_is_not_retried(fake, call, fields, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as caught:
        call(fake, **fields)
    assert (caught.value.type, caught.value.param) == ("invalid_request_error", param)
    assert not fake.engine.batches


def test_a_failure_within_a_stream_reaches_the_client(start):
    server = start()
    answer = server.engine.answer
    server.engine.answer = lambda *arguments: 1 / 0 if server.engine.batches else answer(*arguments)
    events = transcribe(server, stream=True)
    assert next(events).delta
    with pytest.raises(openai.APIError, match="server failed"):
        list(events)


def test_the_starter_tells_its_languages_apart(real, starter):
    french = FRENCH.read_bytes()
    assert transcribe(real, french).text == starter.run("asr fr", french).text
    assert transcribe(real, CLIP.cut(0, 4).encode("flac")).languages[0].code == "en"
    translation = real.client.audio.translations.create(model="whisper-1", file=french)
    assert translation.text == starter.run("s2tt fr en", french).text
    heard = transcribe(real, speak(real, "Merci beaucoup.").content)
    assert heard.languages[0].code == "fr" and jiwer.cer("Merci beaucoup.", heard.text) < 0.3
