"""The output folder. Each shard appears whole or not at all, so a run can be killed, resumed, or shared out."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from speechlm.data.manifest import COLUMNS, read_manifest, write_manifest
from speechlm.data.tables import read_objects
from speechlm.errors import OutputError, cause
from speechlm.storage.files import copy_tree, staged, write_file
from speechlm.synthesis.drafts import Draft, alive

RECORD, MANIFEST, DROPPED, TOKENS, SHARD_TOKENS = "synthesis.json", "manifest.jsonl", "dropped.jsonl", "tokens", "arrow"
_SHARDS = "shards"


@dataclass(frozen=True)
class Folder:
    path: Path

    def shard(self, number: int) -> Path:
        return self.path / _SHARDS / f"{number:06}"

    def begin(self, identity: dict[str, Any], shard_rows: int) -> int:
        """Claim a new folder, or check that an old one holds the same job. Gives the rows in each of its shards."""
        try:
            if self.path.exists() and any(self.path.iterdir()) and not (self.path / _SHARDS).is_dir():
                raise OutputError(f"{self.path} holds other files; name a new or empty folder")
            (self.path / _SHARDS).mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / _SHARDS / ".lock"):
                record = self._record(identity | {"shard_rows": shard_rows})
        except OSError as error:
            raise OutputError(f"cannot write {self.path}: {cause(error)}") from error
        for name, value in json.loads(json.dumps(identity)).items():
            if record.get(name) != value:
                change = f": {record.get(name)}, not {value}" if name.startswith("--") else ""
                raise OutputError(f"{self.path} was begun with another {name}{change}; name a new folder")
        return int(record["shard_rows"])

    def _record(self, new: dict[str, Any]) -> dict[str, Any]:
        path = self.path / RECORD
        if not path.exists():
            if any(child.name != _SHARDS for child in self.path.glob("[!.]*")) or any(self.path.glob("*/[!.]*")):
                raise OutputError(f"{self.path} holds other files; name a new or empty folder")
            write_file(path, json.dumps(new, indent=2).encode())
        return next((record.cells for record in read_objects(path)), {})

    @contextmanager
    def claimed(self, number: int) -> Iterator[bool]:
        """Whether this process is to make the shard: it is not there, and no other is making it."""
        shard = self.shard(number)
        lock = FileLock(shard.with_name(f".{shard.name}.lock"), blocking=False)
        try:
            lock.acquire()
        except Timeout:
            yield False
            return
        try:
            for stale in shard.parent.glob(f".{shard.name}.*.part"):  # left by a run that was killed
                shutil.rmtree(stale)
            yield not shard.exists()
        finally:
            lock.release()

    def finish(self, count: int, *, tokens: bool) -> tuple[int, Counter[str]]:
        """Join the shards. Gives the number of rows kept, and of those dropped for each reason."""
        shards = [self.shard(number) for number in range(count)]
        with FileLock(self.path / _SHARDS / ".lock"):
            with staged(self.path / DROPPED) as draft, draft.open("wb") as file:
                file.writelines((shard / DROPPED).read_bytes() for shard in shards)
            if tokens and not (self.path / TOKENS).exists():
                with staged(self.path / TOKENS) as draft:
                    draft.mkdir()
                    for shard in shards:
                        copy_tree(shard / SHARD_TOKENS, draft / f"{shard.name}.arrow", link=True)
            rows = (row for shard in shards for row in read_manifest(shard / MANIFEST))
            kept = (
                sum(1 for _ in rows) if (self.path / MANIFEST).exists() else write_manifest(rows, self.path / MANIFEST)
            )
            return kept, Counter(record.cells["reason"] for record in read_objects(self.path / DROPPED))


def save_sounds(drafts: Sequence[Draft], folder: Path) -> None:
    def save(draft: Draft) -> None:
        for column, sound in draft.sounds.items():
            sound.save(path := folder / f"{draft.number}.{column}.flac")
            draft.label(column, path)

    with ThreadPoolExecutor() as pool:
        list(pool.map(save, alive(drafts)))


def save_rows(drafts: Sequence[Draft], folder: Path) -> None:
    write_manifest((replace(d.row, id=d.row.id or str(d.number)) for d in alive(drafts)), folder / MANIFEST)
    lines = (json.dumps(_dropped(draft), ensure_ascii=False, default=str) + "\n" for draft in drafts if draft.dropped)
    write_file(folder / DROPPED, "".join(lines).encode(errors="replace"))


def _dropped(draft: Draft) -> dict[str, Any]:
    """The row as it was given, so that the file is a manifest to try again."""
    given = {name: value for name in COLUMNS if (value := getattr(draft.given, name)) not in (None, ())}
    made = {name: draft[name] for name in ("text", "target_text") if name in draft.wanted and draft[name]}
    reason, detail = draft.dropped or ("", "")
    return {
        "id": str(draft.number),
        **given,
        "reason": reason,
        "detail": detail,
        "made": made,
        "from": draft.given.where,
    }
