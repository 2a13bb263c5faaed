import numpy as np
import pytest
import tiny
import torch

from speechlm.audio import read_audio
from speechlm.renderer import soundstorm
from speechlm.renderer.renderer import Renderer

UNITS = [np.random.default_rng(0).integers(tiny.UNITS, size=count) for count in (130, 18, 44)]


@pytest.fixture(scope="module", params=tiny.CODECS)
def renderer(request, tmp_path_factory):
    return tiny.renderer(tiny.codec(request.param, tmp_path_factory.mktemp("codec")))


def test_speech_is_as_long_as_its_units_in_any_voice(renderer, tmp_path):
    tokenizer = tiny.tokenizer(tiny.encoder("whisper", tmp_path))
    voice = renderer.voice(read_audio(tiny.ENGLISH, 24000).cut(0.5, 1.5), tokenizer)
    assert (voice.units.shape, voice.codes.shape) == ((80,), renderer.default_voice.codes.shape)
    sounds = renderer.render(UNITS, [voice] * 3, [0] * 3)
    assert [sound.seconds for sound in sounds] == [len(units) / 25 for units in UNITS]


def test_codes_depend_on_neither_the_batch_nor_saving(renderer, tmp_path):
    together = renderer.codes(UNITS, [renderer.default_voice] * 3, [1, 2, 3])
    assert len(together[0].unique()) > 4
    renderer.save(tmp_path / "saved", compact=False)
    loaded = Renderer.load(tmp_path / "saved", tiny.EXACT)
    for seed, (units, codes) in enumerate(zip(UNITS, together, strict=True), 1):
        assert torch.equal(loaded.codes([units], [loaded.default_voice], [seed])[0], codes)


def test_windows_keep_each_frame_once_and_never_see_too_many(renderer):
    most = round(renderer.config.window_seconds * renderer.config.frame_rate)
    for count in range(1, 4 * most):
        frames, cuts = list(range(count)), renderer._cuts(count)
        assert [frame for seen, kept in cuts for frame in frames[seen][kept]] == frames
        assert max(len(frames[seen]) for seen, _ in cuts) <= most


def test_levels_are_filled_in_order_and_kept_codes_never_change(renderer, monkeypatch):
    passes, original = [], soundstorm.guided_logits

    def watched(network, given, codes, known, level, *rest):
        passes.append((level, codes.clone(), known.clone()))
        return original(network, given, codes, known, level, *rest)

    monkeypatch.setattr(soundstorm, "guided_logits", watched)
    [final] = renderer.codes(UNITS[2:], [renderer.default_voice], [0])
    assert [level for level, _, _ in passes] == [0] * 4 + [1] * 4 + [2] * 2 + [3]
    counts = [int(known.sum()) for _, _, known in passes]
    assert counts == sorted(set(counts))
    for level, codes, known in passes:
        assert known[..., :level].all() and not known[..., level + 1 :].any()
        assert torch.equal(codes[known], final[None][known])
