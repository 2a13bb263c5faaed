"""Small random instances of each supported architecture, saved as a hub model would be."""

from pathlib import Path

import numpy as np
import torch
import transformers as T
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from speechlm.audio import read_audio
from speechlm.data.manifest import Row, write_manifest
from speechlm.decoder.decoder import save_decoder
from speechlm.decoder.network import derive_vocabulary, load_network
from speechlm.model import CONFIG, PROFILES, ModelConfig
from speechlm.renderer import codec as codecs
from speechlm.renderer.config import RendererConfig
from speechlm.renderer.network import RendererNetwork
from speechlm.renderer.renderer import Renderer, Voice
from speechlm.runtime import Runtime
from speechlm.storage.hub import Source
from speechlm.text.profiles import Profiles
from speechlm.tokenizers.config import ProjectionConfig, TokenizerConfig
from speechlm.tokenizers.tokenizer import Quantizer, SpeechTokenizer

EXAMPLES = Path(__file__).parents[1] / "examples"
ENGLISH, FRENCH = EXAMPLES / "english.opus", EXAMPLES / "french.mp3"
EXACT = Runtime("cpu", "fp32")
UNITS = 32

_LLAMA = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.1,
}
BACKBONES = {
    "llama": lambda: T.LlamaConfig(vocab_size=258, tie_word_embeddings=True, **_LLAMA),
    # Untied, with biases, no start token, and more embedding rows than tokens.
    "qwen2": lambda: T.Qwen2Config(vocab_size=272, tie_word_embeddings=False, **_LLAMA),
    "qwen3": lambda: T.Qwen3Config(vocab_size=272, head_dim=32, **_LLAMA),
    "mistral": lambda: T.MistralConfig(vocab_size=258, sliding_window=6, **_LLAMA),
    "gpt2": lambda: T.GPT2Config(vocab_size=258, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0),
    "mamba": lambda: T.MambaConfig(vocab_size=258, hidden_size=32, num_hidden_layers=2, state_size=4),
}
_SPEECH = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 48}
_WAVE = {**_SPEECH, "conv_dim": (16,) * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
_WHISPER = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
ENCODERS = {
    "whisper": lambda: T.WhisperConfig(d_model=32, encoder_layers=3, decoder_layers=1, init_std=0.2, **_WHISPER),
    "wav2vec2": lambda: T.Wav2Vec2Config(**_WAVE),
    "hubert": lambda: T.HubertConfig(**_WAVE),
    "wavlm": lambda: T.WavLMConfig(**_WAVE),
    "wav2vec2-bert": lambda: T.Wav2Vec2BertConfig(**_SPEECH),
}
CODECS = {
    "mimi": lambda: T.MimiConfig(
        **_SPEECH,
        num_key_value_heads=2,
        num_filters=2,
        codebook_size=16,
        codebook_dim=8,
        vector_quantization_hidden_dimension=8,
        num_quantizers=4,
        upsample_groups=32,
        sliding_window=9,
        layer_scale_initial_scale=0.5,
    ),
    "encodec": lambda: T.EncodecConfig(hidden_size=8, num_filters=2, codebook_size=16, target_bandwidths=[1.5]),
}


def backbone(kind, folder):
    torch.manual_seed(0)
    network = T.AutoModelForCausalLM.from_config(BACKBONES[kind]())
    for name, parameter in network.named_parameters():
        if "norm" in name or name.endswith("proj.bias"):  # at their initial values, forgetting them would not show
            parameter.data += 0.1 * torch.randn_like(parameter)
    network.save_pretrained(folder)
    letters = ["<end>", "<start>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    text = Tokenizer(models.BPE({letter: index for index, letter in enumerate(letters)}, []))
    text.pre_tokenizer, text.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    start = {"bos_token": "<start>"} if kind == "llama" else {}
    T.PreTrainedTokenizerFast(tokenizer_object=text, eos_token="<end>", **start).save_pretrained(folder)
    return Source(name=str(folder))


def encoder(kind, folder):
    torch.manual_seed(0)
    T.AutoModel.from_config(ENCODERS[kind]()).save_pretrained(folder)
    return Source(name=str(folder))


def codec(kind, folder):
    torch.manual_seed(0)
    network = T.AutoModel.from_config(CODECS[kind]())
    for name, buffer in network.named_buffers():
        if name.endswith(("codebook.embed", "codebook.embed_sum")):  # untrained, they are zeros
            buffer.normal_(std=0.05)
    network.save_pretrained(folder)
    return Source(name=str(folder))


def tokenizer(source, *, layers=(2, 3), levels=1, projected=True):
    torch.manual_seed(0)
    projection = ProjectionConfig(width=16, bottleneck=8, alphabet=" abc", languages=()) if projected else None
    config = TokenizerConfig(
        encoder=source, layers=layers, feature_width=32 * len(layers), projection=projection, levels=levels, size=UNITS
    )
    quantizer = Quantizer(config)
    quantizer.codebook.centroids.normal_()
    return SpeechTokenizer(config, quantizer.eval(), EXACT)


def renderer(source):
    torch.manual_seed(0)
    rate = codecs.adapt(codecs.load_network(source.folder()), 4, EXACT).frame_rate
    shape = {"levels": 4, "codes": 16, "code_width": 8, "unit_width": 8, "width": 32, "heads": 2, "hidden": 48}
    decoding = {"passes": (4, 4, 2), "window_seconds": 2.4}
    config = RendererConfig(codec=source, units=UNITS, frame_rate=rate, blocks=2, **shape, **decoding)
    random = np.random.default_rng(0)
    voice = Voice(random.integers(UNITS, size=80), random.integers(16, size=(round(3.2 * rate), 4)))
    return Renderer(config, RendererNetwork(config).eval(), voice, EXACT)


def decoder(source, folder, input_levels=1):
    vocabulary = derive_vocabulary(source, UNITS, input_levels)
    save_decoder(load_network(None, vocabulary.config), vocabulary, folder, compact=False)
    return folder


def corpus(folder, count=12):
    """English and French rows with every field, cut from the two example recordings."""
    folder.mkdir(exist_ok=True)
    french, rows = read_audio(FRENCH, 16000), []
    for number in range(count):
        french.cut(0.9 + 0.1 * number, 1.7 + 0.15 * number).save(target := folder / f"{number}.wav")
        words = " ".join(["ab", "ba cab", "a cab a"][(number + i) % 3] for i in range(2))
        texts = {"text": f"{words} {'abc'[number % 3] * (1 + number // 3)}", "target_text": f"le {words} {number}"}
        span = {"audio": ENGLISH, "start": 0.7 * number, "end": 0.7 * number + 0.7 + 0.8 * (number % 2)}
        rows.append(Row("en", speaker=str(number % 3), target_language="fr", target_audio=target, **texts, **span))
    write_manifest(rows, folder / "train.jsonl")
    return folder / "train.jsonl"


def training_config(folder):
    """A config for every stage, on tiny parts."""
    corpus(folder / "data")
    for make, kind, name in (
        (encoder, "whisper", "encoder"),
        (backbone, "qwen2", "backbone"),
        (codec, "mimi", "codec"),
    ):
        make(kind, folder / name)
    brief = "{steps: 4, batch: 4, validations: 1, validation_examples: 2}"
    (folder / "config.yaml").write_text(f"""
output: run
precision: fp32
data: {{train: data/train.jsonl, held_out: 0.2}}
tokenizer:
  encoder: encoder
  size: 16
  levels: 2
  projection: {{width: 16, bottleneck: 8, training: {brief}}}
  probe: {brief}
decoder:
  backbone: backbone
  training: {{steps: 20, batch: 7, learning_rate: 3e-3, row_tokens: 200, validations: 2, validation_examples: 2}}
renderer: {{codec: codec, levels: 3, width: 16, heads: 2, blocks: 1, training: {brief}}}
evaluate: null
""")
    return folder / "config.yaml"


def model(folder, tags):
    """A whole model folder. What it was built from is left in `folder.parent`."""
    folder.mkdir()
    speech = tokenizer(encoder("whisper", folder.parent / "encoder"), levels=2)
    speech.save(folder / "tokenizer", compact=False)
    decoder(backbone("qwen2", folder.parent / "backbone"), folder / "decoder", input_levels=2)
    renderer(codec("encodec", folder.parent / "codec")).save(folder / "renderer", compact=False)
    fingerprints = dict.fromkeys(("tokenizer", "decoder", "renderer"), speech.fingerprint())
    ModelConfig(tags=tags, fingerprints=fingerprints).write(folder / CONFIG)
    Profiles().write(folder / PROFILES)
    return folder
