"""Which of the user's terms go into a piece's prompt."""

from collections.abc import Sequence

from rapidfuzz import fuzz

from speechlm.text.normalize import clean, plain

_NEAR = 80  # percent; inflections and the speller's slips must still match


def relevant_terms(terms: Sequence[str], source: str | None) -> list[str]:
    """The target side of each `source=target` whose source is in the piece, and every term that has no source.

    `source` is None for speech that the model cannot spell; then all of them are shown.
    """
    said = None if source is None else plain(source)
    chosen = []
    for term in terms:
        wanted, _, target = term.rpartition("=")
        wanted = plain(wanted)
        if not wanted or said is None or fuzz.partial_ratio(f" {wanted}", f" {said}".ljust(len(wanted) + 1)) >= _NEAR:
            chosen.append(clean(target))
    return list(dict.fromkeys(chosen))
