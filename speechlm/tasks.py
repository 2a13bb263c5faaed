"""Tags: which tasks are asked for, in which languages, and which trained chain answers them."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from speechlm.errors import TagError
from speechlm.languages import find_language, language_code, language_name

Role = Literal["transcript", "translation", "speech"]

ROLES: dict[str, Role] = {
    "ASR": "transcript",
    "S2TT": "translation",
    "MT": "translation",
    "S2ST": "speech",
    "TTS": "speech",
    "VC": "speech",
}
# A chain is any selection, in order, from one of these.
_CHAINS = (("ASR", "S2TT", "S2ST"), ("MT", "TTS"), ("VC",))
_ALIASES = {"AST": "S2TT"}
_TRANSLATING = {"S2TT", "S2ST", "MT"}


@dataclass(frozen=True)
class Tag:
    """Tasks, in the order that their parts are written, and ISO codes. `plain` text has no case or punctuation."""

    tasks: tuple[str, ...]
    source: str | None = None
    target: str | None = None
    plain: bool = False

    def __str__(self) -> str:
        languages = [language_name(code) for code in (self.source, self.target) if code]
        return f"[{' '.join([*self.tasks, *languages, *['plain'] * self.plain])}]"

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple(ROLES[task] for task in self.tasks)

    @property
    def hears(self) -> bool:
        """Whether the input is speech rather than text."""
        return self.tasks[0] not in ("MT", "TTS")

    @property
    def speaks(self) -> bool:
        return "speech" in self.roles

    @property
    def translates(self) -> bool:
        return not _TRANSLATING.isdisjoint(self.tasks)

    @property
    def converts_voice(self) -> bool:
        return self.tasks == ("VC",)

    def roles_for(self, asked: "Tag") -> tuple[Role, ...]:
        """The parts of this chain that are written to answer `asked`: all up to the last that it wants."""
        return self.roles[: self.tasks.index(asked.tasks[-1]) + 1]

    def language_of(self, role: Role) -> str | None:
        return self.source if role == "transcript" else self.target or self.source


VOICE_CONVERSION = Tag(("VC",))


def parse_tag(text: str | Tag) -> Tag:
    """Read `[ASR S2TT English French]`, `s2tt en fr` and the like."""
    if isinstance(text, Tag):
        return text
    words = re.sub(r"[\[\],]|->|→", " ", text).split()
    plain = len(words) > 1 and words[-1].lower() == "plain"
    words = words[: len(words) - plain]
    tasks = [_ALIASES.get(word.upper(), word.upper()) for word in words]
    count = next((i for i, task in enumerate(tasks) if task not in ROLES), len(tasks))
    if count == 0:
        raise TagError(_unknown_task(words[0]) if words else "the tag is empty; try [ASR English]")
    # "mt" and "ast" are languages too, so the longest run of tasks is not always the right reading.
    errors = []
    for end in range(count, 0, -1):
        try:
            return replace(_tag(tuple(tasks[:end]), words[end:]), plain=plain)
        except TagError as error:
            errors.append(error)
    if len(words) == 1:  # which is what a shell leaves of a tag that has no quotes
        raise TagError(f"{errors[0]}; on a command line, put the whole tag in quotes")
    raise errors[0]


def _unknown_task(word: str) -> str:
    near = difflib.get_close_matches(word.upper(), ROLES, n=1)
    hint = f"did you mean {near[0]}? The" if near else "the"
    return f"unknown task {word!r}; {hint} tasks are {', '.join(ROLES)}"


def parse_chain(text: str) -> tuple[str, ...]:
    """Tasks with no languages, such as `ASR S2TT`."""
    tasks = tuple(_ALIASES.get(word, word) for word in text.upper().split())
    if unknown := [task for task in tasks if task not in ROLES]:
        raise TagError(_unknown_task(unknown[0]))
    if not (tasks and any(_is_selection(tasks, chain) for chain in _CHAINS)):
        raise TagError(f"{' '.join(tasks)} is not a chain; tasks go in the order ASR S2TT S2ST, or MT TTS")
    return tasks


def _tag(tasks: tuple[str, ...], words: list[str]) -> Tag:
    name = " ".join(parse_chain(" ".join(tasks)))
    languages = _languages(words)
    if languages[1:2] == ["to"] and len(languages) == 3:  # "English to French", where "to" reads as Tonga's code
        del languages[1]
    if tasks == ("VC",) and len(languages) < 2:
        return Tag(tasks)
    if not Tag(tasks).translates:
        if len(languages) != 1:
            raise TagError(f"{name} takes one language, as in [{name} English]")
    elif len(set(languages)) != 2 or len(languages) != 2:
        raise TagError(f"{name} takes two different languages, as in [{name} English French]")
    return Tag(tasks, languages[0], languages[1] if languages[1:] else None)


def _languages(words: list[str]) -> list[str]:
    """Names may have several words, so the longest known one is taken each time."""
    if not words:
        return []
    for end in range(min(len(words), 8), 0, -1):
        if code := find_language(" ".join(words[:end])):
            return [code, *_languages(words[end:])]
    if re.match(r"s2|s\w?tt", words[0], re.IGNORECASE):
        raise TagError(_unknown_task(words[0]))
    return [language_code(words[0])]


def _is_selection(wanted: Sequence[str], chain: Sequence[str]) -> bool:
    rest = iter(chain)
    return all(task in rest for task in wanted)


def best_chain(tag: Tag, known: Iterable[Tag], *, direct: bool = False) -> Tag:
    """The trained tag to prompt with; decoding stops after the last part that `tag` asks for.

    Each part written on the way makes the next one better, so the chain with most of them wins.
    """
    known = list(known)
    fitting = [
        chain
        for chain in known
        if _is_selection(tag.tasks, chain.tasks)
        and (chain.hears, chain.source, chain.target, chain.plain) == (tag.hears, tag.source, tag.target, tag.plain)
        and (chain == tag or not direct)
    ]
    if not fitting:
        raise TagError(f"this model was not trained on {tag}; it knows {', '.join(map(str, known))}")
    return max(fitting, key=lambda chain: (chain.tasks.index(tag.tasks[-1]), -len(chain.tasks)))
