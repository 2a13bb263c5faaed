import io
import json

import pytest
import sentencepiece
import torch
import transformers as T
from tiny import EXACT

from speechlm import ModelError
from speechlm.inference.cascade.seq2seq import Seq2Seq
from speechlm.inference.cascade.translation import rescored, translated
from speechlm.inference.engine import Piece
from speechlm.inference.options import Options
from speechlm.inference.results import Alternative, Segment, Word
from speechlm.storage.hub import Source
from speechlm.tasks import parse_tag

TAG = parse_tag("MT en fr")
TEXTS = ["The cat sat on the mat.", "A dog."]
SIZES = {
    **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in (("layers", 1), ("ffn_dim", 16))},
    **{"encoder_attention_heads": 2, "decoder_attention_heads": 2, "d_model": 16, "init_std": 0.5},
}


def vocabulary(folder, extra=()):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=model, model_type="char", vocab_size=18, minloglevel=2
    )
    (folder / "pieces").write_bytes(model.getvalue())
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *sorted(set("".join(TEXTS)) - {" "}), *extra]
    ids = {piece: index for index, piece in enumerate(pieces)}
    (folder / "ids").write_text(json.dumps(ids))
    return str(folder / "pieces"), str(folder / "ids"), ids


def marian(folder, source="en", target="fr", marks=()):
    pieces, ids, _ = vocabulary(folder, marks)
    tokenizer = T.MarianTokenizer(pieces, pieces, ids, source_lang=source, target_lang=target)
    config = T.MarianConfig(
        vocab_size=len(tokenizer), pad_token_id=1, decoder_start_token_id=1, eos_token_id=2, **SIZES
    )
    return tokenizer, config, "".join(f"{mark} " for mark in marks[:1]), {}


def marian_family(folder):
    return marian(folder, "mul", "roa", [">>fra<<", ">>spa<<"])


def m2m100(folder):
    pieces, ids, _ = vocabulary(folder)
    tokenizer = T.M2M100Tokenizer(ids, pieces, src_lang="en")
    return tokenizer, T.M2M100Config(vocab_size=140, **SIZES), "", {"forced_bos_token_id": tokenizer.get_lang_id("fr")}


def nllb(folder):
    tokenizer = T.NllbTokenizer(vocabulary(folder)[2], [], src_lang="eng_Latn")
    first = {"forced_bos_token_id": tokenizer.convert_tokens_to_ids("fra_Latn")}
    return tokenizer, T.M2M100Config(vocab_size=len(tokenizer), **SIZES), "", first


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize("family", [marian, marian_family, m2m100, nllb])
def test_each_family_is_prompted_as_its_own_documentation_says(family, tmp_path):
    torch.manual_seed(0)
    tokenizer, config, before, forced = family(tmp_path)
    network = T.AutoModelForSeq2SeqLM.from_config(config).eval()
    inputs = tokenizer([before + text for text in TEXTS], padding=True, return_tensors="pt")
    tokens = network.generate(**inputs, **forced, max_new_tokens=30, forced_eos_token_id=None)
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path / "model")
    translator, seen = Seq2Seq(Source(name=str(tmp_path / "model")), EXACT), {}
    translator._network.get_encoder().register_forward_pre_hook(
        lambda _, __, given: seen.update(given), with_kwargs=True
    )
    translator.answer(parse_tag("MT de es") if forced else TAG, [Piece("A cat.")], Options())
    segments = translator.answer(TAG, list(map(Piece, TEXTS)), Options())
    assert seen["input_ids"].equal(inputs.input_ids)
    for segment, expected in zip(segments, tokenizer.batch_decode(tokens, skip_special_tokens=True), strict=True):
        assert segment.text.replace(" ", "").startswith(expected.replace(" ", "").removeprefix("__fr__"))
    assert bool(translator.prompt(parse_tag("MT fr en"))) == bool(forced)
    assert bool(translator.prompt(parse_tag("MT Arabic Spanish"))) == (family is not marian)


def test_a_model_that_names_no_languages_is_refused(tmp_path):
    for part in (T.T5Config(), T.ByT5Tokenizer()):
        part.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="does not say which languages"):
        Seq2Seq(Source(name=str(tmp_path)), EXACT)


class Dictionary:
    def __init__(self, entries):
        self.entries, self.asked = entries, []

    def answer(self, tag, pieces, options):
        self.asked += [(piece.source, piece.prefix) for piece in pieces]
        found = [[Alternative(*entry) for entry in self.entries[piece.source]] for piece in pieces]
        return [Segment(c[0].text, alternatives=tuple(c), attended=(1.0,) * len(c[0].text.split())) for c in found]


def test_a_transcript_is_translated_by_sentence_and_timed_by_its_words():
    translator = Dictionary({"I came.": [("Venu.", 0)], "I saw.": [("J'ai vu.", 0)]})
    words = tuple(Word(word, place, place + 1) for place, word in enumerate(["I", "came.", "I", "saw.", "42"]))
    heard = Segment("I came. I saw. 42", words=words)
    [segment] = translated(translator, TAG, [heard], [Piece("", attend=True)], Options(batch_size=1))
    assert (segment.text, segment.attended) == ("Venu. J'ai vu. 42", (2, 4, 4, 5))


def test_a_prefix_goes_with_every_sentence_that_it_may_reach():
    translator = Dictionary({"I came. I saw.": [("Venu. J'ai vu.", 0)]})
    translated(translator, TAG, [Segment("I came. I saw.")], [Piece("", "Venu. J'ai")], Options())
    assert translator.asked == [("I came. I saw.", "Venu. J'ai")]


@pytest.mark.parametrize(("weight", "text"), [(0, "Je crie."), (1, "Glace.")])
def test_joint_scores_can_choose_the_second_reading(weight, text):
    translator = Dictionary({"I scream.": [("Je crie.", -3)], "Ice cream.": [("Glace.", -1)]})
    heard = Segment(
        "I scream.", "I scream.", alternatives=(Alternative("I scream.", -1), Alternative("Ice cream.", -2))
    )
    silent = Segment()
    segments = rescored(translator, TAG, [heard, silent], [Piece("")] * 2, Options(), weight)
    assert [(segment.text, segment.alternatives) for segment in segments] == [(text, ()), ("", ())]
