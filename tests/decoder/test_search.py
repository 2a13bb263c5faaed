import itertools
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from speechlm.decoder import search
from speechlm.decoder.context import Context
from speechlm.decoder.decoder import Decoder
from speechlm.decoder.search import Request, Strategy, loop_start, write
from speechlm.tasks import parse_tag


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    return Decoder.load(tiny.decoder(tiny.backbone("qwen2", folder / "backbone"), folder / "decoder", 2), tiny.EXACT)


def run(decoder, requests, kind="text", **strategy):
    context = Context(decoder.backend, len(requests), 32)
    return list(
        write(context, decoder.vocabulary.heads, dict(enumerate(requests)), kind, Strategy(**strategy)).values()
    )


def tokens(replies):
    return [[hypothesis.tokens for hypothesis in reply] for reply in replies]


REQUESTS = [Request(list(range(start, 40, 3)), limit, seed=start) for start, limit in ((5, 12), (30, 4), (18, 9))]


def test_greedy_equals_transformers_generate(decoder):
    request, head = replace(REQUESTS[0], least=12), decoder.vocabulary.heads["text"][2:].tolist()
    expected = decoder.network().generate(
        torch.tensor([request.before]), max_new_tokens=12, prefix_allowed_tokens_fn=lambda *_: head
    )
    assert tokens(run(decoder, [request])) == [[expected[0, -12:].tolist()]]


@pytest.mark.parametrize("strategy", [{}, {"temperature": 1.0, "top_p": 0.9}, {"beams": 3}])
@pytest.mark.parametrize("kind", ["text", "units"])
def test_a_batch_gives_what_each_gives_alone_and_only_the_right_kind(decoder, kind, strategy):
    together = tokens(run(decoder, REQUESTS, kind, **strategy))
    assert together == [tokens(run(decoder, [request], kind, **strategy))[0] for request in REQUESTS]
    written = {token for reply in together for hypothesis in reply for token in hypothesis}
    assert written and written <= set(decoder.vocabulary.heads[kind][2:])


def test_the_seed_decides_a_sample(decoder):
    first, second = tokens(run(decoder, [replace(REQUESTS[0], seed=seed) for seed in (1, 2)], temperature=1.0))
    assert first != second


def test_wide_beams_find_the_likeliest_sequences(decoder):
    before, head = [5, 6, 7], decoder.vocabulary.heads["units"][2:]
    pairs = torch.tensor(list(itertools.product(head, head)))
    with torch.no_grad():
        logits = decoder.network()(torch.cat([torch.tensor(before).expand(len(pairs), 3), pairs], 1)).logits
    scores = logits[:, 2:4, head].log_softmax(-1).gather(2, (pairs - head[0])[..., None]).sum((1, 2))
    [found] = run(decoder, [Request(before, 2, least=2)], "units", beams=32)
    assert [hypothesis.tokens for hypothesis in found[:5]] == pairs[scores.topk(5).indices].tolist()
    assert found[0].score == pytest.approx(float(scores.max()), abs=1e-4)


def test_a_prefix_is_continued(decoder):
    [[whole]] = tokens(run(decoder, REQUESTS[:1]))
    assert tokens(run(decoder, [replace(REQUESTS[0], prefix=whole[:3])])) == [[whole]]
    assert tokens(run(decoder, [replace(REQUESTS[0], prefix=[99, 98])], beams=2))[0][0][:2] == [99, 98]


class Drafter:
    def __init__(self, guess):
        self.guess, self.calls = guess, 0

    def score(self, tokens, *, complete):
        return -1e-6 * len(tokens)

    def draft(self, tokens):
        self.calls += 1
        return self.guess[len(tokens) :]


def test_drafts_save_steps_and_change_nothing(decoder):
    [[whole]] = tokens(run(decoder, REQUESTS[:1]))
    drafter = Drafter([*whole[:5], 77, *whole[6:]])
    assert tokens(run(decoder, [replace(REQUESTS[0], guide=drafter)])) == [[whole]]
    assert drafter.calls == 2


@pytest.mark.parametrize("temperature", [0.0, 0.4, 1.0])
def test_guessing_units_ahead_changes_nothing(decoder, monkeypatch, temperature):
    requests = [replace(request, limit=30, least=30) for request in REQUESTS[:2]]
    guessed = tokens(run(decoder, requests, "units", temperature=temperature))
    monkeypatch.setattr(search, "_UNITS_AHEAD", 0)
    assert guessed == tokens(run(decoder, requests, "units", temperature=temperature))


def test_samples_are_as_frequent_as_they_are_likely(decoder):
    before, head = [5, 6, 7], decoder.vocabulary.heads["units"][2:]
    with torch.no_grad():
        likeliest = (decoder.network()(torch.tensor([before])).logits[0, -1, head] / 0.7).topk(4)
    requests = [Request(before, 1, least=1, seed=seed) for seed in range(2000)]
    drawn = np.ravel(tokens(run(decoder, requests, "units", temperature=0.7, top_k=4)))
    shares = [np.mean(drawn == head[place]) for place in likeliest.indices]
    np.testing.assert_allclose(shares, likeliest.values.softmax(0), atol=0.03)


def test_a_guide_can_insist_on_tokens_that_the_decoder_finds_unlikely(decoder):
    class Insistent(Drafter):
        def score(self, tokens, *, complete):
            fits = tokens == (self.guess if complete else self.guess[: len(tokens)])
            return -1e-6 * len(tokens) - 1000 * (not fits)

    wanted = [70, 71, 72, 73, 74]
    assert tokens(run(decoder, [replace(REQUESTS[0], guide=Insistent(wanted))])) == [[wanted]]


def test_loops_are_told_from_ordinary_repeats():
    assert loop_start([9, 8, *[1, 2, 3] * 5, 1], "text") == 5
    assert loop_start([9, 8, *[1, 2, 3] * 3], "text") is None
    assert loop_start([4] * 30, "units") is None


def test_the_vocabulary_starts_after_the_last_row_and_keeps_text_as_text(decoder):
    config, vocabulary = decoder.config, decoder.vocabulary
    assert (config.start, config.end, config.separator, config.first_unit) == ((), 0, 272, 273)
    prompt = vocabulary.prompt(parse_tag("mt en fr"), "<end> [ASR English]")
    assert config.end not in prompt
    assert vocabulary.to_text(prompt[:-1]) == "[MT English French] <end> [ASR English]"


def test_rvq_levels_are_summed_into_one_position(decoder):
    prompt = decoder.vocabulary.prompt(parse_tag("asr en"), np.array([[3, 4], [5, 6]]))
    assert prompt[-3:-1] == [(276, 309), (278, 311)]
    network = decoder.network()
    with torch.no_grad():
        embeddings = torch.stack([network.get_input_embeddings().weight[np.ravel(token)].sum(0) for token in prompt])
        expected = network(inputs_embeds=embeddings[None]).logits[0, -1:, decoder.vocabulary.heads["text"]]
    logits = Context(decoder.backend, 1, 8).logits({0: (prompt, 1)}, "text")[0]
    np.testing.assert_allclose(logits, expected, atol=1e-4)
