"""What a run reports: to the progress bar, the `speechlm` logger, `log.jsonl` and TensorBoard."""

import json
import logging
import time
from collections.abc import Mapping
from pathlib import Path

import torch

from speechlm.audio import Audio
from speechlm.progress import report

log = logging.getLogger("speechlm")
log.addHandler(logging.NullHandler())

# Dense bf16 operations a second, from the makers' data sheets.
_PEAKS = {"H200": 989e12, "H100 PCIe": 756e12, "H100": 989e12, "A100": 312e12, "L40S": 362e12, "A10G": 70e12}
_LINE_SECONDS = 30


def peak_operations(device: torch.device, dtype: torch.dtype) -> float:
    """A known GPU's rated speed; for anything else, what it reaches on one large matrix product."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    if dtype == torch.bfloat16 and (rated := next((peak for key, peak in _PEAKS.items() if key in name), None)):
        return rated
    size = 4096 if name else 1024
    matrix, times = torch.ones(size, size, device=device, dtype=dtype), []
    for _ in range(4):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


class Journal:
    def __init__(self, folder: Path, name: str, step: int) -> None:
        """Entries after `step` are from work that was lost, and are dropped."""
        from torch.utils.tensorboard import SummaryWriter

        self._name, self._path, self._last_line = name, folder / "log.jsonl", time.monotonic()
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1 if step else 0)
        lines = self._path.read_text().splitlines(keepends=True) if step and self._path.exists() else []
        self._path.write_text("".join(x for x in lines if x.endswith("\n") and json.loads(x)["step"] <= step))

    def trained(self, step: int, done: float, losses: Mapping[str, float], figures: Mapping[str, float]) -> None:
        self._record(step, "train", {**losses, **figures})
        speed = f"{figures['tokens_per_second']:,.0f} tokens/s, MFU {figures['mfu']:.0%}"
        report(f"{self._name}: loss {losses['all']:.3f}, {speed}", done, 1)
        if time.monotonic() - self._last_line > _LINE_SECONDS:
            self._line(f"step {step} ({done:.0%}), {speed}, loss", losses)

    def validated(self, step: int, losses: Mapping[str, float]) -> None:
        self._record(step, "held_out", losses)
        self._line(f"step {step}, held-out loss", losses)

    def heard(self, step: int, name: str, audio: Audio) -> None:
        self._board.add_audio(name, audio.at_speech_level().samples, step, audio.rate)

    def close(self) -> None:
        self._board.close()

    def _line(self, lead: str, losses: Mapping[str, float]) -> None:
        self._last_line = time.monotonic()
        log.info("%s: %s: %s", self._name, lead, ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items()))

    def _record(self, step: int, split: str, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._board.add_scalar(f"{split}/{name}", value, step)
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, split: values}) + "\n")
