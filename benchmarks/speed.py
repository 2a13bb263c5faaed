"""Time every feature beside its peers, and print tables in Markdown.

pip install ".[benchmarks]"    # and llama.cpp's llama-server, on the PATH
python benchmarks/speed.py TRANSCRIBED TRANSLATED FOLDER [--only decoder asr ...]

TRANSCRIBED is a manifest of English speech with its text. TRANSLATED also has the French, as spoken_flores.py makes
it. FOLDER keeps the inputs and the peers' weights. The peers of features always run on the CPU.
"""

import argparse
import random
import subprocess
import sys
from pathlib import Path

import decoding
import features
import parts
import peers
from features import FEATURES, TASKS, long_case, short_case
from interfaces import RATE, server
from timing import print_table

import speechlm
from speechlm.data.manifest import Row, read_manifest
from speechlm.runtime import Runtime

ON_ANY = ("decoder", *FEATURES, "commands", "tokenizing", "rendering")
FOR_A_GPU = ("generate", "training")  # slow on a CPU, so they run there only if they are named
ROOT = Path(__file__).parents[1]
ROOMY = ("--max-seconds", "100000", "--max-megabytes", "2000", "--max-characters", "1000000")
FIVE_SECONDS = 5


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("transcribed", "translated", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--only", nargs="+", choices=ON_ANY + FOR_A_GPU)
    parser.add_argument("--model", help="in place of the starter; a cascade has only features and commands")
    parser.add_argument("--device")
    parser.add_argument("--voices", help="a folder of Kokoro's voices, in place of the hub's")
    parser.add_argument("--clips", type=int, default=8, help="short inputs for each feature (default: %(default)s)")
    parser.add_argument("--long", type=float, default=180, help="seconds in a long input (default: %(default)s)")
    parser.add_argument("--long-asr", type=float, default=3600, help="the same for ASR (default: %(default)s)")
    return parser.parse_args()


def main() -> None:
    given = arguments()
    folder, on_gpu = given.folder.resolve(), Runtime(given.device).device.type == "cuda"
    wanted = given.only or ON_ANY + FOR_A_GPU * on_gpu
    options = [*["--model", given.model] * bool(given.model), *["--device", given.device] * bool(given.device)]
    model, others = speechlm.load(given.model, device=given.device), peers.Peers(folder)
    transcribed, translated = (list(read_manifest(path)) for path in (given.transcribed, given.translated))
    for manifest in (transcribed, translated):
        random.Random(0).shuffle(manifest)
    (folder / "spoken").mkdir(parents=True, exist_ok=True)

    def rows(feature: str) -> list[Row]:
        return transcribed if feature in ("asr", "vc") else translated

    def short(feature: str) -> features.Case:
        return short_case(feature, rows(feature)[: given.clips], folder)

    def long(feature: str) -> features.Case:
        return long_case(feature, rows(feature), given.long_asr if feature == "asr" else given.long, folder)

    def five_seconds(feature: str) -> features.Case:
        row = min(rows(feature), key=lambda row: abs(row.read_audio(RATE).seconds - FIVE_SECONDS))
        return short_case(feature, [row], folder)

    if "decoder" in wanted:
        print_table("The decoder at batch 1", decoding.against_llama(model, [short(t).job for t in TASKS], folder))
    if {"commands", *FEATURES}.intersection(wanted):
        peers.convert(folder, given.voices)
    if cases := [(short(feature), long(feature)) for feature in FEATURES if feature in wanted]:
        with server([*options, *ROOMY]) as http:
            print_table("Features", features.compared(cases, model, http, options, others))
    if "commands" in wanted:
        print_table("Whole commands", features.whole_commands([five_seconds(t).job for t in TASKS], options, others))
    if "tokenizing" in wanted:
        print_table("Tokenizing", parts.tokenizing(model.engine.model, transcribed * (50 if on_gpu else 1)))
    if "rendering" in wanted:
        print_table("Rendering", parts.rendering(model.engine.model, transcribed))
    if "generate" in wanted:
        print_table("The decoder in batches", decoding.against_generate(model, translated[0].target_text))
    if "training" in wanted:
        line = [
            sys.executable,
            ROOT / "benchmarks/training.py",
            ROOT / "configs/quickstart.yaml",
            f"output={folder}/run",
        ]
        for variant in (["--packed"], ["--packed", "--1b"]) if on_gpu else ([],):
            print(f"\n## Training {' '.join(variant)}\n", flush=True)
            subprocess.run([*line, *variant], check=True)


if __name__ == "__main__":
    main()
