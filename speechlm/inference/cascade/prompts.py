"""How each family of translation model is told its languages."""

import re
from dataclasses import dataclass
from typing import Any

from speechlm.errors import ModelError
from speechlm.languages import find_language

Pair = tuple[str, str]

# NLLB names the standard variety where people name the language.
_STANDARD = {
    **{"arb": "ar", "pes": "fa", "swh": "sw", "zsm": "ms", "lvs": "lv", "npi": "ne"},
    **{"als": "sq", "uzn": "uz", "azj": "az", "khk": "mn", "nob": "no", "cmn": "zh"},
}


@dataclass(frozen=True)
class Prompt:
    text: str = ""  # before the source: T5, and Marian with several targets
    source: str | None = None  # the tokenizer's name for the source language: M2M100, NLLB and mBART
    first: int | None = None  # and their first token of the translation


def prompts(name: str, config: Any, tokenizer: Any) -> dict[Pair, Prompt]:
    """For each pair of languages that the model knows. A source of "" stands for any."""
    if config.model_type == "marian":
        found = _marian(tokenizer)
    elif hasattr(tokenizer, "src_lang"):
        tokens = _tokens(tokenizer, r"__([a-z]{2,3})__|([a-z]{3})_[A-Z][a-z]{3}|([a-z]{2})_[A-Z]{2}")
        ids = {code: tokenizer.convert_tokens_to_ids(token) for code, token in tokens.items()}
        found = {(a, b): Prompt("", tokens[a].strip("_"), ids[b]) for a in tokens for b in tokens if a != b}
    else:
        tasks = (getattr(config, "task_specific_params", None) or {}).items()
        found = {
            (pair[1], pair[2]): Prompt(task.get("prefix", ""))
            for key, task in tasks
            if (pair := re.fullmatch(r"translation_(\w+)_to_(\w+)", key))
        }
    if not found:
        raise ModelError(f"{name} does not say which languages it translates; use Marian, M2M100, NLLB, mBART or T5")
    return found


def _marian(tokenizer: Any) -> dict[Pair, Prompt]:
    """Its languages are a code, codes joined by +, or the name of a family, which may hold any."""
    sources, targets = (
        [find_language(code) for code in (names or "").split("+") if len(code) <= 3 and code != "mul"]
        for names in (tokenizer.source_lang, tokenizer.target_lang)
    )
    marks = {code: f"{token} " for code, token in _tokens(tokenizer, r">>([a-z]{2,3})(?:_\w+)?<<").items()}
    marks = marks or dict.fromkeys(filter(None, targets), "")
    return {(source or "", code): Prompt(mark) for source in sources or [""] for code, mark in marks.items()}


def _tokens(tokenizer: Any, pattern: str) -> dict[str, str]:
    """The token of each language. Of several scripts, the first by name."""
    tokens: dict[str, str] = {}
    known = {*tokenizer.get_vocab(), *getattr(tokenizer, "lang_token_to_id", ())}
    for token in sorted(filter(re.compile(pattern).fullmatch, known)):
        code = re.sub(pattern, lambda found: "".join(filter(None, found.groups())), token)
        for language in filter(None, (find_language(code), _STANDARD.get(code))):
            tokens.setdefault(language, token)
    return tokens
