"""The bundled model on real speech. Small changes move single words, so no test wants an exact transcript."""

import io
import unicodedata

import jiwer
import numpy as np
import pytest
from tiny import ENGLISH, FRENCH

from speechlm import Audio, AudioError, BatchError, OptionError
from speechlm.audio import read_audio
from speechlm.decoder import search
from speechlm.text.normalize import plain

SAID = (
    "in two seconds it was open and she was examining its contents it was a large safe of the usual type "
    "there were four steel drawers fitted at the back and at the bottom of the strong box"
)
SPEECH = read_audio(ENGLISH, 16000).samples
TIME = np.arange(64000) / 16000


def wer(text, said=SAID):
    return jiwer.wer(plain(said), plain(text))


def kinds(result):
    return {problem.kind for problem in result.warnings}


def pitch(audio):
    """The median over loud frames, by autocorrelation."""
    samples = audio.resample(16000).samples
    frames = samples[: len(samples) // 800 * 800].reshape(-1, 800)
    frames = frames[frames.std(1) > samples.std()]
    return np.median(16000 / (40 + np.fft.irfft(np.abs(np.fft.rfft(frames, 1600)) ** 2)[:, 40:260].argmax(1)))


def test_a_chain_returns_every_part_and_its_speech_says_its_translation(starter):
    result = starter.run("[S2ST English French]", ENGLISH)
    assert result.chain == "[ASR S2TT S2ST English French]"
    assert wer(result.transcript) < 0.2
    assert "deux secondes" in result.text.lower() and result.text == result.translation
    assert 0.05 < result.audio.samples.std() < 0.11 and np.abs(result.audio.samples).max() < 1
    assert jiwer.cer(plain(result.text), plain(starter.run("asr fr", result.audio).text)) < 0.35


def test_the_voice_follows_the_source_even_a_short_one_unless_another_is_given(starter):
    low, high = Audio(SPEECH[:32000], 11000), Audio(SPEECH[:40000], 18000)
    assert pitch(low) < 0.75 * pitch(high)
    kept = starter.run("s2st en fr", high).audio
    changed = starter.run("s2st en fr", high, voice=low).audio
    assert pitch(changed) < 0.8 * pitch(kept)


def test_voice_conversion_keeps_the_words_and_the_timeline(starter):
    result = starter.run("[VC]", ENGLISH, voice=FRENCH)
    assert result.audio.seconds == pytest.approx(len(SPEECH) / 16000, abs=0.01)
    assert wer(starter.run("asr en", result.audio).text) < 0.4


def test_digits_and_symbols_are_spoken_and_the_seed_decides_the_sound(starter):
    first, again, other = (starter.run("tts en", "It costs $25.", seed=seed) for seed in (1, 1, 2))
    assert plain(first.text) == "it costs twenty five dollars"
    assert jiwer.cer(plain(first.text), plain(starter.run("asr en", first.audio).text)) < 0.35
    assert np.array_equal(first.audio.samples, again.audio.samples)
    assert not np.array_equal(first.audio.samples, other.audio.samples)


def test_a_long_recording_is_cut_at_pauses_and_loses_nothing_loud_or_faint(starter):
    pause = np.zeros(16000 * 20, np.float32)
    result = starter.run("asr en", (np.concatenate([pause, SPEECH, pause, 0.02 * SPEECH, SPEECH]), 16000))
    assert wer(result.text, f"{SAID} " * 3) < 0.2
    assert result.segments[0].start > 19.5
    assert all(s.end - s.start <= 11 and not (s.end > 32 and s.start < 51) for s in result.segments)


@pytest.mark.parametrize(
    "sound",
    [
        np.zeros(64000),
        np.zeros(5),
        np.random.default_rng(0).normal(0, 1e-4, 64000),
        np.random.default_rng(0).normal(0, 0.2, 64000),
        0.5 * np.sin(2 * np.pi * 440 * TIME),
        sum(np.sin(2 * np.pi * n * np.repeat([220, 277, 330, 247] * 2, 8000) * TIME) / n for n in range(1, 7))
        * np.exp(-6 * (TIME % 0.5))
        / 3,
    ],
    ids=["silence", "five samples", "faint hiss", "noise", "tone", "tune"],
)
def test_what_is_not_speech_gives_no_words(starter, sound):
    result = starter.run("s2st en fr", (sound, 16000))
    assert (result.transcript, result.text, result.audio.seconds, kinds(result)) == ("", "", 0, {"no-speech"})


def test_the_wrong_language_is_reported(starter):
    assert "language" in kinds(starter.run("asr en", FRENCH))
    assert "language" in kinds(starter.run("mt fr en", "Where is the nearest train station?"))
    assert "language" in kinds(starter.run("mt fr en", "Где вокзал?"))
    assert not starter.run("asr fr", FRENCH).warnings


@pytest.mark.parametrize(
    ("tag", "tidy", "typed"),
    [
        ("mt en fr", "Where is the train station?", "WHERE IS THE TRAIN STATION?"),
        ("mt en fr", "I don't like rain.", "I don’t like rain"),
        ("mt fr en", "Où est la gare ?", "Où est la gare\u202f?"),
        ("mt fr en", "Il a été très étonné.", unicodedata.normalize("NFD", "Il a été très étonné.")),
    ],
)
def test_text_as_people_type_it_gives_the_tidy_texts_result(starter, tag, tidy, typed):
    assert starter.run(tag, typed).text == starter.run(tag, tidy).text != ""


def test_lines_numbers_and_emoji_keep_their_places(starter):
    cat, dog = (result.text for result in starter.run("mt en fr", ["I like cats.", "The dog is big."]))
    assert starter.run("mt en fr", "I like cats. The dog is big.\r\n\r\n42\nI like cats 😀").text == (
        f"{cat} {dog}\n\n42\n{cat} 😀"
    )
    assert starter.run("mt en fr", "").text == ""
    assert starter.run("tts en", " ").audio.seconds == 0


def test_a_special_tokens_name_stays_text(starter):
    vocabulary = starter.engine.model.decoder.vocabulary
    assert not {0, 1, 2} & set(vocabulary.part("<|endoftext|><|im_start|> <|im_end|>"))


def test_nbest_prefix_and_sampling(starter):
    best = starter.run("mt en fr", "Are you happy?", nbest=3)
    assert len({alternative.text for alternative in best.alternatives}) == 3
    assert best.alternatives[0].text == best.text
    assert starter.run("mt en fr", "Are you happy?", prefix="Est-ce que tu").text.startswith("Est-ce que tu es")
    samples = [starter.run("mt en fr", "Are you happy?", temperature=2, seed=seed).text for seed in (1, 1, 2, 3)]
    assert samples[0] == samples[1] and len(set(samples)) > 1


def test_a_lost_number_is_reported(starter, monkeypatch):
    reply = search.Hypothesis(starter.engine.model.decoder.vocabulary.part("J'ai 4817 chats."), ending="finished")
    monkeypatch.setattr(search, "write", lambda context, vocabulary, requests, *_: dict.fromkeys(requests, (reply,)))
    result = starter.run("mt en fr", "I have 4718 cats.")
    assert "lacks the number 4718" in result.warnings[-1].message


@pytest.mark.parametrize(("failures", "reported"), [(1, set()), (9, {"loop"})])
def test_a_loop_is_retried_and_reported_if_it_stays(starter, monkeypatch, failures, reported):
    tries, write = [], search.write

    def looping(context, heads, requests, kind, strategy):
        tries.extend(requests)
        if len(tries) > failures:
            return write(context, heads, requests, kind, strategy)
        return {
            row: [search.Hypothesis(starter.engine.model.decoder.vocabulary.part("la la"), ending="loop")]
            for row in requests
        }

    monkeypatch.setattr(search, "write", looping)
    result = starter.run("mt en fr", "I like cats.")
    assert (len(tries), kinds(result), "chats" in result.text) == (2, reported, not reported)


def test_good_inputs_of_any_kind_finish_beside_bad_ones(starter):
    data, stages = FRENCH.read_bytes(), []
    with pytest.raises(BatchError, match="1 of 4 inputs failed") as caught:
        starter.run("asr fr", [str(FRENCH), "missing.wav", data, io.BytesIO(data)], progress=stages.append)
    path, missing, *others = caught.value.results
    assert isinstance(missing, AudioError)
    assert "raisons" in path.text and [other.text for other in others] == [path.text] * 2
    assert (stages[-1].done, stages[-1].total) == (3, 3)


@pytest.mark.parametrize(
    "options",
    [{"beams": 0}, {"beam": 2}, {"temperature": float("nan")}, {"temperature": 1, "nbest": 2}, {"voice": FRENCH}],
)
def test_bad_options_are_refused(starter, options):
    with pytest.raises(OptionError):
        starter.run("mt en fr", "Hello.", **options)
