"""Which metric compares what with what."""

from collections.abc import Iterator, Sequence

from speechlm.evaluation import metrics
from speechlm.evaluation.hypotheses import Hypothesis
from speechlm.evaluation.metrics import Measure, Pair
from speechlm.evaluation.protocols import Normalizer, Protocol
from speechlm.tasks import Tag
from speechlm.text.normalize import plain

_Compared = tuple[str | None, str | None, str]  # a reference, a hypothesis and their language


def measure(tag: Tag, hypotheses: Sequence[Hypothesis], protocol: Protocol) -> dict[str, Measure]:
    """Each metric, over the rows that have both its part and its reference."""
    return dict(_measures(tag, hypotheses, protocol))


def _measures(tag: Tag, rows: Sequence[Hypothesis], protocol: Protocol) -> Iterator[tuple[str, Measure]]:
    tokenizer = protocol.tokenizers.get(tag.target or "", "13a")
    transcripts = [(row.source_text, row.transcript, row.language) for row in rows]
    if pairs := _pairs(transcripts, _in_words(protocol, protocol.transcript)):
        yield "wer", metrics.error_rate(pairs)
        yield "cer", metrics.error_rate(_pairs(transcripts, protocol.transcript), characters=True)
    translations = [(row.reference_translation, row.translation, row.output_language) for row in rows]
    if pairs := _pairs(translations, protocol.translation):
        yield "bleu", metrics.bleu(pairs, tokenizer)
        yield "chrf", metrics.chrf(pairs, protocol.chrf_word_order)
    meant = [(_meant(tag, row), row.recognized, row.output_language) for row in rows]
    if pairs := _pairs(meant, _in_words(protocol, protocol.speech)):
        yield "asr_wer", metrics.error_rate(pairs)
    heard = [(row.reference_translation, row.recognized, row.output_language) for row in rows]
    if pairs := _pairs(heard, protocol.speech):
        yield "asr_bleu", metrics.bleu(pairs, tokenizer)
    for name in ("voice_similarity", "mos"):
        if values := [value for row in rows if (value := getattr(row, name)) is not None]:
            yield name, metrics.mean(values)
    for name in dict.fromkeys(name for row in rows for name in row.lags):
        yield name, metrics.mean([row.lags[name] for row in rows if name in row.lags])


def _pairs(compared: Sequence[_Compared], normalize: Normalizer) -> list[Pair]:
    return [
        (normalize(reference, language), normalize(hypothesis, language))
        for reference, hypothesis, language in compared
        if reference and hypothesis is not None
    ]


def _in_words(protocol: Protocol, normalize: Normalizer) -> Normalizer:
    return lambda text, language: protocol.words(normalize(text, language), language)


def _meant(tag: Tag, row: Hypothesis) -> str | None:
    """The text that the speech should say. A model that wrote nothing must not score a perfect rate by silence."""
    if not tag.target:
        return row.source_text
    if row.translation is None:
        return None
    if plain(row.translation):
        return row.translation
    return row.reference_translation or row.source_text or "unsaid"  # with no text at all, one word is missed
