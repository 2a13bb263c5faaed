"""A SimulEval agent for S2ST.

simuleval --agent inference/simuleval_speech_to_speech.py --tag "[S2ST French English]" \\
    --source clips.txt --target references.txt --source-segment-size 100 --output scores
"""

from simuleval.utils import entrypoint

from speechlm.evaluation.simuleval_agents import SpeechToSpeech

entrypoint(SpeechToSpeech)
