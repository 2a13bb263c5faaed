"""What a run must share with the one that it resumes: the settings, the input and the teachers' weights."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from speechlm.data.manifest import COLUMNS, Row
from speechlm.inference.cascade.config import names_cascade
from speechlm.model import STARTER
from speechlm.storage.files import folder_digest

_PLACES = ("device", "precision", "folder")  # machines that share a job may differ in these


def rows_digest(rows: Iterable[Row]) -> str:
    """A sound file counts by its name, size and time."""

    def cell(value: Any) -> Any:
        if not isinstance(value, Path):
            return value
        try:
            return value.name, (status := value.stat()).st_size, int(status.st_mtime)
        except OSError:
            return value.name

    digest = hashlib.sha256()
    for row in rows:
        digest.update(ascii([cell(getattr(row, column)) for column in COLUMNS]).encode())
    return digest.hexdigest()[:24]


def weights(name: str, description: dict[str, Any]) -> dict[str, Any]:
    """A folder or file counts by its contents, since a model is often trained again in the same place."""
    if name == "kokoro" or (name == "cascade" and names_cascade(name)):  # even if a folder has that name
        return _portable(description)
    path = STARTER if name == "starter" else Path(name.removeprefix("kokoro:").removeprefix("piper:")).expanduser()
    if path.is_file():
        return _portable(description) | {"digest": hashlib.sha256(path.read_bytes()).hexdigest()[:24]}
    return _portable(description) | ({"digest": folder_digest(path)} if path.is_dir() else {})


def _portable(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _portable(item) for key, item in value.items() if key not in _PLACES}
