"""The processes of a run, whether there is one, or many under DDP or DeepSpeed."""

import copy
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, DistributedType, InitProcessGroupKwargs
from accelerate.utils import gather_object
from torch import Tensor, nn
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from speechlm.errors import SpeechLMError, TrainingError
from speechlm.runtime import Runtime

Value = TypeVar("Value")

MOST_GRADIENT = 1.0
_PATIENCE = timedelta(hours=12)  # the others wait while the first process reads a corpus or fits a codebook


def disband() -> None:
    """Before the processes exit. A thread that is still letting go of an exchanged tensor would abort Python."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


class Cluster:
    def __init__(self, precision: str) -> None:
        cuda, wants_deepspeed = torch.cuda.is_available(), os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true"
        bf16 = precision == "bf16" or (precision == "auto" and Runtime().dtype == torch.bfloat16)
        world = int(os.environ.get("WORLD_SIZE", "1"))
        # With no backend named, DeepSpeed's CPU processes each believe that they are alone.
        group = InitProcessGroupKwargs(backend="nccl" if cuda else "gloo", timeout=_PATIENCE)
        self.accelerator = accelerator = Accelerator(
            cpu=not (cuda or wants_deepspeed),
            mixed_precision="bf16" if bf16 else "no",
            kwargs_handlers=[group] if world > 1 or wants_deepspeed else [],
        )
        self.rank, self.size, self.device = accelerator.process_index, accelerator.num_processes, accelerator.device
        self.deepspeed = accelerator.distributed_type == DistributedType.DEEPSPEED
        if self.size != world or self.deepspeed != wants_deepspeed:
            kind = "with" if self.deepspeed else "without"
            raise TrainingError(f"{world} processes were launched, but this one is among {self.size}, {kind} DeepSpeed")
        if accelerator.distributed_type == DistributedType.FSDP:
            raise TrainingError("FSDP is not supported; use DeepSpeed ZeRO-3, as in configs/accelerate/nodes.yaml")
        self.runtime = Runtime(str(self.device) if cuda else "cpu", "fast" if bf16 else "fp32")
        self.zero_stage = 0
        if self.deepspeed:
            plugin = accelerator.state.deepspeed_plugin
            # Else transformers shards every model as it loads it, under ZeRO-3: the encoder and the codec too, and the
            # backbone before its embeddings are resized.
            unset_hf_deepspeed_config()
            self.zero_stage, self._deepspeed_config = plugin.zero_stage, copy.deepcopy(plugin.deepspeed_config)

    @property
    def first(self) -> bool:
        return self.rank == 0

    @property
    def layout(self) -> str:
        """What a checkpoint's form depends on. Without DeepSpeed, every process holds all of it."""
        return f"ZeRO-{self.zero_stage} on {self.size} processes" if self.deepspeed else "no DeepSpeed"

    def total(self, values: Any) -> Tensor:
        return self.accelerator.reduce(torch.as_tensor(values, dtype=torch.float64, device=self.device), "sum").cpu()

    def gather(self, value: Value) -> list[Value]:
        return gather_object([value])

    def on_each(self, work: Callable[[], Value]) -> list[Value]:
        """Every process's result. If one fails they all do, so that none is left waiting."""
        try:
            outcome: Value | SpeechLMError = work()
        except SpeechLMError as error:
            outcome = error
        results = []
        for result in self.gather(outcome):
            if isinstance(result, SpeechLMError):
                raise result
            results.append(result)
        return results

    def on_first(self, work: Callable[[], Value]) -> Value:
        """The first process does the work, and all get its result."""
        results: list[Any] = self.on_each(lambda: work() if self.first else None)
        return results[0]

    def prepare(self, module: nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> tuple[Any, ...]:
        if self.deepspeed:
            # The loop decides where each step ends, and has no DataLoader for a batch size to be read from.
            config = copy.deepcopy(self._deepspeed_config)
            config.update(train_micro_batch_size_per_gpu=1, gradient_accumulation_steps=1)
            config.update(gradient_clipping=MOST_GRADIENT)
            config["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = True
            self.accelerator.state.deepspeed_plugin.deepspeed_config.update(config)
        return self.accelerator.prepare(module, *optimizers)

    def weights(self, model: Any) -> dict[str, Tensor]:
        """The whole state on the first process. All must call it, since ZeRO-3 gathers it from them."""
        state = self.accelerator.get_state_dict(model)
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in state.items()} if self.first else {}
