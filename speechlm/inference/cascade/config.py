"""Which parts a cascade has."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from speechlm.languages import language_code
from speechlm.storage.files import PathLike
from speechlm.storage.settings import Many, Settings, located
from speechlm.storage.yaml_settings import read_settings
from speechlm.tasks import Tag

OWN_TRANSLATION = "whisper"  # among the translators: the recognizer's own, of speech into English


def _located(name: str, info: ValidationInfo) -> str:
    return located(name, info, (OWN_TRANSLATION, "starter", "kokoro"))


Name = Annotated[str, Field(min_length=1), AfterValidator(_located)]


class Choice(Settings):
    name: Name
    languages: Annotated[tuple[Annotated[str, AfterValidator(language_code)], ...], Many] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    def allows(self, tag: Tag) -> bool:
        return not self.languages or {tag.source, tag.target} <= {*self.languages, None}


Choices = Annotated[tuple[Choice, ...], Many]  # the first that knows the languages answers

_WHISPER = "openai/whisper-small@973afd24965f72e36ca33b3055d56a652f456b4d"
_T5 = "google-t5/t5-small@df1b051c49625cf57a3d0d8d3863ed4d13564fe4"


class CascadeConfig(Settings):
    recognizer: Choices = (Choice(name=_WHISPER),)
    translator: Choices = (Choice(name=OWN_TRANSLATION), Choice(name=_T5), Choice(name="starter"))
    synthesizer: Choices = (Choice(name="starter"),)
    renderer: Name | None = "starter"  # the speechlm model that gives speech the speaker's voice
    punctuator: Name | None = "starter"  # and the one whose decoder punctuates a transcript that has none
    remove_fillers: bool = False
    hypotheses: int = Field(default=1, ge=1, le=8)  # transcripts to translate
    translation_weight: float = Field(default=0.5, ge=0)  # of the translator's score, beside the recognizer's


def names_cascade(name: PathLike) -> bool:
    """`cascade` or a YAML file, unless a folder has that name."""
    if os.path.isfile(Path(name) / "speechlm.json"):  # noqa: PTH113
        return False
    return name == "cascade" or Path(name).suffix.lower() in (".yaml", ".yml")


def read_config(name: PathLike) -> CascadeConfig:
    return CascadeConfig() if name == "cascade" else read_settings(CascadeConfig, Path(name).expanduser())
