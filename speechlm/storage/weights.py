"""Weights on disk: whole, as 8-bit values, or as a 4-bit difference from other weights."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from speechlm.errors import ModelError, cause

State = dict[str, Tensor]
Module = TypeVar("Module", bound=nn.Module)

_GROUP = 64  # 8-bit values share a scale with this many neighbours
_WORTH_QUANTIZING = 1 << 16


def read_state(path: Path) -> State:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"cannot read {path}: {cause(error)}") from error


def write_state(state: Mapping[str, Tensor], path: Path) -> None:
    path.touch()  # safetensors would make the file private, whatever the umask
    mode = path.stat().st_mode
    save_file({name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}, path)
    path.chmod(mode)


class _Uninitialized(torch.overrides.TorchFunctionMode):
    """Even on the meta device, the first normal draw imports torch's compiler, which takes a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.normal_, Tensor.normal_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def load_module(build: Callable[[], Module], path: Path) -> Module:
    return filled(build, read_state(path), path)


def filled(build: Callable[[], Module], state: State, path: Path) -> Module:
    """Build without initializing, which would take time and draw on torch's random state, and fill from `state`."""
    with torch.device("meta"), _Uninitialized():
        module = build()
    try:
        module.load_state_dict(_widen(state), assign=True)
    except RuntimeError as error:
        raise ModelError(f"{path} does not fit its config: {str(error).splitlines()[-1].strip()}") from error
    return module.eval()


def as_half(state: Mapping[str, Tensor]) -> State:
    return {name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in state.items()}


def as_int8(state: Mapping[str, Tensor]) -> State:
    """Large matrices as 8-bit values with `NAME.scale` beside them, and the rest in half precision."""
    stored = as_half(state)
    for name, tensor in state.items():
        if tensor.dim() == 2 and tensor.shape[1] % _GROUP == 0 and tensor.numel() > _WORTH_QUANTIZING:
            groups = tensor.float().unflatten(1, (-1, _GROUP))
            scale = (groups.abs().amax(-1, keepdim=True) / 127).half().clamp(min=1e-7)
            stored[name] = (groups / scale).round().clamp(-127, 127).to(torch.int8)
            stored[f"{name}.scale"] = scale
    return stored


def _widen(stored: State) -> State:
    for name in [name for name, tensor in stored.items() if tensor.dtype == torch.int8]:
        stored[name] = (stored[name] * stored.pop(f"{name}.scale").float()).flatten(1)
    return {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in stored.items()}


def difference(module: nn.Module, base: nn.Module) -> State:
    """What turns `base` into `module`. A matrix may have more rows than its base: those are kept as `NAME.added`."""
    stored: State = {}
    originals = dict(base.named_parameters())
    for name, parameter in module.named_parameters():
        weight, original = parameter.detach().float().cpu(), originals[name].detach()
        if torch.equal(weight, original):
            continue
        if weight.dim() != 2 or weight.shape[1] % 2:
            stored[name] = weight
            continue
        if len(weight) > len(original):
            stored[f"{name}.added"] = weight[len(original) :].half()
        change = weight[: len(original)] - original
        stored[f"{name}.shift"] = shift = change.mean(0)
        stored[f"{name}.steps"], stored[f"{name}.scale"] = _four_bits(change - shift)
    return stored


def _four_bits(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Steps from -8 to 7, two to a byte, and each row's step size. Clipping a few outliers makes the rest finer."""
    largest = matrix.abs().amax(1, keepdim=True)
    scales = torch.stack([(largest / divisor).half().clamp(min=1e-7) for divisor in (7, 8, 9, 10, 12, 15)])
    errors = torch.stack([((matrix / s).round().clamp(-8, 7) * s - matrix).square().sum(1) for s in scales])
    scale = scales[errors.argmin(0), torch.arange(len(matrix))]
    steps = ((matrix / scale).round().clamp(-8, 7) + 8).to(torch.uint8)
    return steps[:, 0::2] | steps[:, 1::2] << 4, scale


def apply_difference(module: nn.Module, stored: State) -> None:
    """The reverse of `difference`, on a base whose matrices have already been given their added rows."""
    for name, parameter in module.named_parameters():
        weight = parameter.data
        if name in stored:
            weight.copy_(stored.pop(name))
        if (packed := stored.pop(f"{name}.steps", None)) is not None:
            steps = torch.stack([packed & 15, packed >> 4], -1).flatten(1).float() - 8
            weight[: len(steps)] += steps * stored.pop(f"{name}.scale") + stored.pop(f"{name}.shift", 0)
        if (added := stored.pop(f"{name}.added", None)) is not None:
            weight[-len(added) :] = added
    if stored:
        raise ModelError(f"the stored weight {next(iter(stored))} has no place in {type(module).__name__}")
