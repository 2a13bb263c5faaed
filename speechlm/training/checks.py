"""What would otherwise stop a run only after its first stages."""

from speechlm.audio import read_audio
from speechlm.data.token_sets import TokenSet
from speechlm.errors import AudioError, OptionError
from speechlm.storage.hub import TEXT_FILES, WEIGHT_FILES, Source
from speechlm.tokenizers.config import SAMPLE_RATE
from speechlm.training.project import DEFAULT_BACKBONE, FINISHED, Project


def refuse_mistakes(project: Project) -> None:
    config, corpus, fitting = project.config, project.corpus, project.tokenizer_stage
    output = config.output / "model"
    if project.base and project.base.folder == output.resolve():
        raise OptionError(f"start_from is {output}, which this run would replace; choose another output")
    if output.exists() and not (output / FINISHED).exists():
        raise OptionError(f"{output} was not made by speechlm train, and would be replaced; choose another output")
    if (config.tokenizer or config.renderer) and not project.has_sound:
        raise OptionError("a tokenizer or a renderer needs sound to train on, and no training row has audio")
    tokenizer = fitting or (project.tokenizer.config if project.tokenizer else None)
    if config.decoder.input_levels > (levels := tokenizer.levels if tokenizer else 1):
        raise OptionError(f"decoder.input_levels is {config.decoder.input_levels}, but the tokenizer has {levels}")
    if config.synthesis and not config.data.text:
        raise OptionError("synthesis speaks rows of data.text, and there is none")
    if config.decoder.imitate == "synthesis" and not config.synthesis:
        raise OptionError("decoder.imitate is synthesis, and the config has no synthesis section")
    if config.decoder.spliced and not (tokenizer and tokenizer.projection and (project.has_sound or corpus.ready)):
        raise OptionError("decoder.spliced needs speech to cut words from, and a tokenizer with a projection")
    if config.decoder.unit_embeddings == "mapped" and not tokenizer:
        raise OptionError("decoder.unit_embeddings is mapped, and there is no tokenizer whose centroids to map")
    fitted = not fitting or project.finished("tokenizer")
    TokenSet(corpus.ready, project.fingerprint if fitted else None)  # which refuses another tokenizer's units
    if config.renderer and config.renderer.voice and not project.finished("renderer"):
        try:
            read_audio(config.renderer.voice, SAMPLE_RATE)
        except AudioError as error:
            raise OptionError(f"renderer.voice: {error}") from error


def fetch_parts(project: Project) -> None:
    """Download what the unfinished stages start from, so that a wrong name is found at once."""
    decoder, synthesizer = project.config.decoder, project.synthesizer
    if synthesizer and not project.finished("tokens") and synthesizer.knows("en"):
        synthesizer.speak(["A"], "en")  # its weights and voices are read at first use
    names = {
        "tokenizer": project.tokenizer_stage and project.tokenizer_stage.encoder,
        "renderer": project.renderer_stage and project.renderer_stage.codec,
        "decoder": not project.continues_decoder and (decoder.backbone or DEFAULT_BACKBONE),
    }
    for stage, name in names.items():
        if name and not project.finished(stage):
            Source(name=name).folder(TEXT_FILES if stage == "decoder" and decoder.scratch else WEIGHT_FILES)
