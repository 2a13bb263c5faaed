"""Whether files can be written, checked before any work starts."""

import os
from pathlib import Path

from speechlm.errors import OutputError


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of a file, links included."""
    return ((stat := path.stat()).st_dev, stat.st_ino) if os.path.isfile(path) else None  # noqa: PTH113


def check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    read = {_identity(path) for path in inputs} - {None}
    for path in outputs:
        if _identity(path) in read:
            raise OutputError(f"{path} is an input, and will not be overwritten; choose another output")
        home = next(folder for folder in path.absolute().parents if os.path.exists(folder))  # noqa: PTH110
        if not home.is_dir():
            raise OutputError(f"cannot write {path}: {home} is not a folder")
        if not os.access(path if os.path.exists(path) else home, os.W_OK):  # noqa: PTH110
            raise OutputError(f"cannot write {path}: permission denied")
