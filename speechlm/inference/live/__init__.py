"""Answering speech or text while it is still arriving."""

from speechlm.inference.live.events import Event
from speechlm.inference.live.policies import POLICIES, Draft, Policy, choose_policy
from speechlm.inference.live.stream import Stream

__all__ = ["POLICIES", "Draft", "Event", "Policy", "Stream", "choose_policy"]
