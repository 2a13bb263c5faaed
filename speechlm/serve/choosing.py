"""The tag for a request that, as in OpenAI's API, need not say which language it is in."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from speechlm.audio import Audio
from speechlm.audio.tape import Tape
from speechlm.errors import TagError
from speechlm.inference.activity import RATE, detect_blocks
from speechlm.inference.engine import Limits
from speechlm.inference.identify import speech_language, text_language
from speechlm.inference.segmentation import clips
from speechlm.languages import language_code, language_name
from speechlm.serve.errors import Refusal
from speechlm.serve.service import Visit
from speechlm.tasks import Tag

_MOST_DOUBTFUL = 10  # clips that are passed over in search of it
_DOING = {"ASR": "transcribe", "S2TT": "translate", "TTS": "speak"}


def read_language(spelling: str, param: str) -> str:
    try:
        return language_code(spelling)
    except TagError as error:
        raise Refusal(str(error), "unknown_language", param=param) from None


def choose(visit: Visit, task: str, source: Any, spellings: Iterable[str | None], target: str | None = None) -> Tag:
    """`source` is a text or an upload, and `spellings` name the languages that it may be in."""
    catalog, into = visit.service.catalog, f" into {language_name(target)}" if target else ""

    def tag_for(code: str) -> Tag | None:
        # Speech that is already in the target language is written down as it is.
        return catalog.find(Tag(("ASR",), code) if code == target else Tag((task,), code, target))

    offered = [tag.source or "" for tag in catalog.offers if (tag.tasks, tag.target) == ((task,), target)]
    if not offered:
        raise Refusal(f"this model cannot {_DOING[task]}{into}", "unsupported_task")
    known = [*offered, *([target] if target and tag_for(target) else [])]
    named = [read_language(each, "language") for each in spellings if each and each.lower() != "auto"]
    tags = {code: tag for code in named or known if (tag := tag_for(code))}
    if not tags:
        problem = f"this model cannot {_DOING[task]} {_listed(named)}{into}"
    elif (language := _identified(visit, source, tags, closed=bool(named))) is None:
        problem = "the language cannot be told, so the request must give it"
    elif tag := tag_for(language):
        return tag
    else:
        problem = f"this seems to be {language_name(language)}, which this model cannot {_DOING[task]}{into}"
    raise Refusal(f"{problem}; it knows {_listed(known)}", "unsupported_language", param="language")


def _identified(visit: Visit, source: Any, tags: dict[str, Tag], *, closed: bool) -> str | None:
    languages = list(tags)
    if len(languages) == 1 and (closed or isinstance(source, str)):
        return languages[0]
    if isinstance(source, str):
        return visit.seat.call(lambda engine: text_language(engine, source, languages))
    # Transcripts tell languages apart more surely than translations do.
    tests = [visit.service.catalog.find(Tag(("ASR",), code)) or tag for code, tag in tags.items()]
    if not (clip := _first_speech(source, visit.seat.limits(tests[0]))):
        return languages[0]
    return visit.seat.call(lambda engine: speech_language(engine, clip, tests, closed=closed))


def _first_speech(source: Any, limits: Limits) -> Audio | None:
    """Up to a piece of it, and sure speech if there is any near the start, since a recording may open with music."""
    tape, sure, doubtful = Tape(source, RATE), list[Audio](), list[Audio]()
    for clip in clips(tape, detect_blocks(tape), limits):
        (doubtful if clip.doubtful else sure).append(clip.audio)
        if sum(part.seconds for part in sure) >= limits.segment_seconds / 2 or len(doubtful) >= _MOST_DOUBTFUL:
            break
    parts = [part.samples for part in sure or doubtful]
    return Audio(np.concatenate(parts), RATE).cut(0, limits.segment_seconds) if parts else None


def _listed(codes: Sequence[str]) -> str:
    return ", ".join(map(language_name, sorted(codes)))
