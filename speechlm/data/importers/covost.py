"""CoVoST 2 and CVSS, which add translations and their speech to the clips of Common Voice."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speechlm.data import tables
from speechlm.data.importers import commonvoice
from speechlm.data.importers.job import Job, needed, only
from speechlm.data.manifest import Row
from speechlm.errors import InputError, OptionError
from speechlm.languages import find_language, language_code

_TABLE = re.compile(r"covost_v2\.([A-Za-z-]+)_([A-Za-z-]+)\.tsv")
_CVSS_FOLDER = re.compile(r"(?:cvss_[ct]_)?([A-Za-z-]+?)[_-]en(?:_v[\d.]+)?")
_CVSS_SPLITS = ("train", "dev", "test")


@dataclass(frozen=True)
class _Translation:
    where: str
    clip: str
    split: str
    text: str


def covost_rows(job: Job) -> Iterator[Row]:
    job.find("covost_v2.*.tsv", "CoVoST 2 table (covost_v2.SOURCE_TARGET.tsv)")
    table, source, target = _covost_table(_covost_tables(job, job.language, job.target_language))
    translations = list(_covost_translations(table))
    _refuse_shared_clips(translations)
    for translation, cells in _joined(job, source, translations):
        yield job.row(translation.where, source, **cells, target_language=target, target_text=translation.text)


def cvss_rows(job: Job) -> Iterator[Row]:
    folder = _cvss_folder(job)
    spoken = [translation for split in _CVSS_SPLITS for translation in _cvss_translations(folder / f"{split}.tsv")]
    found = _covost_tables(job, job.language or _cvss_language(folder), "en")
    table, source, _ = _covost_table(found)
    written = list(_covost_translations(table))
    _refuse_shared_clips([*spoken, *written])
    texts = {translation.clip: translation.text for translation in written}
    for translation, cells in _joined(job, source, spoken):
        if translation.clip not in texts:
            raise InputError(f"{translation.where}: {translation.clip} is not in {table}")
        yield job.row(
            translation.where,
            source,
            **cells,
            target_language="en",
            target_text=texts[translation.clip] if job.written else translation.text,
            target_audio=folder / translation.split / f"{translation.clip}.wav",
            model_labelled=["target_audio"],
        )


def _covost_tables(job: Job, source: str | None, target: str | None) -> list[Path]:
    return [
        table
        for table in job.find("covost_v2.*.tsv")
        if (pair := _TABLE.fullmatch(table.name))
        and source in (None, find_language(pair[1]))
        and target in (None, find_language(pair[2]))
    ]


def _covost_table(found: list[Path]) -> tuple[Path, str, str]:
    """The one table, with its source and target locales."""
    remedy = "choose with --language" if found else "add covost_v2.SOURCE_TARGET.tsv for this pair to the sources"
    if len({table.name.split("_")[1] for table in found}) == 1:
        remedy = "choose with --target-language, or give the table itself"
    table = only(found, "CoVoST 2 tables", remedy)
    source, target = table.name.split(".")[1].split("_")
    return table, source, target


def _covost_translations(table: Path) -> Iterator[_Translation]:
    for record in tables.read_table(table, ("path", "translation", "split"), quoting=False):
        # The official training set takes in the rows marked train_covost; dev and test take in nothing.
        split = needed(record, "split").strip().replace("train_covost", "train")
        yield _Translation(record.where, needed(record, "path"), split, _unescaped(needed(record, "translation")))


def _unescaped(text: str) -> str:
    """CoVoST's own loader reads its tables with the backslash as an escape."""
    return re.sub(r"\\(.)", r"\1", text)


def _cvss_folder(job: Job) -> Path:
    # Common Voice has tables of the same names, but gives them a header.
    tables_found = [table for table in job.find("*.tsv") if table.stem in _CVSS_SPLITS and not _has_header(table)]
    folders = [folder for folder in sorted({table.parent for table in tables_found}) if _may_be(folder, job.language)]
    return only(folders, "CVSS folders", "give one folder with CVSS's train.tsv, dev.tsv and test.tsv")


def _has_header(table: Path) -> bool:
    return "sentence" in next(tables.read_lines(table), (0, "sentence"))[1].split("\t")


def _cvss_language(folder: Path) -> str | None:
    named = _CVSS_FOLDER.fullmatch(folder.absolute().name)
    return find_language(named[1]) if named else None


def _may_be(folder: Path, language: str | None) -> bool:
    return not language or _cvss_language(folder) in (None, language)


def _cvss_translations(table: Path) -> Iterator[_Translation]:
    for number, line in tables.read_lines(table) if table.is_file() else ():
        clip, tab, text = line.partition("\t")
        if tab:
            yield _Translation(f"{table}:{number}", clip, table.stem, text)
        elif line.strip():
            raise InputError(f"{table}:{number}: expected a clip's name, a tab and its translation")


def _refuse_shared_clips(translations: list[_Translation]) -> None:
    trained = {each.clip: each.where for each in translations if each.split == "train"}
    if shared := [each for each in translations if each.split.startswith(("dev", "test")) and each.clip in trained]:
        first = shared[0]
        raise InputError(
            f"{first.clip} is in both train ({trained[first.clip]}) and {first.split} ({first.where}); "
            f"clips in two splits: {len({each.clip for each in shared})}"
        )


def _joined(job: Job, locale: str, translations: list[_Translation]) -> Iterator[tuple[_Translation, dict[str, Any]]]:
    """The translations of the chosen split, each with what Common Voice knows of its clip."""
    if not translations:
        return
    split = job.choose_split(translation.split for translation in translations)
    translations = [translation for translation in translations if translation.split == split]
    table, wanted = _validated_table(job, locale), {translation.clip for translation in translations}
    known = {
        name: {"text": _unescaped(needed(record, "sentence")), "speaker": record.cells.get("client_id")}
        for record in commonvoice.read_clips(table)
        if (name := needed(record, "path")) in wanted
    }
    if not known:
        raise InputError(f"{table} has none of the clips, such as {translations[0].clip}; they are from Common Voice 4")
    clips = commonvoice.clips_folder(job, table)
    for translation in translations:
        name = translation.clip
        if job.has_text(translation.where, translation.text):
            if not known.get(name, {}).get("text"):
                job.notes.add(f"written without a transcript, which {table} lacks", name)
            yield translation, {"id": Path(name).stem, "audio": clips / name, **known.get(name, {})}


def _validated_table(job: Job, locale: str) -> Path:
    found = job.find("validated.tsv")
    if not found:
        raise OptionError(f"found no validated.tsv; add the Common Voice folder for {locale} to the sources")
    names = {table: table.absolute().parent.name for table in found}
    exact = [table for table in found if names[table] == locale]
    same = [table for table in found if find_language(names[table]) == language_code(locale)]
    return only(exact or same or found, "Common Voice tables", f"give only the folder for {locale}")
