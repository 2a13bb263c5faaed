"""Which stages answer a tag as a stream, given what the model was trained on."""

from dataclasses import dataclass, replace

from speechlm.errors import OptionError, TagError
from speechlm.inference.jobs import Call
from speechlm.inference.live.policies import Policy, WaitForEnd, choose_policy
from speechlm.tasks import Tag


@dataclass(frozen=True)
class Route:
    """The tag of each stage that is used. The policy rules the last one that writes text."""

    policy: Policy
    listen: Tag | None = None
    translate: Tag | None = None
    speak: Tag | None = None


def plan(call: Call, policy: str | Policy | None, latency: str) -> Route:
    """Speech is transcribed and its text translated where a model can: a sentence then outlives its audio window."""
    tag, chosen = call.tag, choose_policy(policy, latency, speaks=call.tag.speaks)
    if not (tag.translates or "transcript" in tag.roles):
        raise TagError(f"a stream recognizes or translates (ASR, S2TT, S2ST or MT), and {tag} does neither")
    if isinstance(chosen, WaitForEnd):
        return Route(chosen)
    speak = Tag(("TTS",), tag.target) if tag.speaks else None
    if not tag.hears or (chosen.drafts and call.regroups):
        writes = Tag(("MT",), tag.source, tag.target, tag.plain)
        route = Route(chosen, Tag(("ASR",), tag.source) if tag.hears else None, writes, speak)
    else:
        writes = replace(tag, tasks=("S2TT",)) if tag.speaks else tag
        route = Route(chosen, writes, None, speak)
    if speak and not call.knows(writes, speak):
        return _in_one_call(tag, choose_policy(policy or "pause", latency))
    if chosen.attends and not call.engine.attends(writes, call.options):
        if policy is not None:
            raise OptionError(f"the policy {chosen.name} needs attention and word times; this model lacks them")
        return replace(route, policy=choose_policy(None, latency, attends=False))
    return route


def _in_one_call(tag: Tag, policy: Policy) -> Route:
    """A model that cannot speak a given text can only answer whole windows."""
    if policy.drafts or not tag.hears:
        others = "pause, fixed or wait-for-end" if tag.hears else "wait-for-end"
        raise OptionError(f"the policy {policy.name} needs a model with S2TT or MT, and TTS; use {others}")
    return Route(policy, tag)
