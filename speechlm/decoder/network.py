"""Any transformers causal LM, with its vocabulary extended by units."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from speechlm.decoder.config import DecoderConfig
from speechlm.decoder.vocabulary import Vocabulary
from speechlm.storage.hub import TEXT_FILES, Source
from speechlm.storage.pretrained import from_pretrained, load_pretrained, loading, save_pretrained

_POSITIONS = 8192  # for a backbone that states no limit


def _load_backbone(folder: Path) -> Any:
    from transformers import AutoModelForCausalLM

    return from_pretrained(AutoModelForCausalLM, folder)


def load_network(folder: Path | None, config: DecoderConfig) -> Any:
    """The decoder of a model's folder; with none, the backbone with freshly initialized rows for the units."""

    def extend(network: Any) -> None:
        network.resize_token_embeddings(config.rows, mean_resizing=False)

    return load_pretrained(folder, config.backbone, _load_backbone, extend)


def save_network(network: Any, folder: Path, config: DecoderConfig, *, compact: bool) -> None:
    save_pretrained(network, folder, config.backbone, _load_backbone, compact=compact)


def derive_vocabulary(backbone: Source, units: int, input_levels: int = 1) -> Vocabulary:
    """Choose the separator, the end and the first unit for a backbone.

    Its own end token and another special token serve if it has them; new rows do if not. Units start after the
    last embedding row, which may lie past the last token.
    """
    from transformers import AutoConfig, AutoTokenizer

    backbone = backbone.pinned()
    folder = backbone.folder(TEXT_FILES)
    with loading(folder):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        shape = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
        text = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    free = max(shape.vocab_size, len(tokenizer))
    start = [index for index in text.encode("a").ids[:1] if index == tokenizer.bos_token_id]
    end = tokenizer.eos_token_id
    if end is None:
        end, free = free, free + 1
    special = [index for index, token in text.get_added_tokens_decoder().items() if token.special]
    taken = {None, end, *start, tokenizer.pad_token_id, tokenizer.unk_token_id, getattr(shape, "pad_token_id", None)}
    separator = next((index for index in (tokenizer.bos_token_id, *sorted(special)) if index not in taken), None)
    if separator is None:
        separator, free = free, free + 1
    config = DecoderConfig(
        backbone=backbone,
        architecture=shape.model_type,
        start=tuple(start),
        separator=separator,
        end=end,
        first_unit=free,
        units=units,
        input_levels=input_levels,
        positions=getattr(shape, "max_position_embeddings", None) or _POSITIONS,
    )
    return Vocabulary(config, text)
