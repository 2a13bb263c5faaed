import json

import pytest
import tiny
import torch
from transformers import MimiModel

from speechlm import ModelError
from speechlm.audio import read_audio
from speechlm.model import Model
from speechlm.renderer.codec import adapt, load_network
from speechlm.runtime import Runtime

SPEECH = torch.tensor(read_audio(tiny.ENGLISH, 24000).samples[None, 24000:])


@pytest.mark.parametrize(("real", "samples"), [(False, 1000), (False, 19200), (False, 30001), (True, 40000)])
def test_mimi_equals_transformers(real, samples, tmp_path):
    folder = (Model().renderer.config.codec if real else tiny.codec("mimi", tmp_path)).folder()
    ours, theirs = adapt(load_network(folder), 4, tiny.EXACT), MimiModel.from_pretrained(folder).requires_grad_(False)
    audio = SPEECH[0, : 2 * samples].view(2, -1)
    codes = theirs.encode(audio[:, None], num_quantizers=4).audio_codes
    assert torch.equal(ours.encode(audio), codes.mT) and ours.frame_rate == theirs.config.frame_rate
    torch.testing.assert_close(ours.decode(codes.mT), theirs.decode(codes).audio_values[:, 0], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", tiny.CODECS)
def test_the_fast_path_finds_the_same_codes_and_sound(kind, tmp_path):
    folder = tiny.codec(kind, tmp_path).folder()
    exact, fast = (adapt(load_network(folder), 2, runtime) for runtime in (tiny.EXACT, Runtime("cpu")))
    codes = exact.encode(SPEECH[:, :30000])
    assert torch.equal(fast.encode(SPEECH[:, :30000]), codes)
    assert (fast.decode(codes) - exact.decode(codes)).norm() < 0.05 * exact.decode(codes).norm()


@pytest.mark.parametrize(
    ("change", "said"),
    [({"pad_mode": "reflect"}, "pad_mode reflect"), ({"num_filters": 4}, "does not fit"), ({"model_type": "t5"}, "t5")],
)
def test_another_kind_of_codec_is_refused(change, said, tmp_path):
    config = tiny.codec("mimi", tmp_path).folder() / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ModelError, match=said):
        load_network(tmp_path)
