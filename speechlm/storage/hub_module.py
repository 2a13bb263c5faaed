"""The base of networks that are written out here, and stored as transformers would store them."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import nn

from speechlm.errors import ModelError
from speechlm.storage.pretrained import reading
from speechlm.storage.weights import filled, read_state, write_state


class HubModule(nn.Module):
    fixed: ClassVar[tuple[tuple[str, object], ...]] = ()  # keys of the config for which one value is written out

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self._settings = settings

    @staticmethod
    def own_name(name: str) -> str | None:
        """What a stored weight is called here, if it is used."""
        return name

    @classmethod
    def load(cls, folder: Path) -> Self:
        with reading(folder):
            settings = json.loads((folder / "config.json").read_bytes())
            for key, value in cls.fixed:
                if settings.get(key, value) != value:
                    raise ModelError(f"{folder} has {key} {settings[key]}, and only {value} is supported")
            if not (paths := sorted(folder.glob("model*.safetensors"))):
                raise ModelError(f"{folder} has no model.safetensors")
            stored = (item for path in paths for item in read_state(path).items())
            state = {own: tensor for name, tensor in stored if (own := cls.own_name(name))}
            return filled(lambda: cls(settings), state, folder)

    def save_pretrained(self, folder: Path) -> None:
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self._settings, indent=2))
        write_state(self.state_dict(), folder / "model.safetensors")
