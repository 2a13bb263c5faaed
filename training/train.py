"""The entry point for launchers. It takes the arguments of `speechlm train`.

accelerate launch --config_file configs/accelerate/node.yaml training/train.py configs/my-languages.yaml
"""

import sys

from speechlm.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()
