"""Dropping the rows that a teacher got wrong."""

import unicodedata
from collections.abc import Iterator, Sequence

from rapidfuzz.distance import Levenshtein

from speechlm.data.manifest import Row
from speechlm.inference.checks import other_language
from speechlm.inference.results import Problem
from speechlm.synthesis.drafts import SOURCE, TARGET, Draft, Names, alive, grouped
from speechlm.synthesis.plan import Plan
from speechlm.synthesis.teacher import Teacher
from speechlm.tasks import Tag
from speechlm.text.normalize import clean, plain
from speechlm.text.profiles import Profiles
from speechlm.text.spoken import spoken

_USUAL_RATIO = 2.5  # the limit for pairs with a made text, if none is given
_SLACK = 12  # letters by which any pair may differ: "Go." is "Allez-y !"
_WIDE = 2.5  # a Chinese, Japanese or Korean character says as much as this many letters


def _length(text: str) -> float:
    return sum(_WIDE if unicodedata.east_asian_width(char) == "W" else 1 for char in text)


def drop_uneven(drafts: Sequence[Draft], plan: Plan) -> None:
    for draft in alive(drafts):
        limit = plan.max_length_ratio or (_USUAL_RATIO if draft.wanted & {"text", "target_text"} else None)
        if limit and draft.row.text and draft.row.target_text:
            short, long = sorted(map(_length, (draft.row.text, draft.row.target_text)))
            if long > max(limit * short, short + _SLACK):
                draft.drop("length ratio", f"one side is {long / short:.1f} times as long as the other")


def doubt_languages(drafts: Sequence[Draft], profiles: Profiles) -> None:
    """A synthesizer reads out whatever it is given, so swapped columns would pass unnoticed."""
    for draft in drafts:
        for half in (SOURCE, TARGET):
            text, language = draft[half.text], draft[half.language]
            if not (text and half.audio in draft.wanted):
                continue
            if other := profiles.likelier(text, language):
                draft.doubts.append(other_language(half.text, other, language))
            elif profiles.foreign(text, language):
                draft.doubts.append(Problem("language", f"the {half.text} is in another language's letters"))


def drop_doubtful(drafts: Sequence[Draft], plan: Plan) -> None:
    for draft in alive(drafts):
        if draft.doubts and not plan.keep_doubtful:
            draft.drop("doubtful", draft.doubts[0].message)


def round_trips(row: Row, wanted: set[str], plan: Plan) -> Iterator[tuple[Tag, Names]]:
    """The tags that check what is made for a row, and the half that each reads."""
    translated = "target_text" in wanted and not row.target_audio and (row.text or "text" in wanted)
    if plan.max_translation_error is not None and translated:
        yield Tag(("MT",), row.target_language, row.language), TARGET
    for half in (SOURCE, TARGET):
        if plan.max_speech_error is not None and half.audio in wanted:
            yield Tag(("ASR",), getattr(row, half.language)), half


def drop_by_round_trip(drafts: Sequence[Draft], teacher: Teacher, half: Names, *, heard: bool) -> None:
    """Judge a half's speech by its transcript if `heard`, or else its text by translating it back."""
    plan = teacher.plan
    limit, kind = (plan.max_speech_error, "speech") if heard else (plan.max_translation_error, "translation")

    def tag_of(draft: Draft) -> Tag | None:
        trips = round_trips(draft.row, draft.wanted, plan)
        return next((tag for tag, read in trips if read is half and tag.hears == heard), None)

    for tag, group in grouped(drafts, tag_of):
        for draft, result in teacher.ask(tag, half, group):
            original = draft[half.text if heard else SOURCE.text]
            error = (speech_error if heard else translation_error)(
                original, result.text, tag.target or tag.source or ""
            )
            if limit is not None and error > limit:
                draft.drop(f"{kind} error", f"{error:.2f}: it came back as {result.text!r}")


def speech_error(original: str, transcript: str, language: str) -> float:
    """The share of characters that differ, with numbers in words."""
    return Levenshtein.normalized_distance(*(plain(spoken(clean(text), language)) for text in (original, transcript)))


def translation_error(original: str, back: str, language: str) -> float:
    from sacrebleu import sentence_chrf

    return 1 - sentence_chrf(plain(back), [plain(original)]).score / 100
