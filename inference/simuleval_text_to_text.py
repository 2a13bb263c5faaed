"""A SimulEval agent for word-by-word MT.

simuleval --agent inference/simuleval_text_to_text.py --tag "[MT French English]" \\
    --source sentences.txt --target references.txt
"""

from simuleval.utils import entrypoint

from speechlm.evaluation.simuleval_agents import TextToText

entrypoint(TextToText)
