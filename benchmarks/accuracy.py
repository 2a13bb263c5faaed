"""WER and BLEU through the command line, on the tuned path and in fp32.

python benchmarks/accuracy.py "[ASR English]" MANIFEST.jsonl [options of speechlm run]
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import jiwer
import sacrebleu

from speechlm.tasks import parse_tag
from speechlm.text.normalize import plain


def main(name: str, manifest: str, *options: str) -> None:
    tag, path = parse_tag(name), Path(manifest)
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    texts = [{row["language"]: row["text"], row.get("target_language"): row.get("target_text")} for row in rows]
    inputs = [str(path.parent / row["audio"]) for row in rows] if tag.hears else [text[tag.source] for text in texts]
    references = [text[tag.target or tag.source] for text in texts]
    for precision in ("fast", "fp32"):
        start = time.perf_counter()
        command = ["speechlm", "run", name, "--format", "json", "--precision", precision, *options, "--", *inputs]
        lines = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout.splitlines()
        seconds, results = time.perf_counter() - start, [json.loads(line) for line in lines]
        outputs = [result["text"] for result in results]
        if tag.target:
            score = f"BLEU {sacrebleu.corpus_bleu(outputs, [references]).score:.1f}"
        else:
            score = f"WER {100 * jiwer.wer(list(map(plain, references)), list(map(plain, outputs))):.1f}"
        warned = sum(bool(result["warnings"]) for result in results)
        print(
            f"{tag} {manifest} {precision}: {score}, {warned} of {len(rows)} with warnings, {seconds:.0f} s", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
