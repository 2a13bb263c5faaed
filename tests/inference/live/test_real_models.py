import numpy as np
import pytest
from tiny import FRENCH

import speechlm
from speechlm.audio import read_audio
from speechlm.inference.engine import Piece
from speechlm.inference.options import Options
from speechlm.tasks import parse_tag

CLIP = read_audio(FRENCH, 16_000)
MT = parse_tag("mt en fr")


def test_one_chunk_gives_what_run_gives(starter):
    sound, stream = read_audio(FRENCH, 24_000), starter.stream("s2st fr en", rate=24_000)
    [event], result = stream.push(sound.samples) + stream.finish(), starter.run("s2st fr en", sound)
    assert (event.committed, event.transcript) == (result.text, result.transcript)
    assert np.array_equal(event.audio.samples, result.audio.samples)


def test_a_file_is_translated_before_it_ends(starter):
    events = [event for event in starter.stream("s2tt fr en", FRENCH, latency="low") if event.committed]
    assert events[0].time < CLIP.seconds and "reasons" in "".join(event.committed for event in events)


def test_attention_finds_the_source_word(starter):
    piece = Piece("The government opened a hospital in Paris yesterday.", "Le", attend=True)
    [segment] = starter.engine.answer(MT, [piece], Options())
    places = dict(zip(segment.text.replace(".", "").split(), segment.attended, strict=True))
    assert [places[word] for word in ("Le", "gouvernement", "hôpital", "Paris")] == [0, 1, 4, 6]


def test_in_a_chain_attention_is_timed_by_the_transcript(starter):
    [segment] = starter.engine.answer(parse_tag("s2tt fr en"), [Piece(CLIP, attend=True)], Options())
    assert len(segment.attended) == len(segment.text.split()) and segment.attended[0] < segment.attended[-1]
    assert set(segment.attended) <= {word.end for word in segment.words}


def test_without_a_transcript_attention_is_timed_by_the_units(starter):
    [segment] = starter.engine.answer(parse_tag("s2tt fr en"), [Piece(CLIP, attend=True)], Options(direct=True))
    assert len(segment.attended) == len(segment.text.split()) and all(0 < t <= 4 for t in segment.attended)


def test_a_draft_changes_the_answer_only_with_a_bias(starter):
    pieces = [Piece("I like cats."), *(Piece("I like cats.", draft="J'adore les chiens", bias=b) for b in (0, 0.9))]
    free, drafted, biased = (starter.engine.answer(MT, [piece], Options())[0].text for piece in pieces)
    assert free == drafted != biased and biased.startswith("J'adore les chiens")


def test_a_model_with_no_speller_refuses_alignatt_for_transcripts(tiny_model):
    with pytest.raises(speechlm.OptionError, match="alignatt"):
        speechlm.load(tiny_model).stream("asr en", policy="alignatt")


def test_hurried_speech_leaves_the_rest_of_its_batch_alone(tiny_model):
    engine, tag = speechlm.load(tiny_model, precision="fp32").engine, parse_tag("tts en")
    hurried, beside = engine.answer(tag, [Piece("Ab.", partial=True), Piece("Ab.")], Options())
    [alone] = engine.answer(tag, [Piece("Ab.")], Options())
    assert np.allclose(beside.audio.samples, alone.audio.samples, atol=1e-4) and hurried.audio.seconds
