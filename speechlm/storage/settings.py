"""Typed settings, as in a model's JSON files and in training configs."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from speechlm.errors import ModelError, cause

Share = Annotated[float, Field(ge=0, le=1)]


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
