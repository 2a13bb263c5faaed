"""One suite for every backend, against the transformers model run on whole sequences."""

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from speechlm.decoder.backends import Feed, graphs
from speechlm.decoder.backends.plain import PlainBackend
from speechlm.decoder.backends.static import StaticBackend
from speechlm.decoder.context import Context
from speechlm.decoder.decoder import Decoder
from speechlm.runtime import Runtime

CASES = [
    *((backbone, name) for backbone in ("llama", "qwen2", "qwen3") for name in ("quantized", "static")),
    ("llama", "replayed"),
    pytest.param(("qwen2", "cuda"), marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
    *((backbone, "plain") for backbone in ("llama", "gpt2", "mistral", "mamba")),
]


class Case:
    def __init__(self, folder, backbone, name):
        runtime = {"quantized": Runtime("cpu"), "plain": Runtime("cpu"), "cuda": Runtime("cuda")}.get(name, tiny.EXACT)
        decoder = Decoder.load(tiny.decoder(tiny.backbone(backbone, folder / "backbone"), folder / "decoder"), runtime)
        self.backbone, self.heads, self.network = backbone, decoder.vocabulary.heads, decoder.network()
        self.network.set_attn_implementation("eager")
        self.tolerance = {"quantized": 0.2, "cuda": 0.2}.get(name, 1e-4)
        if name == "replayed":
            self.backend = StaticBackend(decoder.network(), self.heads, graphs=True)
        elif (backbone, name) == ("llama", "plain"):
            self.backend = PlainBackend(decoder.network(), self.heads)
        else:
            self.backend = decoder.backend
            assert type(self.backend).__name__.lower() == {"cuda": "static"}.get(name, name) + "backend"

    @torch.no_grad()
    def check(self, logits, tokens, kind):
        expected = self.network(torch.tensor([tokens])).logits[0, -len(logits) :, self.heads[kind]]
        np.testing.assert_allclose(logits, expected, atol=self.tolerance)

    def feed(self, tokens, outputs=1):
        return Feed(self.backend.embed(np.array(tokens)), outputs)


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if request.param[1] == "replayed":  # all of the graph path but the recording itself
            patch.setattr(graphs, "capture", lambda work, device: work)
        yield Case(tmp_path_factory.mktemp("case"), *request.param)


TOKENS = st.lists(st.integers(2, 289), min_size=1, max_size=7)
EDITS = st.dictionaries(st.integers(0, 3), st.tuples(st.integers(0, 3), TOKENS), min_size=1)
ORDER = st.lists(st.integers(0, 3), min_size=1, max_size=4)


@settings(max_examples=12)
@given(steps=st.lists(st.tuples(EDITS, ORDER, st.sampled_from(["text", "units"])), min_size=2, max_size=5))
def test_rows_may_grow_be_cut_back_reordered_copied_and_dropped(case, steps):
    context, rows = Context(case.backend, 3, 4), [[], [], []]
    for edits, order, kind in steps:
        asked = {}
        for row, (cut, added) in edits.items():
            row %= len(rows)
            rows[row] = rows[row][: max(0, len(rows[row]) - cut)] + added
            asked[row] = (rows[row], min(len(added), 3))
        for row, logits in context.logits(asked, kind).items():
            assert len(logits) == asked[row][1]
            case.check(logits, rows[row], kind)
        order = [row % len(rows) for row in order]
        context.select(order)
        rows = [rows[row] for row in order]


def test_a_new_row_joins_a_running_one(case):
    cache = case.backend.cache(1, 8)
    case.backend.step({0: case.feed([5, 6, 7])}, cache, "text")
    cache.select([None, 0])
    outputs = case.backend.step({0: case.feed([9, 10, 11, 12]), 1: case.feed([8])}, cache, "text")
    assert cache.lengths == [4, 4]
    case.check(outputs[0].logits, [9, 10, 11, 12], "text")
    case.check(outputs[1].logits, [5, 6, 7, 8], "text")


def test_a_row_is_not_affected_by_its_neighbour(case):
    def beside(neighbour):
        feeds = {0: case.feed([5, 6, 7]), 1: Feed(case.feed([8, 9, 10]).embeddings * neighbour)}
        return case.backend.step(feeds, case.backend.cache(2, 8), "units")[0].logits

    np.testing.assert_array_equal(beside(np.float32(1)), beside(np.float32(-500)))


def test_one_layers_attention(case):
    if case.backbone == "mamba":
        pytest.skip("it has no attention")
    cache, tokens = case.backend.cache(2, 16), list(range(5, 14))
    case.backend.step({0: case.feed([3]), 1: case.feed(tokens[:7])}, cache, "text")
    feeds = {0: case.feed([4]), 1: case.feed(tokens[7:], outputs=2)}
    attention = case.backend.step(feeds, cache, "text", attention_layer=1)[1].attention
    with torch.no_grad():
        expected = case.network(torch.tensor([tokens]), output_attentions=True).attentions[1][0, :, -2:]
    np.testing.assert_allclose(attention, expected, atol=case.tolerance / 3)


def test_the_captured_step_never_reads_a_value_back(tmp_path):
    """A CUDA graph forbids that, and so does the meta device."""
    backend = Case(tmp_path, "qwen3", "static").backend
    backend.network.to("meta")
    inputs = (torch.zeros(2, 1, 64, device="meta"), torch.zeros(2, dtype=torch.long, device="meta"))
    with torch.no_grad():
        hidden, _ = backend._forward(*inputs, backend.cache(2, 8).storage, 8, None)
    assert hidden.shape == (2, 1, 64)
