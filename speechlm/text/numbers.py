"""Whether a translation has kept the numbers of its source."""

from itertools import pairwise

import regex
from text_to_num import alpha2digit

from speechlm.text.normalize import plain
from speechlm.text.spoken import spoken

_PARSED = {"de", "en", "es", "fr", "it", "nl", "pt"}  # the languages whose number words text2num reads
_NUMBER = regex.compile(r"\d{1,3}(?:[ ,.]\d{3})+(?!\d)|\d+")


def _values(text: str) -> list[str]:
    return [regex.sub(r"\D", "", number).lstrip("0") for number in _NUMBER.findall(text)]


def _in_digits(text: str, language: str) -> str:
    return str(alpha2digit(text, language, threshold=0)) if language in _PARSED else text


def lost_numbers(source: str, source_language: str, target: str, target_language: str) -> list[str]:
    """The numbers of `source`, in digits or in words, that `target` has in neither form."""
    # A number under ten in words is mostly an article or an idiom: "un livre neuf" has none.
    in_words = [value for value in _values(_in_digits(source, source_language)) if len(value) > 1]
    wanted = [value for value in dict.fromkeys([*_values(source), *in_words]) if value]
    converted = _in_digits(target, target_language)
    runs = [run.lstrip("0") for run in regex.findall(r"\d+", converted)]
    # A year is said as two numbers in English and as one in French.
    kept = {*_values(target), *_values(converted), *runs, *(a + b for a, b in pairwise(runs))}
    kept |= {half for value in kept if len(value) == 4 for half in (value[:2], value[2:])}
    kept |= {str(int(hour) - 12) for hour in regex.findall(r"\b(1[3-9]|2[0-4]) ?[h:]", target)}
    if regex.search(r"(?i)\d ?p\.?m\b", target):
        kept |= {str(int(hour) + 12) for hour in runs if 0 < len(hour) <= 2}
    said = f" {plain(target)} "
    return [value for value in wanted if value not in kept and f" {plain(spoken(value, target_language))} " not in said]
