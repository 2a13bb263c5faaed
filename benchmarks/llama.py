"""A speechlm decoder in llama.cpp, as Q8_0. `llama-server` must be on the PATH."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx2
import torch

from speechlm.decoder.decoder import Decoder


def write_gguf(decoder: Decoder, path: Path) -> None:
    network, text = decoder.network(), decoder.vocabulary.text
    config, writer = network.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text.id_to_token(index) or f"<{index}>" for index in range(config.vocab_size)])
    writer.add_token_merges([" ".join(pair) for pair in json.loads(text.to_str())["model"]["merges"]])
    writer.add_eos_token_id(decoder.config.end)
    names, q8 = (
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers),
        gguf.GGMLQuantizationType.Q8_0,
    )
    for name, weight in network.requires_grad_(False).named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, not halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        name = names.get_name(name, try_suffixes=[".weight"])
        if weight.ndim == 1:
            writer.add_tensor(name, weight.numpy())
        else:
            writer.add_tensor(name, gguf.quantize(weight.numpy(), q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(model: Path, *options: str) -> Iterator[httpx2.Client]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = f"llama-server --host 127.0.0.1 --port {port} -t {torch.get_num_threads()} -c 2048 -np 1 -ngl 0".split()
    with (
        subprocess.Popen(
            [*line, "-m", model, *options], stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        ) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as http,
    ):
        try:
            while not _ready(http):
                if process.poll() is not None:
                    sys.exit(f"llama-server cannot load {model}")
                time.sleep(0.1)
            yield http
        finally:
            process.terminate()


def _ready(http: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return http.get("/health").is_success
    return False
