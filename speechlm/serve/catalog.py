"""Which single tasks an engine answers, and in which languages."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from speechlm.errors import TagError
from speechlm.inference.engine import Engine
from speechlm.inference.options import Options
from speechlm.languages import language_name
from speechlm.tasks import Tag


class Catalog:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        singles = dict.fromkeys(replace(tag, tasks=(task,), plain=False) for tag in engine.tags for task in tag.tasks)
        self.offers = [found for tag in singles if tag.translates == bool(tag.target) and (found := self.find(tag))]

    def find(self, tag: Tag) -> Tag | None:
        """The tag if the engine answers it, which a cascade may without listing it; or else its plain form."""
        for form in (tag, replace(tag, plain=True)):
            with suppress(TagError):
                self._engine.chain(form, Options())
                return form
        return None

    def to_dict(self) -> dict[str, Any]:
        codes = sorted({code for tag in self.offers for code in (tag.source, tag.target) if code})
        return {
            "tags": [str(tag) for tag in self._engine.tags],
            "tasks": [{"task": t.tasks[0], "source": t.source, "target": t.target, "tag": str(t)} for t in self.offers],
            "languages": {code: language_name(code) for code in codes},
        }
