"""Digits and symbols written out as they are said, for speech that is made from text."""

from dataclasses import dataclass
from functools import cache

import regex
from unicode_rbnf import FormatPurpose, RbnfEngine


@dataclass(frozen=True)
class Wording:
    """What CLDR's number rules leave out. A noun is `singular/plural`."""

    decimal_mark: str
    point: str
    minus: str
    to: str
    ordinal_suffix: str
    symbols: dict[str, str]
    nouns: dict[str, str]
    cent: str
    of: str = ""  # between "million" and what it counts


def _table(text: str) -> dict[str, str]:
    return dict(entry.strip().split(" ", 1) for entry in text.split(","))


_WORDINGS = {
    "en": Wording(
        ".",
        "point",
        "minus",
        "to",
        "st|nd|rd|th",
        _table("& and, + plus, = equals, @ at, # number, × times, ÷ divided by, / slash, . dot, § section, ~ about"),
        _table(
            "$ dollar/dollars, € euro/euros, £ pound/pounds, ¥ yen/yen, % percent/percent, ° degree/degrees,"
            "°C degree Celsius/degrees Celsius, °F degree Fahrenheit/degrees Fahrenheit, km kilometer/kilometers,"
            "km/h kilometer per hour/kilometers per hour, mph mile per hour/miles per hour, kg kilogram/kilograms,"
            "cm centimeter/centimeters, mm millimeter/millimeters"
        ),
        "cent/cents",
    ),
    "fr": Wording(
        ",",
        "virgule",
        "moins",
        "à",
        "ère|ème|er|re|e",
        _table(
            "& et, + plus, = égale, @ arobase, # numéro, × fois, ÷ divisé par, / slash, . point, § paragraphe,~ environ"
        ),
        _table(
            "$ dollar/dollars, € euro/euros, £ livre/livres, ¥ yen/yens, % pour cent/pour cent, ° degré/degrés,"
            "°C degré Celsius/degrés Celsius, °F degré Fahrenheit/degrés Fahrenheit, km kilomètre/kilomètres,"
            "km/h kilomètre heure/kilomètres heure, kg kilo/kilos, cm centimètre/centimètres,"
            "mm millimètre/millimètres"
        ),
        "centime/centimes",
        "de",
    ),
}
_CURRENCIES = "$€£¥"
_FRACTIONS = {
    "en": _table("1/2 one half, 1/3 one third, 2/3 two thirds, 1/4 one quarter, 3/4 three quarters"),
    "fr": _table("1/2 un demi, 1/3 un tiers, 2/3 deux tiers, 1/4 un quart, 3/4 trois quarts"),
}
_FRACTION_SIGNS = str.maketrans({"½": " 1/2", "⅓": " 1/3", "⅔": " 2/3", "¼": " 1/4", "¾": " 3/4"})
_LONGEST_NUMBER = 15  # digits; a longer run is an identifier, and is read digit by digit
_GROUPED = regex.compile(r"(?<![\d.,])[1-9]\d{0,2}([ .,'])\d{3}(?:\1\d{3})*(?!\d)")


@cache
def _engine(language: str) -> RbnfEngine | None:
    return RbnfEngine.for_language(language) if language in RbnfEngine.get_supported_languages() else None


def spoken(text: str, language: str) -> str:
    """`It costs $3.50.` becomes `It costs three dollars fifty cents.`

    English and French get times, money, ordinals and symbols; other languages in CLDR get whole numbers.
    """
    engine = _engine(language)
    if engine is None:
        return text
    if language in _WORDINGS:
        text = _Reader(engine, language).read(text)
    text = _GROUPED.sub(lambda found: found[0].replace(found[1], ""), text)
    text = " ".join(regex.sub(r"\d+", lambda found: f" {_whole(engine, found[0])} ", text).split())
    return regex.sub(r"(?<=[(\[]|\w-) | (?=[.,)\]](?!\w)|-\w)", "", text)


def _digits(engine: RbnfEngine, digits: str) -> str:
    return " ".join(engine.format_number(int(digit)).text for digit in digits)


def _whole(engine: RbnfEngine, digits: str) -> str:
    if digits.startswith("0") or len(digits) > _LONGEST_NUMBER:
        return _digits(engine, digits)
    return str(engine.format_number(int(digits)).text)


