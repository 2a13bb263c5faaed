import pytest
import tiny
import torch

from speechlm.audio import read_audio
from speechlm.renderer.codec import Codec, load_network
from speechlm.runtime import Runtime


@pytest.mark.parametrize("kind", tiny.CODECS)
@pytest.mark.parametrize("samples", [1000, 19200, 30001])
def test_the_fast_path_finds_the_same_codes_and_sound(kind, samples, tmp_path):
    folder = tiny.codec(kind, tmp_path).folder()
    exact, fast = Codec(load_network(folder), 2), Codec(load_network(folder), 2, Runtime("cpu"))
    audio = torch.tensor(read_audio(tiny.ENGLISH, 24000).samples[None, 24000 : 24000 + samples])
    codes = exact.encode(audio)
    assert torch.equal(fast.encode(audio), codes)
    assert (fast.decode(codes) - exact.decode(codes)).norm() < 0.05 * exact.decode(codes).norm()
