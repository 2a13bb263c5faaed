"""Languages, by any ISO 639 code or English name. Inside the package a language is its shortest ISO code."""

import difflib
import re
from functools import cache

import iso639

from speechlm.errors import TagError

# ISO's own names for these are not the ones that people type.
_COMMON_NAMES = {"el": "Greek", "cmn": "Mandarin", "yue": "Cantonese", "pa": "Punjabi", "ps": "Pashto", "ky": "Kyrgyz"}
UNSPACED = ("zh", "cmn", "yue", "ja", "th", "lo", "km", "my", "bo")  # written with no spaces between words
_LOCALE = re.compile(r"([a-z]{2,3})([-_]([a-z]{2}|[a-z]{4}|\d{3}))+")


@cache
def _tables() -> tuple[dict[str, str], dict[str, str]]:
    """Each code's name, and the code of each lower-case spelling."""
    languages = {lang.pt1 or lang.pt3: lang for lang in iso639.iter_langs() if lang.pt1 or lang.pt3}
    names: dict[str, str] = {}
    codes: dict[str, str] = {}
    # Languages with a two-letter code go first, so that they keep a name which several share.
    for code, lang in sorted(languages.items(), key=lambda item: len(item[0])):
        short = _COMMON_NAMES.get(code) or re.sub(r" \(.*\)", "", lang.name)
        names[code] = lang.name if short.lower() in codes else short
        codes.setdefault(names[code].lower(), code)
        codes.setdefault(lang.name.lower(), code)
    # A code wins over a name spelt the same: "en" is English, though a language is called En.
    for code, lang in languages.items():
        codes.update({spelling: code for spelling in (lang.pt1, lang.pt2b, lang.pt3) if spelling})
    return {code: name if codes[name.lower()] == code else code for code, name in names.items()}, codes


def find_language(spelling: str) -> str | None:
    """The code for a name, code or locale such as `pt-BR`, in any letter case."""
    key = " ".join(spelling.lower().split())
    codes = _tables()[1]
    locale = _LOCALE.fullmatch(key)
    return codes.get(key) or (codes.get(locale[1]) if locale else None)


def language_code(spelling: str) -> str:
    if code := find_language(spelling):
        return code
    common = [name for code, name in _tables()[0].items() if len(code) == 2]
    near = difflib.get_close_matches(spelling.title(), common, n=1, cutoff=0.7)
    hint = f"did you mean {near[0]}?" if near else "give its English name or ISO 639 code"
    raise TagError(f"unknown language {spelling!r}; {hint}")


def language_name(code: str) -> str:
    """The name that stands in prompts. It always reads back as the same code."""
    return _tables()[0][code]
