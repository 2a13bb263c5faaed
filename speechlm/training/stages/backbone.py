"""The network that the decoder's training starts from."""

from pathlib import Path
from typing import Any

import torch

from speechlm.decoder.network import derive_vocabulary, load_network
from speechlm.decoder.vocabulary import Vocabulary
from speechlm.errors import OptionError
from speechlm.storage.hub import TEXT_FILES, Source
from speechlm.storage.pretrained import loading, quietly
from speechlm.training.config import DecoderStage, Lora
from speechlm.training.project import DEFAULT_BACKBONE, Project


def starting_point(project: Project, units: int) -> tuple[Any, Vocabulary, bool]:
    """The network, its vocabulary, and whether the rows of its units are still to be initialized."""
    stage = project.config.decoder
    if project.base and project.continues_decoder:
        decoder = project.base.decoder
        network, known = decoder.network(), decoder.config
        levels = (
            stage.input_levels
            if "input_levels" in stage.model_fields_set or project.tokenizer_stage
            else known.input_levels
        )
        if not project.tokenizer_stage:
            if levels != known.input_levels:
                raise OptionError(f"decoder.input_levels must stay {known.input_levels}, as in start_from")
            return network, decoder.vocabulary, False
        config = known.model_copy(update={"units": units, "input_levels": levels})
        vocabulary = Vocabulary(config, decoder.vocabulary.text)
    else:
        source = Source(name=stage.backbone or DEFAULT_BACKBONE)
        vocabulary = derive_vocabulary(source, units, stage.input_levels)
        if stage.scratch:
            network = _from_scratch(source.folder(TEXT_FILES), stage)
            positions = getattr(network.config, "max_position_embeddings", vocabulary.config.positions)
            config = vocabulary.config.model_copy(update={"backbone": None, "positions": positions})
            vocabulary = Vocabulary(config, vocabulary.text)
        else:
            network = load_network(None, vocabulary.config)
    with quietly():
        network.resize_token_embeddings(vocabulary.config.rows, mean_resizing=False)
    return network, vocabulary, True


def _from_scratch(folder: Path, stage: DecoderStage) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    with loading(folder):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if unknown := [key for key in stage.shape if not hasattr(config, key)]:
            raise OptionError(f"decoder.shape: a {config.model_type} config has no {unknown[0]}")
        # What is derived from the old shape is left out, to be derived again.
        kept = {key: value for key, value in config.to_dict().items() if key not in ("head_dim", "layer_types")}
        config = type(config).from_dict({**kept, **stage.shape}) if stage.shape else config
        return AutoModelForCausalLM.from_config(config, dtype=torch.float32, trust_remote_code=False)


@torch.no_grad()
def initialize_units(network: Any, first: int, centroids: torch.Tensor | None) -> None:
    """Give the new rows the text rows' mean and spread. From centroids, units that sound alike start alike."""
    for table in dict.fromkeys([network.get_input_embeddings().weight, network.get_output_embeddings().weight]):
        text, rows = table[:first], torch.randn_like(table[first:])
        if centroids is not None:
            points = centroids.flatten(0, 1)[: len(rows)].cpu()
            mapped = (points - points.mean(0)) @ torch.randn(points.shape[1], table.shape[1])
            rows = 0.9 * mapped / mapped.std() + 0.45 * rows
        table[first:] = text.mean(0) + rows * (text - text.mean(0)).std()


def add_lora(network: Any, lora: Lora) -> Any:
    """Adapt `network` in place, and give the wrapper that can merge the adapters again.

    The embedding matrices train whole, since the units' rows are new.
    """
    from peft import LoraConfig, get_peft_model

    with quietly():
        wrapper = get_peft_model(network, LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear"))
    network.get_input_embeddings().requires_grad_(True)
    network.get_output_embeddings().requires_grad_(True)
    return wrapper
