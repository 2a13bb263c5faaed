"""The keys of a training config. docs/training.md explains each."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from speechlm.data.augment import Augmentation
from speechlm.data.examples import ExampleOptions
from speechlm.data.mixture import PLAIN_TEXT
from speechlm.data.sources import DatasetSource
from speechlm.inference.synthesizers import names_synthesizer
from speechlm.languages import language_code
from speechlm.storage.settings import Many, Settings, Share, from_folder, located
from speechlm.tasks import parse_chain, parse_tag


def _from_config_folder(path: Path, info: ValidationInfo) -> Path:
    return from_folder(path, info).resolve()


def _folder_or_name(name: str, info: ValidationInfo) -> str:
    folder = _from_config_folder(Path(name), info)
    return str(folder) if folder.is_dir() and name != "starter" else name


def _local_dataset(source: DatasetSource, info: ValidationInfo) -> DatasetSource:
    path = _from_config_folder(Path(source.dataset), info)
    return source.model_copy(update={"dataset": str(path)}) if path.exists() else source


def _synthesizer(name: str, info: ValidationInfo) -> str:
    if not names_synthesizer(name):
        raise ValueError("give kokoro, kokoro:FOLDER or piper:VOICE")
    return located(name, info, ("kokoro", "piper"))


def _whole_number(value: Any) -> Any:
    """Counts are often written as 2e9."""
    return float(value) if isinstance(value, str) and "e" in value.lower() and value[0].isdigit() else value


File = Annotated[Path, AfterValidator(_from_config_folder)]
Pretrained = Annotated[str, AfterValidator(_folder_or_name)]
Language = Annotated[str, AfterValidator(language_code)]
Count = Annotated[PositiveInt, BeforeValidator(_whole_number)]
Sources = Annotated[tuple[File | Annotated[DatasetSource, AfterValidator(_local_dataset)], ...], Many]


class Schedule(Settings):
    """Training stops at the first of `steps`, `tokens` and `minutes` to be reached."""

    steps: Count | None = None
    tokens: Count | None = None
    minutes: PositiveFloat | None = None
    batch: PositiveInt = 32  # examples a step, over all processes
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 5e-4
    warmup: Share = 0.05
    weight_decay: NonNegativeFloat = 0.01
    validation_examples: PositiveInt = 128  # of each task and language pair
    validations: PositiveInt = 10  # over the whole run, besides the one before it
    # These change how the work is done and not its result, so a run resumes across a change to them.
    row_tokens: PositiveInt = 4096  # positions in one forward pass
    checkpoint_minutes: NonNegativeFloat = 10
    gradient_checkpointing: bool = False
    compile: bool = False
    workers: NonNegativeInt = 0

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if not (self.steps or self.tokens or self.minutes):
            raise ValueError("give steps, tokens or minutes")
        return self


STAGES = ("text", "tokenizer", "tokens", "splicing", "decoder", "renderer", "model", "evaluate")
NEUTRAL_KEYS = {"row_tokens", "checkpoint_minutes", "gradient_checkpointing", "compile", "workers"}


class Data(Settings):
    train: Annotated[Sources, Field(min_length=1)]
    validation: Sources = ()
    test: Sources = ()
    held_out: float = Field(default=0.05, gt=0, le=0.5)  # of `train`, if there is no `validation`
    text: Annotated[tuple[File, ...], Many] = ()  # large manifests of text alone, which only the text stage reads
    plain_text: dict[Language, File] = Field(default_factory=dict)
    augment: Augmentation = Augmentation()


class Synthesis(Settings):
    """Speech for some of `data.text`. It is made where it is tokenized, and no sound is kept."""

    synthesizer: Annotated[str, AfterValidator(_synthesizer)] = "kokoro"
    rows: Count = 10_000
    characters: PositiveInt = 140  # in the longest text to speak
    voices: PositiveInt = 1000
    minutes: PositiveFloat | None = None  # after which the tokens stage speaks no more
    augment: Augmentation = Augmentation()


class ProjectionStage(Settings):
    width: PositiveInt = 384
    blocks: PositiveInt = 2
    bottleneck: PositiveInt = 32
    noise: NonNegativeFloat = 0.45  # on the bottleneck, which makes it stand quantizing
    codec_weight: NonNegativeFloat = 0  # of predicting the codec's first codebook, which keeps more of the sound
    training: Schedule = Schedule(steps=3500, learning_rate=2e-3)


class TokenizerStage(Settings):
    encoder: Pretrained = "openai/whisper-small"
    layers: Annotated[tuple[PositiveInt, ...], Many] = ()  # by default the last, and the one three quarters up
    pool: PositiveInt = 2
    projection: ProjectionStage | None = ProjectionStage()
    size: int = Field(default=2048, ge=2, le=65536)
    levels: PositiveInt = 1
    clips: Count = 20_000  # the most to fit on
    augment: Augmentation = Augmentation()
    probe: Schedule | None = Schedule(steps=300, learning_rate=2e-3, validations=2)


class Lora(Settings):
    rank: PositiveInt = 16
    alpha: PositiveInt = 32


def _by_chain(tasks: dict[str, float]) -> dict[str, float]:
    return dict(sorted((" ".join(parse_chain(name.replace("_", " "))), weight) for name, weight in tasks.items()))


class DecoderStage(Settings):
    backbone: Pretrained | None = None  # by default the decoder of `start_from`, or else SmolLM2-135M-Instruct
    scratch: bool = False  # keep only the backbone's architecture and text tokenizer
    shape: dict[str, PositiveInt] = Field(default_factory=dict)  # changes to its config, from scratch
    lora: Lora | None = None
    input_levels: PositiveInt = 1
    unit_embeddings: Literal["centroids", "mapped", "random"] = "centroids"
    tasks: dict[str, NonNegativeFloat] = Field(
        default={"ASR": 2, "ASR S2TT": 1, "ASR S2TT S2ST": 1, "MT": 2, "S2ST": 0.5, "S2TT": 0.5, "TTS": 2}
    )
    spliced: dict[str, NonNegativeFloat] = Field(default_factory=dict)  # tasks that hear text, spliced into units
    imitate: Literal["all", "synthesis"] = "all"  # whose units it learns to write
    plain_text_weight: NonNegativeFloat = 0.5
    language_temperature: PositiveFloat = 2
    both_ways: bool = True
    unit_weight: PositiveFloat = 0.4
    longest: PositiveInt = 2048  # positions in an example
    examples: ExampleOptions = ExampleOptions()
    training: Schedule = Schedule(steps=2000)

    @field_validator("tasks")
    @classmethod
    def _chains(cls, tasks: dict[str, float]) -> dict[str, float]:
        chains = _by_chain(tasks)
        if "VC" in chains or not any(chains.values()):
            raise ValueError("give a weight above 0 to a task other than VC, which needs no training")
        return chains

    @field_validator("spliced")
    @classmethod
    def _heard_chains(cls, tasks: dict[str, float]) -> dict[str, float]:
        chains = _by_chain(tasks)
        if chains.keys() - {"ASR", "S2TT", "ASR S2TT"}:
            raise ValueError("spliced speech is only heard, so its tasks are ASR, S2TT and ASR S2TT")
        return {chain: weight for chain, weight in chains.items() if weight}

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.shape and not self.scratch:
            raise ValueError("shape needs scratch: true")
        if self.lora and self.scratch:
            raise ValueError("lora needs pretrained weights, so it cannot go with scratch")
        return self

    @property
    def chains(self) -> list[str]:
        return [*dict.fromkeys([*self.tasks, *self.spliced, PLAIN_TEXT])]


class RendererStage(Settings):
    codec: Pretrained = "kyutai/mimi"
    method: Literal["soundstorm", "autoregressive"] = "soundstorm"
    levels: PositiveInt = 8
    width: PositiveInt = 512
    heads: PositiveInt = 8
    blocks: PositiveInt = 8
    window_seconds: PositiveFloat = 6.4
    voice: File | None = None  # the default voice; without it, that of the first long enough training clip
    training: Schedule = Schedule(steps=5000, learning_rate=1e-3, batch=64)

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the heads")
        return self


class EvaluateStage(Settings):
    tags: Annotated[tuple[Annotated[str, AfterValidator(lambda tag: str(parse_tag(tag)))], ...], Many] = ()
    rows: Count | None = 200  # for each tag
    protocol: Literal["covost2", "cvss", "fleurs"] | None = None
    recognizer: Pretrained = "openai/whisper-small"


class Config(Settings):
    """A part with no section is kept from `start_from`; with no `start_from` it is trained with the defaults."""

    output: File
    data: Data
    start_from: Pretrained | None = None
    seed: NonNegativeInt = 0
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    synthesis: Synthesis | None = None
    tokenizer: TokenizerStage | None = None
    decoder: DecoderStage = DecoderStage()
    renderer: RendererStage | None = None
    evaluate: EvaluateStage | None = EvaluateStage()
