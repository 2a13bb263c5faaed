"""A SimulEval agent for ASR and S2TT.

simuleval --agent inference/simuleval_speech_to_text.py --tag "[S2TT French English]" \\
    --source clips.txt --target references.txt --source-segment-size 100
"""

from simuleval.utils import entrypoint

from speechlm.evaluation.simuleval_agents import SpeechToText

entrypoint(SpeechToText)
