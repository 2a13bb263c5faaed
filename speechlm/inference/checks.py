"""Reasons to doubt a written text, whichever model wrote it."""

from speechlm.inference.results import Alternative, Problem
from speechlm.languages import language_name
from speechlm.tasks import Role, Tag
from speechlm.text.numbers import lost_numbers
from speechlm.text.sentences import split_sentences

NO_WORDS = Problem("no-speech", "no words could be made out in this sound")


def ending_problems(role: Role, ending: str | None) -> list[Problem]:
    if ending == "loop":
        return [Problem("loop", f"the {role} fell into a loop and was cut short")]
    if ending == "length":
        return [Problem("length", f"the {role} did not end by itself and was cut at its length limit")]
    return []


def translation_problems(source: str, text: str, tag: Tag) -> list[Problem]:
    problems = []
    # Scripts differ in characters a word or in bytes a word, but hardly ever in both.
    share = max(len(text) / max(1, len(source)), len(text.encode()) / max(1, len(source.encode())))
    fewer = len(split_sentences(text, len(text) + 1)) < len(split_sentences(source, len(source) + 1))
    if len(source) > 30 and share < (0.75 if fewer else 0.5):
        problems.append(Problem("mismatch", "the translation is so short that part of it may be missing"))
    if lost := lost_numbers(source, tag.source or "", text, tag.target or ""):
        problems.append(Problem("number", f"the translation lacks the number {', '.join(lost)}"))
    return problems


def other_language(what: str, found: str, asked: str) -> Problem:
    return Problem("language", f"the {what} seems to be {language_name(found)}, not {language_name(asked)}")


def distinct(choices: list[Alternative], nbest: int) -> tuple[Alternative, ...]:
    """The first `nbest` different texts, or none if only one is wanted."""
    first = {choice.text: choice for choice in choices[::-1]}
    return tuple(first[text] for text in dict.fromkeys(choice.text for choice in choices))[: nbest * (nbest > 1)]
