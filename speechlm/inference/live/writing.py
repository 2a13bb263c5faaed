"""The text of a stream: what is committed in the open window, and the draft that follows it."""

from collections.abc import Callable, Sequence

import regex

from speechlm.inference.engine import Piece
from speechlm.inference.live.policies import Draft, Policy
from speechlm.inference.results import Segment
from speechlm.inference.words import join_words, split_words
from speechlm.languages import UNSPACED
from speechlm.tasks import Tag

Ask = Callable[[Tag, Piece], Segment]

_LAST_MARKS = regex.compile(r"[\s\p{Sentence_Terminal}…,;:]+$")


def unfinished(text: str) -> str:
    """A model ends every text with a stop, whether or not its source has ended."""
    return _LAST_MARKS.sub("", text)


class Writing:
    def __init__(self, policy: Policy, language: str) -> None:
        self.policy, self.language = policy, language
        self.committed = ""
        self.tentative: list[str] = []  # each word has the space before it
        self.gap = ""  # what parts this window's text from the last one's

    @property
    def draft(self) -> str:
        return self.committed + "".join(self.tentative)

    @property
    def shown(self) -> str:
        text = "".join(self.policy.show(self.tentative))
        return self.gap + text if text and not self.committed else text

    def revise(self, text: str, read: int, ages: Sequence[float]) -> str:
        """Take a new draft, and give what the policy commits of it. `ages` is for the words of all of `text`."""
        words = self._after_committed(text)
        ages = [*[0.0] * len(words), *ages][len(ages) :]
        words = self._after_committed(unfinished(text))
        draft = Draft(words, self.tentative, len(split_words(self.committed, self.language)), read, ages[: len(words)])
        self.tentative = words
        return self.commit(min(self.policy.commit(draft), len(words) - 1))  # the last word may yet grow, or get a comma

    def commit(self, count: int) -> str:
        count = max(0, count)
        text, self.tentative = "".join(self.tentative[:count]), self.tentative[count:]
        gap = self.gap if text and not self.committed else ""
        self.committed += text
        return gap + text

    def close(self, text: str) -> str:
        """Commit the rest of the window's last answer."""
        self.tentative = self._after_committed(text)
        new = self.commit(len(self.tentative))
        if self.committed:
            self.committed, self.gap = "", "" if self.language in UNSPACED else " "
        return new

    def forget(self, count: int) -> None:
        """The first `count` words have left the window."""
        self.committed = join_words(split_words(self.committed, self.language)[count:], self.language).lstrip()

    def _after_committed(self, text: str) -> list[str]:
        if text[1:].startswith(self.committed[1:]) and text[:1].lower().startswith(self.committed[:1].lower()):
            rest = text[len(self.committed) :]
        else:  # the engine has spelt the prefix its own way
            words = split_words(text, self.language)[len(split_words(self.committed, self.language)) :]
            rest = join_words(["", *words], self.language)
        if self.language not in UNSPACED:
            return regex.findall(r"\s*\S+", rest)
        words = split_words(rest, self.language)
        return [" " * rest.startswith(" ") + words[0], *words[1:]] if words else []
