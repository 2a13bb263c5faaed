"""One evaluation from start to end: choose the rows, run the model, judge its speech, score and save."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, fields, replace
from itertools import islice
from pathlib import Path
from typing import Any

from speechlm.audio import Audio, AudioSource, read_audio, rereadable
from speechlm.audio.reading import source_name
from speechlm.data.manifest import Row
from speechlm.errors import OptionError
from speechlm.evaluation import provenance
from speechlm.evaluation.cases import Case, select
from speechlm.evaluation.folder import Folder
from speechlm.evaluation.generation import Answer, Generator, recording_rate
from speechlm.evaluation.hypotheses import Hypothesis
from speechlm.evaluation.listening import SpeechJudge
from speechlm.evaluation.metrics import Measure
from speechlm.evaluation.protocols import find_protocol
from speechlm.evaluation.replay import Replayer
from speechlm.evaluation.report import Report
from speechlm.evaluation.scoring import measure
from speechlm.inference.live import Policy
from speechlm.inference.options import Options
from speechlm.inference.pipeline import SpeechLM
from speechlm.inference.results import Result
from speechlm.progress import listening, report
from speechlm.runtime import Runtime
from speechlm.tasks import Tag, parse_tag

_BATCH = 8  # outputs whose sound is held at a time


def evaluate(
    model: SpeechLM,
    tag: str | Tag,
    rows: Iterable[Row],
    *,
    output: Path | None = None,
    protocol: str | None = None,
    recognizer: str | None = "openai/whisper-small",
    policy: str | Policy | None = None,
    **run_options: Any,
) -> Report:
    """Score `model` on the rows that can serve `tag`. The other keywords are those of `SpeechLM.run_each`.

    With no `output` nothing is written, and the hypotheses are only in the report. With a `policy`, each row
    is answered by a stream, whose latency is scored too. With no `recognizer`, speech is not judged.
    """
    with listening(run_options.pop("progress", None)):
        tag, rules, voice = parse_tag(tag), find_protocol(protocol), run_options.pop("voice", None)
        options = _seeded(run_options)
        chain, engine = model.engine.chain(tag, options), model.engine.describe()
        cases, skipped = select(tag, rows)
        folder = None if output is None else Folder(Path(output), tag, len(cases), _inputs(cases, voice))
        given = (model, tag, options, _voice(model, tag, voice))
        chosen = None if policy is None else model.stream(tag, policy=policy, **asdict(options)).policy
        generator = Replayer(*given, chosen) if chosen else Generator(*given)
        languages = {tag.target or case.source.language for case in cases}
        runtime = Runtime(engine.get("device"), engine.get("precision", "fast"))
        judge = SpeechJudge(tag, languages, recognizer, runtime) if tag.speaks and recognizer else None
        if tag.hears or tag.speaks:
            generator.warm_up(cases)
        if folder:
            folder.begin()
        hypotheses = _collect(generator, chain, cases, judge, folder)
        report("Scoring")
        settings = provenance.settings(
            options,
            tag=str(tag),
            chain=str(chain),
            protocol=protocol,
            policy=chosen and str(chosen),
            manifests=sorted({_manifest(case.row) for case in cases}),
            voice=None if voice is None else source_name(voice),
            model=engine,
            recognizer=judge.recognizer.source.model_dump() if judge else None,
        )
        measures = measure(tag, hypotheses, rules)
        result = _report(
            measures, generator.real_time_factor, hypotheses, skipped, settings, judge.notes if judge else []
        )
        if folder:
            folder.save_report(result)
        return result


def _seeded(given: dict[str, Any]) -> Options:
    """The seed is drawn here, and not in the engine, so that the report can name it."""
    if unknown := sorted(given.keys() - {field.name for field in fields(Options)}):
        raise OptionError(f"there is no option {unknown[0]}")
    options = Options(**given)
    return replace(options, seed=options.drawn_seed())


def _voice(model: SpeechLM, tag: Tag, voice: AudioSource | None) -> Audio | None:
    if voice is None:
        return None
    voice = rereadable(voice)
    model.run_each(tag, [], voice=voice)  # it refuses a wrong voice at once, and by its name
    return read_audio(voice, recording_rate(model, tag))


def _manifest(row: Row) -> str:
    return row.where.rpartition(":")[0] or row.where


def _inputs(cases: Sequence[Case], voice: AudioSource | None) -> Iterator[Path]:
    if isinstance(voice, str | os.PathLike):
        yield Path(voice)
    for case in cases:
        yield from (Path(path) for path in (_manifest(case.row), case.row.audio, case.row.target_audio) if path)


def _collect(
    generator: Generator, chain: Tag, cases: Sequence[Case], judge: SpeechJudge | None, folder: Folder | None
) -> list[Hypothesis]:
    """Sound is judged and saved a batch at a time, and only text is kept."""
    numbers = {case: number for number, case in enumerate(cases, 1)}
    answers, hypotheses = generator.answers(cases), list[Hypothesis]()
    try:
        report("Rows", 0, len(cases))
        while batch := [(a, _hypothesis(a, numbers[a.case], generator.tag, chain)) for a in islice(answers, _BATCH)]:
            hypotheses += [hypothesis for _, hypothesis in batch]
            if folder:
                for answer, hypothesis in batch:
                    folder.save_sound(hypothesis, answer.source or answer.prompt, answer.speech)
            if judge:
                judge.judge(batch)
            report("Rows", len(hypotheses), len(cases))
    finally:  # an interrupted run keeps what it has made
        hypotheses.sort(key=lambda hypothesis: hypothesis.number)
        if folder and hypotheses:
            folder.save_hypotheses(hypotheses)
    return hypotheses


def _hypothesis(answer: Answer, number: int, tag: Tag, chain: Tag) -> Hypothesis:
    case, outcome = answer.case, answer.outcome
    result = outcome.to_dict() if isinstance(outcome, Result) else {}
    written = chain.roles_for(tag)
    return Hypothesis(
        number=number,
        id=case.row.id,
        where=case.row.where,
        chain=str(chain),
        language=case.source.language,
        output_language=tag.target or case.source.language,
        source_text=case.source.text,
        reference_translation=case.translation,
        model_labelled=case.model_labelled(tag),
        transcript=result.get("transcript") or "" if "transcript" in written else None,
        translation=result.get("translation") or "" if "translation" in written else None,
        voice_from=answer.prompt_case.row.where if answer.prompt_case and answer.prompt else None,
        alternatives=result.get("alternatives", []),
        warnings=result.get("warnings", []),
        lags=answer.lags,
        commits=answer.commits,
        error=None if result else str(outcome),
    )


def _report(
    measures: dict[str, Measure],
    speed: float | None,
    hypotheses: list[Hypothesis],
    skipped: int,
    settings: dict[str, Any],
    notes: list[str],
) -> Report:
    counts = {
        "rows": len(hypotheses),
        "skipped": skipped,
        "failed": sum(bool(row.error) for row in hypotheses),
        "warned": sum(bool(row.warnings) for row in hypotheses),
        "model_labelled": dict(Counter(name for row in hypotheses for name in row.model_labelled)),
        "scored": {name: len(found.statistics) for name, found in measures.items()},
    }
    scores = {name: found.score for name, found in measures.items()}
    return Report(
        scores=scores if speed is None else {**scores, "real_time_factor": speed},
        intervals={name: found.interval() for name, found in measures.items()},
        signatures={name: found.signature for name, found in measures.items() if found.signature},
        counts=counts,
        settings=settings,
        notes=[*_notes(counts, settings["tag"]), *notes],
        hypotheses=hypotheses,
    )


def _notes(counts: dict[str, Any], tag: str) -> Iterator[str]:
    rows, skipped, failed = counts["rows"], counts["skipped"], counts["failed"]
    if skipped:
        yield f"{skipped} of {rows + skipped} rows cannot serve {tag}, and were left out"
    if failed:
        yield f"{failed} of {rows} rows failed, and were scored as empty"
    for name, count in counts["model_labelled"].items():
        yield f"{name} is model-labelled in {count} of {rows} rows"
