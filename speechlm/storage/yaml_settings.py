"""A YAML file and `key=value` overrides as typed settings, or one line that says what is wrong."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from speechlm.errors import OptionError
from speechlm.storage.files import PathLike, read_text

Model = TypeVar("Model", bound=BaseModel)

_NOTHING = ("", "~", "null", "none")
_LIMITS = {"steps", "tokens", "minutes"}


def read_settings(kind: type[Model], path: PathLike, overrides: Sequence[str] = ()) -> Model:
    """Paths start from the file's folder. In an override, ./ and ../ start from the current one."""
    values = _parse(read_text(path), str(path))
    if not isinstance(values, dict):
        raise OptionError(f"{path} must be made of `key: value` lines")
    for override in overrides:
        keys, equals, text = override.partition("=")
        if not equals:
            raise OptionError(f"an override is key=value, such as seed=1, not {override!r}")
        *parents, last = map(_key, keys.split("."))
        section = values
        for key in parents:
            section[key] = section[key] if isinstance(section.get(key), dict) else {}
            section = section[key]
        section[last] = _anchored(_parse(text, override))
    try:
        return kind.model_validate(_with_defaults(kind, values, None), context={"folder": Path(path).absolute().parent})
    except ValidationError as error:
        raise OptionError(f"{path}: {_explain(kind, error)}") from error


def _anchored(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_anchored, value))
    if isinstance(value, dict):
        return {key: _anchored(item) for key, item in value.items()}
    return str(Path(value).absolute()) if isinstance(value, str) and value.startswith(("./", "../")) else value


def _key(text: str) -> str:
    return "_".join(text.lower().replace("-", " ").split())


def _parse(text: str, name: str) -> Any:
    """Every scalar stays text until its key gives it a type, so `no` can be Norwegian and `1e-4` a number."""

    def convert(node: Any) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return list(map(convert, node.value))
        if not isinstance(node, yaml.MappingNode):
            return None if node is None or (not node.style and node.value.lower() in _NOTHING) else node.value
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if (spelt := _key(str(key.value))) in mapping:
                raise OptionError(f"{name}:{key.start_mark.line + 1}: the key {spelt} is given twice")
            mapping[spelt] = convert(value)
        merged = mapping.pop("<<", [])
        for section in merged if isinstance(merged, list) else [merged]:
            if not isinstance(section, dict):
                raise OptionError(f"{name}:{node.start_mark.line + 1}: << merges sections, as in `<<: *name`")
            mapping = section | mapping
        return mapping

    try:
        return convert(yaml.compose(text, yaml.BaseLoader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise OptionError(f"{name}{f':{mark.line + 1}' if mark else ''}: not valid YAML: {problem}") from error


def _section(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section, get_args(annotation))), None)


def _with_defaults(kind: type[BaseModel], values: dict[str, Any], default: Any) -> dict[str, Any]:
    """A section that gives only some keys keeps the rest of its default, but a stated limit replaces the default one.

    A choice among words is put in lower case.
    """
    kept = default.model_dump(exclude_unset=True) if isinstance(default, BaseModel) else {}
    merged = {key: value for key, value in kept.items() if key not in _LIMITS or _LIMITS.isdisjoint(values)} | values
    for key, field in kind.model_fields.items():
        if isinstance(merged.get(key), dict) and (section := _section(field.annotation)):
            merged[key] = _with_defaults(section, merged[key], field.default)
        elif isinstance(merged.get(key), str) and Literal in map(
            get_origin, (field.annotation, *get_args(field.annotation))
        ):
            merged[key] = merged[key].lower()
    return merged


def _explain(kind: type[BaseModel], error: ValidationError) -> str:
    # A misspelt key often leaves another missing, and a value that may be a path or a section fails as both.
    first = min(
        error.errors(), key=lambda e: (e["type"] != "extra_forbidden", e["type"] in ("path_type", "model_type"))
    )
    section: type[BaseModel] | None = kind
    keys = []
    for key in first["loc"][:-1]:
        if section and key in section.model_fields:
            keys.append(str(key))
            section = _section(section.model_fields[str(key)].annotation)
    where = ".".join([*keys, *map(str, first["loc"][-1:])])
    if first["type"] == "extra_forbidden":
        here = list(section.model_fields) if section else []
        near = difflib.get_close_matches(str(first["loc"][-1]), here, n=1)
        hint = f"did you mean {near[0]}?" if near else f"the keys here are {', '.join(here)}"
        return f"unknown key {where}; {hint}"
    if first["type"] == "missing":
        return f"the key {where} is missing"
    given = f", not {first['input']!r}" if isinstance(first["input"], str) and first["type"] != "value_error" else ""
    return f"{where}: {first['msg'].removeprefix('Value error, ')}{given}"
