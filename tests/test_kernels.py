import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from speechlm import kernels
from speechlm.runtime import Runtime

on_x86 = pytest.mark.skipif(not Runtime("cpu").packs, reason="the packed kernels are for x86")


def error(found, expected):
    return float((found.float() - expected).norm() / expected.norm())


@on_x86
@torch.no_grad()
@given(st.integers(0, 99), st.integers(1, 40), st.booleans())
def test_a_packed_layer_equals_torchs(seed, rows, bias):
    torch.manual_seed(seed)
    layer, x = nn.Linear(48, 20, bias), torch.randn(2, rows, 48)
    torch.testing.assert_close(kernels.PackedLinear(layer, torch.float32)(x), layer(x))


@on_x86
@torch.no_grad()
@given(st.integers(0, 99), st.floats(1, 1000))
def test_a_rounded_layer_bears_a_huge_input_and_keeps_rows_apart(seed, huge):
    torch.manual_seed(seed)
    layer, x = nn.Linear(128, 40), torch.randn(6, 128)
    x[:3, seed] *= huge
    x[5] = 0
    rounded = kernels.RoundedLinear(layer)
    assert max(map(error, rounded(x), layer(x))) < 0.03
    torch.testing.assert_close(rounded(x[3:]), rounded(x)[3:])


@torch.no_grad()
@given(st.integers(1, 3), st.integers(0, 2), st.sampled_from([1, 6]))
def test_a_convolution_as_an_image_equals_torchs(stride, padding, groups):
    torch.manual_seed(0)
    conv, x = nn.Conv1d(6, 12, 5, stride, padding, groups=groups), torch.randn(2, 6, 17)
    torch.testing.assert_close(kernels.convolved(x, conv), conv(x))


@torch.no_grad()
def test_attention_in_bf16_a_few_heads_at_a_time_masks_padding(monkeypatch):
    monkeypatch.setattr(kernels, "_MOST_SCORES", 400)
    torch.manual_seed(0)
    parts, visible = torch.randn(3, 2, 5, 9, 16), torch.arange(9) < torch.tensor([[9], [4]])
    expected = F.scaled_dot_product_attention(*parts, visible[:, None, None]).transpose(1, 2).flatten(2)
    assert error(kernels.attend(*parts.bfloat16(), visible), expected) < 0.02
