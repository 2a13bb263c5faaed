"""Scoring a model on a manifest."""

from speechlm.evaluation.cases import usable
from speechlm.evaluation.comparison import Comparison, compare
from speechlm.evaluation.evaluator import evaluate
from speechlm.evaluation.report import Report

__all__ = ["Comparison", "Report", "compare", "evaluate", "usable"]