class _Reader:
    """The patterns of a language that has a `Wording`."""

    def __init__(self, engine: RbnfEngine, language: str) -> None:
        self.engine, self.language, self.words = engine, language, _WORDINGS[language]

    def read(self, text: str) -> str:
        words = self.words
        group = "," if words.decimal_mark == "." else "[ .]"
        number = rf"(?<!\d)(?:[1-9]\d{{0,2}}(?:{group}\d{{3}}){{1,4}}(?!\d)|\d++)(?:[{words.decimal_mark}.]\d++){{0,4}}"
        nouns = "|".join(map(regex.escape, sorted(words.nouns, key=len, reverse=True)))
        scale = r"(?P<scale> (?:thousand|[mb]illions?|trillion|milliards?)\b)?"
        clock = (
            r"(?::| ?h ?(?=\d))([0-5]\d)\b|\b([01]?\d|2[0-4]) ?h\b" if self.language == "fr" else r":([0-5]\d)(?!\d)"
        )
        rules = (
            (r"(?<![\d/])\d/\d(?![\d/])", lambda found: _FRACTIONS[self.language].get(found[0], found[0])),
            (r"(?<![\d-])(?<=^|\D)\d+(?:-\d+){2,}|\b\d{3}-\d{4}\b", self._identifier),
            (r"(?<=\d)[-–](?=\d)", f" {words.to} "),
            (rf"(?<=^|[ (])-(?=[{_CURRENCIES}]?\d)", f"{words.minus} "),
            (rf"\b([01]?\d|2[0-4]){clock}", self._time),
            (rf"(?P<noun>[{_CURRENCIES}])(?P<number>{number}){scale}", self._amount),
            (rf"(?P<number>{number}){scale} ?(?P<noun>{nouns})(?!\p{{L}})", self._amount),
            (rf"\b(\d{{1,9}})({words.ordinal_suffix})\b", self._ordinal),
            (r"(?<![\d.,])\b(1[1-9]\d\d|20\d\d|\d0(?=s))(s?)\b(?![.,]\d)", self._year),
            (number, lambda found: f" {self._number(found[0])} "),
            (r"(?<=\w)\.(?=(?:com|org|net|edu|gov|io|fr|uk)\b)|[&+=@#×÷/§~]", self._symbol),
            (rf"[{_CURRENCIES}%]", lambda found: f" {words.nouns[found[0]].split('/')[1]} "),
            (r"[*_|\\^<>{}]", " "),
        )
        text = text.translate(_FRACTION_SIGNS)
        for pattern, replacement in rules:
            text = regex.sub(pattern, replacement, text)
        return text

    def _symbol(self, found: regex.Match[str]) -> str:
        return f" {self.words.symbols[found[0]]} "

    def _identifier(self, found: regex.Match[str]) -> str:
        return ", ".join(_digits(self.engine, part) for part in found[0].split("-"))

    def _parts(self, written: str) -> list[str]:
        """The whole part, then each run of decimals."""
        group = "," if self.words.decimal_mark == "." else r" |\.(?=\d{3}(?!\d))"
        return regex.split(r"[.,]", regex.sub(group, "", written))

    def _number(self, written: str) -> str:
        whole, *decimals = self._parts(written)
        read = _digits if self.language == "en" else _whole
        return f" {self.words.point} ".join([_whole(self.engine, whole), *(read(self.engine, d) for d in decimals)])

    def _count(self, written: str, noun: str) -> str:
        return f"{self._number(written)} {noun.split('/')[written != '1']}"

    def _amount(self, found: regex.Match[str]) -> str:
        noun = self.words.nouns[found["noun"]]
        if found["scale"]:
            counted = regex.sub(r"^de (?=[aeiou])", "d'", f"{self.words.of} {noun.split('/')[1]}")
            return f" {self._number(found['number'])}{found['scale']} {counted} "
        whole, *decimals = self._parts(found["number"])
        if found["noun"] in _CURRENCIES and [len(run) for run in decimals] == [2]:
            amounts = [(whole.lstrip("0"), noun), (decimals[0].lstrip("0"), self.words.cent)]
            if said := " ".join(self._count(*amount) for amount in amounts if amount[0]):
                return f" {said} "
        return f" {self._count(found['number'], noun)} "

    def _ordinal(self, found: regex.Match[str]) -> str:
        result = self.engine.format_number(int(found[1]), FormatPurpose.ORDINAL)
        gender = "feminine" if found[2] in ("re", "ère") else "masculine"
        return str(result.text_by_ruleset.get(f"spellout-ordinal-{gender}", result.text))

    def _year(self, found: regex.Match[str]) -> str:
        if self.language != "en":
            return found[0]
        year = str(self.engine.format_number(int(found[1]), FormatPurpose.YEAR).text)
        return regex.sub("y$", "ie", year) + "s" if found[2] else year

    def _time(self, found: regex.Match[str]) -> str:
        hours, minutes = int(found[1] or found[3]), int(found[2] or 0)
        hour, minute = (str(self.engine.format_number(value).text) for value in (hours, minutes))
        if self.language == "fr":
            return f"{regex.sub('un$', 'une', hour)} heure{'s' * (hours > 1)} {minute if minutes else ''} "
        if not minutes:
            return f"{hour} " if regex.match(r"(?i) ?[ap]\.?m\b", found.string, pos=found.end()) else f"{hour} o'clock "
        return f"{hour} {'oh ' * (minutes < 10)}{minute} "
