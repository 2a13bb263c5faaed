import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F

from speechlm.data.examples import Example
from speechlm.decoder.network import derive_vocabulary, load_network
from speechlm.renderer import autoregressive
from speechlm.renderer.network import Conditions, RendererNetwork, code_logits, unit_books
from speechlm.training.config import DecoderStage
from speechlm.training.learners.decoder import DecoderLearner


def example(config, seed, length, teacher=None):
    random = np.random.default_rng(seed)
    heard = config.first_unit + random.integers(tiny.UNITS, size=(length, 2)) + [0, tiny.UNITS]
    prompt = [5, *map(tuple, heard.tolist()), config.separator]
    text = ([*random.integers(2, 250, 3).tolist(), config.separator], False)
    units = ([*(config.first_unit + random.integers(tiny.UNITS, size=length)).tolist(), config.end], True)
    return (
        Example("S2TT", prompt, teacher.parts, teacher) if teacher else Example("ASR S2TT S2ST", prompt, [text, units])
    )


def log_probs(network, config, item):
    """For each target: the log-probabilities of its kind of token, and its place among them."""
    tokens = [*item.prompt, *(token for part, _ in item.parts for token in part)]
    table = network.get_input_embeddings().weight
    logits = network(inputs_embeds=torch.stack([table[np.ravel(token)].sum(0) for token in tokens])[None]).logits[0]
    heads = {False: list(range(config.first_unit))}
    heads[True] = [config.separator, config.end, *range(config.first_unit, config.first_unit + config.units)]
    targets = [(token, kind) for part, kind in item.parts for token in part]
    rows = logits[len(item.prompt) - 1 : -1]
    return [(row[heads[k]].log_softmax(0), heads[k].index(t), k) for row, (t, k) in zip(rows, targets, strict=True)]


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "gpt2"])
def test_a_packed_row_has_the_loss_and_gradients_of_its_examples_alone(kind, recompute, tmp_path):
    config = derive_vocabulary(tiny.backbone(kind, tmp_path), tiny.UNITS, 2).config
    alone, packed = load_network(None, config), load_network(None, config)
    packed.load_state_dict(alone.state_dict())
    items = [example(config, seed, length) for seed, length in enumerate((40, 2, 9, 33))]
    stage = DecoderStage(training={"steps": 1, "gradient_checkpointing": recompute})
    learner = DecoderLearner(packed, config, stage).train(kind != "gpt2")  # which has dropout
    output = learner(learner.collate(items))
    scored = [entry for item in items for entry in log_probs(alone, config, item)]
    expected = -sum(row[place] * (0.4 if is_unit else 1) for row, place, is_unit in scored)
    torch.testing.assert_close(output["objective"], expected)
    assert output["counts"].sum() == len(scored)
    assert sum(map(learner.targets, items)) == pytest.approx(sum(0.4 if is_unit else 1 for *_, is_unit in scored))
    output["objective"].backward()
    expected.backward()
    for ours, theirs in zip(packed.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=2e-4, rtol=1e-3)


def test_agreement_is_the_divergence_from_the_prediction_made_from_text(tmp_path):
    config = derive_vocabulary(tiny.backbone("llama", tmp_path), tiny.UNITS, 2).config
    network = load_network(None, config)
    teacher = Example("MT", [7, 8, 9, config.separator], [([20, 21, config.end], False)])
    student = example(config, 0, 5, teacher)
    speech, text = (torch.stack([row for row, *_ in log_probs(network, config, item)]) for item in (student, teacher))
    gap = F.kl_div(speech, text, reduction="sum", log_target=True)
    learner = DecoderLearner(network, config, DecoderStage(examples={"agreement": 2}))
    output = learner(learner.collate([student]))
    torch.testing.assert_close(output["sums"][-1], gap)
    torch.testing.assert_close(output["objective"], output["sums"][:-1].sum() + 2 * gap)


@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_the_map_of_centroids_learns_and_folds_into_the_embeddings(kind, tmp_path):
    config = derive_vocabulary(tiny.backbone(kind, tmp_path), tiny.UNITS, 2).config
    learner = DecoderLearner(load_network(None, config), config, DecoderStage(), torch.randn(2, tiny.UNITS, 8))
    batch = learner.collate([example(config, 0, 9)])
    (before := learner(batch)["objective"]).backward()
    learner.unit_map.weight.data -= 1e-3 * learner.unit_map.weight.grad
    mapped = learner(batch)["objective"]
    assert mapped < before
    learner.fold_map()
    torch.testing.assert_close(learner(batch)["objective"], mapped)


def test_a_compiled_decoder_has_the_same_loss(tmp_path):
    config = derive_vocabulary(tiny.backbone("llama", tmp_path), tiny.UNITS, 2).config
    losses = []
    for compiled in (False, True):
        torch.manual_seed(0)
        learner = DecoderLearner(
            load_network(None, config), config, DecoderStage(training={"steps": 1, "compile": compiled})
        )
        losses.append(learner(learner.collate([example(config, 0, 5), example(config, 1, 8)]))["objective"])
    torch.testing.assert_close(*losses)


def test_autoregressive_decoding_follows_the_network_that_was_trained(tmp_path):
    renderer = tiny.renderer(tiny.codec("mimi", tmp_path))
    config = renderer.config.model_copy(update={"method": "autoregressive", "temperature": 1e-5})
    network, books = RendererNetwork(config).eval(), renderer.codec.codebooks
    mask = torch.arange(9) < torch.tensor([[9], [5]])
    given = Conditions(
        torch.randint(32, (2, 9, 2)), mask, torch.randint(32, (2, 6, 2)), torch.randint(16, (2, 6, 4)), mask[:, 0]
    )
    codes = autoregressive.generate(network, config, given, books, torch.full((2, 9, 4), 0.5))
    assert len(codes.unique()) > 4
    for level in range(4):
        known = (torch.arange(4) < level).expand(2, 9, 4)
        logits = code_logits(*network(given, codes, known, torch.tensor([level] * 2), books), unit_books(books)[level])
        assert torch.equal(logits.argmax(-1)[mask], codes[..., level][mask])
