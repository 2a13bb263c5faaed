"""How good a tokenizer's units are: codebook use, bit rate, and the error of a probe that spells from them."""

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from speechlm.tokenizers.config import TokenizerConfig
from speechlm.tokenizers.ctc import Spelling
from speechlm.tokenizers.tokenizer import Quantizer
from speechlm.training.journal import log
from speechlm.training.stages.features import Clip

_MOST_CLIPS = 2000


def error_rates(clips: Sequence[Clip], alphabet: str, spell: Callable[[Clip], Tensor]) -> dict[str, float]:
    """Character error rates in percent, for `all` and for each language."""
    errors, letters = Counter[str](), Counter[str]()
    for clip in clips:
        text = Spelling(spell(clip)[0].cpu().numpy(), alphabet).text
        errors.update(dict.fromkeys(("all", clip.language), Levenshtein.distance(text, clip.text)))
        letters.update(dict.fromkeys(("all", clip.language), len(clip.text)))
    return {name: round(100 * errors[name] / count, 1) for name, count in letters.items()}


def write_report(
    folder: Path,
    config: TokenizerConfig,
    quantizer: Quantizer,
    clips: Sequence[Clip],
    rates: dict[str, dict[str, float]],
    *,
    held_out: bool,
) -> None:
    counts = np.zeros((config.levels, config.size))
    for clip in clips[:: math.ceil(len(clips) / _MOST_CLIPS)]:
        points = quantizer.points(clip.features(quantizer.codebook.centroids.device))
        units = quantizer.codebook.encode(points)[0].cpu().numpy()
        np.add.at(counts, (np.arange(config.levels), units), 1)
    shares = counts / counts.sum(1, keepdims=True)
    entropy = -(shares * np.log2(shares, where=shares > 0, out=np.zeros_like(shares))).sum(1)
    used, bits = (counts > 0).mean(1), config.unit_rate * config.levels * math.log2(config.size)
    report = {
        "codebook_use": used.round(4).tolist(),
        "perplexity": (2**entropy).round(1).tolist(),
        "bits_per_second": round(bits, 1),
        "entropy_bits_per_second": round(config.unit_rate * entropy.sum(), 1),
        **{f"{name}_cer": values for name, values in rates.items()},
        "cer_on": "held-out clips" if held_out else "training clips",
    }
    (folder / "report.json").write_text(json.dumps(report, indent=2) + "\n")
    _plot(shares, rates, folder / "report.png")
    spelt = "".join(f", {name} CER {values['all']}" for name, values in rates.items())
    log.info("tokenizer: %.0f%% of the codebook in use, %.0f bits a second%s", 100 * used.mean(), bits, spelt)


def _plot(shares: np.ndarray, rates: dict[str, dict[str, float]], path: Path) -> None:
    figure = Figure((9, 3.5), layout="constrained")
    use, errors = figure.subplots(1, 2)
    for level, row in enumerate(shares, 1):
        use.semilogy(np.sort(row[row > 0])[::-1], label=f"level {level}")
    use.set(title="Codebook use", xlabel="centroids, commonest first", ylabel="share of frames")
    use.legend()
    bars = {f"{name}\n{language}": rate for name, values in rates.items() for language, rate in values.items()}
    errors.bar_label(errors.bar(list(bars), list(bars.values())))
    errors.set(title="Character error rate", ylabel="percent", ymargin=0.1)
    figure.savefig(path, dpi=110)
