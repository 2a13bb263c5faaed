"""Typed settings, as in a model's JSON files and in training configs."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo

from speechlm.errors import ModelError, cause


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Many = BeforeValidator(_listed)  # for a list that may also be given as its one item, or as null
Share = Annotated[float, Field(ge=0, le=1)]


def from_folder(path: str | Path, info: ValidationInfo) -> Path:
    """A path in a YAML file starts from that file's folder."""
    return (info.context or {}).get("folder", Path()) / os.path.expanduser(path)  # noqa: PTH111 - never raises


def located(name: str, info: ValidationInfo, keywords: Collection[str]) -> str:
    """The same for what may be a path, also after `kokoro:` or `piper:`. It is a name if there is no such file."""
    kind, colon, rest = name.rpartition(":")
    path = from_folder(rest, info)
    return f"{kind}{colon}{path}" if rest and name not in keywords and os.path.exists(path) else name  # noqa: PTH110


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise ModelError(f"cannot read {path}: {cause(error)}") from error
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise ModelError(f"{path} is damaged: {where + ': ' if where else ''}{first['msg']}") from error

    def write(self, path: Path, indent: int | None = 2) -> None:
        path.write_text(self.model_dump_json(indent=indent) + "\n", encoding="utf-8")
