"""A page for reading and listening. It has no scripts, and loads nothing but the sound beside it."""

import json
from html import escape

from speechlm.evaluation.hypotheses import Hypothesis
from speechlm.evaluation.report import Report

_STYLE = """
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
pre { overflow-x: auto; font-size: 13px }
section { border-top: 1px solid #8886 }
h2 { font-size: 1rem; margin-bottom: 0 }
dl { display: grid; grid-template-columns: 11rem 1fr; gap: .25rem 1rem; align-items: center }
dt { opacity: .7 }
dd { margin: 0; overflow-wrap: anywhere }
"""


def page(report: Report) -> str:
    title = escape(report.settings["tag"])
    settings = json.dumps(report.settings, indent=2, ensure_ascii=False)
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title>\n<style>{_STYLE}</style>\n<h1>{title}</h1>",
            f"<pre>{escape(report.table())}</pre>",
            *(f"<p>{escape(note)}</p>" for note in report.notes),
            f"<details><summary>Settings</summary><pre>{escape(settings)}</pre></details>",
            *map(_section, report.hypotheses),
            "</html>\n",
        ]
    )


def _section(row: Hypothesis) -> str:
    entries = {
        "Source": _player(row.source_audio),
        "Source text": _text(row.source_text),
        "Transcript": _text(row.transcript),
        "Reference translation": _text(row.reference_translation),
        "Translation": _text(row.translation),
        "Output": _player(row.audio),
        "Recognized": _text(row.recognized),
        "Voice similarity": _number(row.voice_similarity),
        "MOS": _number(row.mos),
        "Model-labelled": _text(", ".join(row.model_labelled) or None),
        "Warnings": _text("; ".join(warning["message"] for warning in row.warnings) or None),
        "Error": _text(row.error),
    }
    items = "".join(f'<dt>{name}</dt><dd dir="auto">{html}</dd>' for name, html in entries.items() if html)
    return f"<section><h2>{row.number}. {escape(row.id or row.where)}</h2><dl>{items}</dl></section>"


def _text(text: str | None) -> str | None:
    return None if text is None else escape(text) or "<i>empty</i>"


def _number(value: float | None) -> str | None:
    return None if value is None else f"{value:.2f}"


def _player(path: str | None) -> str | None:
    return path and f'<audio controls preload="none" src="{escape(path)}"></audio>'
