"""Where a model runs, and in which number format."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, get_args

from speechlm.errors import OptionError

if TYPE_CHECKING:
    import torch

Precision = Literal["fast", "fp32"]


@dataclass(frozen=True)
class Runtime:
    """`fast` is the tuned path; `fp32` is plain transformers and torch. With no device named, CUDA is preferred."""

    device_name: str | None = None
    precision: Precision = "fast"

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            raise OptionError(f"precision must be fast or fp32, not {self.precision!r}")

    @cached_property
    def device(self) -> "torch.device":
        import torch

        name = self.device_name or ("cuda" if torch.cuda.is_available() else "cpu")
        kind, _, index = name.partition(":")
        if name != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
            raise OptionError(f"device must be cpu, cuda or cuda:N, not {name!r}")
        if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
            raise OptionError(f"there is no device {name}: torch sees {torch.cuda.device_count()} CUDA devices")
        return torch.device(name)

    @cached_property
    def dtype(self) -> "torch.dtype":
        """bf16 where the hardware has it. Emulated, it is slower than fp32."""
        import torch

        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if native and self.precision == "fast" else torch.float32

    @cached_property
    def packs(self) -> bool:
        """Whether layers are rearranged for oneDNN, whose kernels are for x86."""
        import torch

        x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX") and torch.backends.mkldnn.is_available()
        return x86 and self.device.type == "cpu" and self.precision == "fast"
