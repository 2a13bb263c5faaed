"""Streams as SimulEval agents. SimulEval needs an environment of its own, so nothing else imports this module."""

from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np
from simuleval import agents
from simuleval.data.segments import SpeechSegment

import speechlm
from speechlm.errors import TagError
from speechlm.inference.activity import RATE
from speechlm.inference.live import Event, Stream
from speechlm.inference.live.policies import LATENCIES
from speechlm.inference.live.sources import joined
from speechlm.tasks import parse_tag


class _StreamAgent(agents.GenericAgent):
    def __init__(self, args: Namespace) -> None:
        self.tag = tag = parse_tag(args.tag)
        if (tag.hears, tag.speaks) != (self.source_type == "speech", self.target_type == "speech"):
            raise TagError(f"this agent turns {self.source_type} into {self.target_type}, and {tag} does not")
        self.model = speechlm.load(args.model, device=args.device)
        super().__init__(args)
        self._open(RATE).warm_up()

    @staticmethod
    def add_args(parser: ArgumentParser) -> None:
        parser.add_argument("--tag", required=True, help='The task and its languages, such as "[S2TT French English]".')
        parser.add_argument("--model", help="A model folder, a hub name or cascade. Default: the bundled starter.")
        parser.add_argument("--policy", help="A policy, with any settings, such as wait-k:k=5.")
        # Not --latency, which SimulEval takes as short for its own --latency-metrics.
        parser.add_argument("--preset", choices=LATENCIES, default="medium", help="The policy's latency.")

    def reset(self) -> None:
        super().reset()
        self._stream: Stream | None = None

    def policy(self) -> Any:
        """It is called once for each segment, so the call for the last one writes everything that is left."""
        states, last = self.states, self.states.source_finished
        new, states.source = states.source, []
        self._stream = self._stream or self._open(states.source_sample_rate or RATE)
        chunk = " ".join(new) if self.source_type == "text" else np.array(new, np.float32)
        if not isinstance(chunk, str) and chunk.ndim > 1:
            chunk = chunk.mean(1)
        content = self._content(list(self._stream.feed(chunk, last=last)), last)
        return agents.ReadAction() if content is None else agents.WriteAction(content, finished=last)

    def _open(self, rate: int) -> Stream:
        return self.model.stream(self.tag, rate=rate, policy=self.args.policy, latency=self.args.preset)

    def _content(self, events: list[Event], last: bool) -> Any:
        text = "".join(event.committed for event in events).strip()
        return text if text or last else None


class SpeechToText(_StreamAgent):
    source_type, target_type = "speech", "text"


class TextToText(_StreamAgent):
    source_type, target_type = "text", "text"


class SpeechToSpeech(_StreamAgent):
    source_type, target_type = "speech", "speech"

    def _content(self, events: list[Event], last: bool) -> Any:
        samples = joined([event.audio.samples for event in events if event.audio]).tolist()
        rate = self.model.engine.sample_rate
        return SpeechSegment(content=samples, sample_rate=rate, finished=last) if samples or last else None
