"""Files and folders that appear whole or not at all."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from speechlm.errors import InputError, OutputError, cause

PathLike = str | os.PathLike[str]


@contextmanager
def staged(path: PathLike) -> Iterator[Path]:
    """Yield a name to make a file or folder under; it takes the place of `path` once the block has succeeded."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:64]}.{secrets.token_hex(4)}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {cause(error)}") from error
    finally:
        if os.path.isdir(draft):  # noqa: PTH112 - Path.is_dir raises where the parent cannot be read
            shutil.rmtree(draft)
        elif os.path.lexists(draft):
            draft.unlink()


def write_file(path: PathLike, data: bytes) -> None:
    if Path(path).is_char_device() or Path(path).is_fifo():  # renaming would replace /dev/null or a pipe
        Path(path).write_bytes(data)
        return
    with staged(path) as draft:
        draft.write_bytes(data)


def copy_tree(source: Path, target: Path, *, link: bool = False) -> None:
    """Contents only: an installed model may be read-only, and one from the hub is made of symbolic links.

    `link` shares each file's storage where the file system can.
    """
    if source.is_dir():
        target.mkdir(parents=True)
        for child in source.iterdir():
            copy_tree(child, target / child.name, link=link)
        return
    with suppress(OSError):
        if link:
            return target.hardlink_to(source)
    shutil.copyfile(source, target)


def folder_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]


def remembered_digest(folder: Path) -> str:
    """`folder_digest`, read from the cache until a file of the folder changes."""
    files = ((path.name, path.stat()) for path in sorted(folder.rglob("*")))
    stamps = ascii([(name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in files])
    key = f"digest-{hashlib.sha256(stamps.encode()).hexdigest()[:24]}"
    return read_text(cached(key, lambda draft: write_file(draft / "digest", folder_digest(folder).encode())) / "digest")


def decode_text(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def read_text(path: PathLike) -> str:
    try:
        return decode_text(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {cause(error)}") from error


def cached(key: str, build: Callable[[Path], None]) -> Path:
    """The cache's folder for `key`, which `build` fills once however many processes ask at the same time."""
    root = Path(os.environ.get("SPEECHLM_CACHE") or user_cache_path("speechlm"))
    folder = root / key
    try:
        if not folder.is_dir():
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / f"{key}.lock"):
                if not folder.is_dir():
                    with staged(folder) as draft:
                        draft.mkdir()
                        build(draft)
    except OSError as error:
        raise OutputError(f"cannot write the cache {root}: {cause(error)}; set SPEECHLM_CACHE") from error
    return folder
