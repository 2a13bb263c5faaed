"""Fit a config's tokenizer, and each variant of it, and print their reports side by side.

python tokenizers/fit.py configs/quickstart.yaml "tokenizer.projection=null" "tokenizer.levels=4 tokenizer.size=64"
"""

import json
import sys

from speechlm.runtime import Runtime
from speechlm.storage.yaml_settings import read_settings
from speechlm.training.config import Config
from speechlm.training.pipeline import read_corpus, train
from speechlm.training.project import Project

path, *variants = sys.argv[1:]
print("variant\tcodebook use\tbits a second\tprobe CER\tfolder")
for variant in ("", *variants):
    config = read_settings(Config, path, variant.split())
    train(config, ["tokenizer"])
    folder = Project(config, read_corpus(config), Runtime()).folders["tokenizer"]
    report = json.loads((folder / "report.json").read_text())
    figures = (min(report["codebook_use"]), report["bits_per_second"], report.get("probe_cer", {}).get("all"))
    print(variant or "as configured", *figures, folder, sep="\t")
