"""Translate every recording in a folder into speech, each in its speaker's voice.

python inference/translate_folder.py "[S2ST English French]" recordings/ translated/
"""

import sys
from pathlib import Path

import speechlm

if len(sys.argv) != 4:
    sys.exit(__doc__)
tag, source, target = sys.argv[1:]
paths = sorted(path for path in Path(source).iterdir() if path.is_file())
for path, result in zip(paths, speechlm.load().run_each(tag, paths), strict=True):
    if isinstance(result, speechlm.InputError):
        print(result, file=sys.stderr)
    else:
        result.audio.save(Path(target) / f"{path.name}.wav")
        print(f"{path.name}\t{result.text}")
