"""Filling the missing fields of a manifest, a shard at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechlm.data.importers.job import Notes
from speechlm.data.manifest import Row
from speechlm.errors import InputError, OptionError, TagError
from speechlm.inference.options import Options
from speechlm.model import Model
from speechlm.progress import current_listener, listening, report
from speechlm.runtime import Runtime
from speechlm.storage.files import staged
from speechlm.synthesis import filters
from speechlm.synthesis.drafts import SOURCE, TARGET, Draft
from speechlm.synthesis.folder import SHARD_TOKENS, Folder, save_rows, save_sounds
from speechlm.synthesis.identity import rows_digest, weights
from speechlm.synthesis.inputs import Inputs
from speechlm.synthesis.plan import Plan, flag_of
from speechlm.synthesis.speaker import Speaker
from speechlm.synthesis.teacher import Teacher

if TYPE_CHECKING:
    from speechlm.synthesis.tokens import TokenMaker

# A shard is the work that a killed run loses, and the most that can be sorted into batches.
_SHARD_ROWS, _BATCH = {"cpu": 32, "cuda": 1024}, {"cpu": 16, "cuda": 64}


@dataclass(frozen=True)
class Summary:
    rows: int  # in the input
    shards_left: int = 0  # to other processes; the counts are known once there are none
    kept: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # by reason


def synthesize(
    inputs: Inputs,
    output: Path,
    plan: Plan,
    runtime: Runtime | None = None,
    *,
    share: tuple[int, int] = (0, 1),
    shard_rows: int | None = None,
    batch_size: int | None = None,
) -> Summary:
    """Make every shard that is missing and whose number is `share[0]` modulo `share[1]`. The last to end joins them."""
    runtime = runtime or Runtime()
    if shard_rows is not None and shard_rows < 1:
        raise OptionError(f"--shard-rows must be 1 or more, not {shard_rows}")
    options = Options(batch_size=_BATCH[runtime.device.type] if batch_size is None else batch_size)
    filler, folder = Filler(plan, runtime, options.batch_size, inputs.notes), Folder(output)
    total, identity = filler.survey(inputs)
    size = folder.begin(identity, shard_rows or _SHARD_ROWS[runtime.device.type])
    stamp = _stamp(inputs)
    for number, rows in groupby(enumerate(replace(inputs, notes=Notes())), lambda item: item[0] // size):
        if number % share[1] != share[0] or folder.shard(number).exists():
            continue
        drafts = [filler.draft(place + 1, row) for place, row in rows]
        if _stamp(inputs) != stamp:
            raise InputError(f"{inputs.paths[0]} changed during the run")
        report("Synthesizing", number * size, total)
        with folder.claimed(number) as mine:
            if mine:
                filler.make(drafts, folder.shard(number))
    shards = -(-total // size)
    if left := sum(not folder.shard(number).exists() for number in range(shards)):
        return Summary(total, left)
    return Summary(total, 0, *folder.finish(shards, tokens=bool(plan.tokens)))


def _stamp(inputs: Inputs) -> list[int | None]:
    return [path.stat().st_mtime_ns if path.exists() else None for path in inputs.paths]


class Filler:
    def __init__(self, plan: Plan, runtime: Runtime, batch_size: int, notes: Notes) -> None:
        self.plan, self.teacher = plan, Teacher(plan, runtime, batch_size)
        self.speaker = Speaker(plan, runtime, batch_size, notes)
        self.tokens = _token_maker(plan, runtime) if plan.tokens else None
        self.profiles = Model().profiles
        self.splicer = self.tokens if plan.splice else None

    def draft(self, number: int, given: Row) -> Draft:
        row = self.plan.cleared(given)
        return Draft(number, given, row, self.plan.missing(row))

    def survey(self, inputs: Inputs) -> tuple[int, dict[str, Any]]:
        """Read every row, so that what cannot be done is refused before any work. Gives their count and the job."""
        report("Reading the input")
        kinds: dict[Any, Row] = {}
        count = 0

        def rows() -> Iterator[Row]:
            nonlocal count
            for row in inputs:
                count += 1
                has = map(bool, (row.text, row.audio, row.target_text, row.target_audio))
                kinds.setdefault((row.language, row.target_language, *has), row)
                yield row

        identity = {"input": rows_digest(rows())} | {flag_of(name): value for name, value in vars(self.plan).items()}
        if not count:
            raise InputError(f"{inputs.paths[0]} has no rows")
        used = {part for row in kinds.values() for part in self._check(self.draft(0, row))}
        return count, identity | self._weights(used)

    def _check(self, draft: Draft) -> set[str]:
        """The parts that such a row needs."""
        row, wanted = draft.row, draft.wanted
        heard = replace(row, text="?") if "text" in wanted else row
        tags = [self.teacher.route(column, heard)[0] for column in wanted & {"text", "target_text"}]
        tags += [tag for tag, _ in filters.round_trips(row, wanted, self.plan)]
        languages = [draft[half.language] for half in (SOURCE, TARGET) if half.audio in wanted]
        try:
            for tag in tags:
                self.teacher.require(tag)
            for language in languages:
                (self.splicer or self.speaker).require(language)
        except TagError as error:
            raise TagError(f"{row.where}: {error}") from error
        return {part for part, needed in (("teacher", tags), ("synthesizer", languages)) if needed}

    def _weights(self, used: set[str]) -> dict[str, Any]:
        plan, speaker = self.plan, self.speaker
        found: dict[str, Any] = {"tokenizer": self.tokens and self.tokens.tokenizer.fingerprint()}
        if "teacher" in used:
            found["teacher"] = weights(plan.teacher, self.teacher.model.engine.describe())
        if plan.splice:
            found["set of words to splice"] = weights(plan.splice, {})
        elif "synthesizer" in used:
            found["synthesizer"] = weights(plan.synthesizer, (speaker.synthesizer or speaker.model.engine).describe())
        return found | {"set of voices": rows_digest(speaker.voices.recordings)}

    def make(self, drafts: Sequence[Draft], shard: Path) -> None:
        with _only_downloads():
            self._fill(drafts)
        with staged(shard) as folder:
            folder.mkdir()
            if self.tokens:
                self.tokens.write(drafts, folder / SHARD_TOKENS)
            else:
                save_sounds(drafts, folder)
            save_rows(drafts, folder)

    def _fill(self, drafts: Sequence[Draft]) -> None:
        """Cheap filters come first, so that no dropped row is spoken."""
        filters.doubt_languages(drafts, self.profiles)
        for column in ("text", "target_text"):
            self.teacher.write(column, drafts)
            filters.drop_doubtful(drafts, self.plan)
        filters.drop_uneven(drafts, self.plan)
        filters.drop_by_round_trip(drafts, self.teacher, TARGET, heard=False)
        if not self.splicer:
            self.speaker.speak(drafts)
        filters.drop_doubtful(drafts, self.plan)
        for half in (SOURCE, TARGET):
            filters.drop_by_round_trip(drafts, self.teacher, half, heard=True)


def _token_maker(plan: Plan, runtime: Runtime) -> "TokenMaker":
    if not find_spec("pyarrow"):
        raise OptionError('token sets need pyarrow: pip install ".[train]"')
    from speechlm.synthesis.tokens import TokenMaker

    return TokenMaker(Model(plan.tokens, runtime).tokenizer, plan)


def _only_downloads() -> AbstractContextManager[None]:
    """A teacher's count of segments would make the count of rows jump back and forth."""
    listener = current_listener()
    return listening(lambda progress: listener(progress) if progress.stage.startswith("Downloading") else None)
