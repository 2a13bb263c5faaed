"""Which stages answer a tag as a stream, given what the model was trained on."""

from dataclasses import dataclass, replace

from speechlm.errors import OptionError, TagError
from speechlm.inference.engine import Engine
from speechlm.inference.live.policies import Policy, WaitForEnd, choose_policy
from speechlm.inference.options import Options
from speechlm.tasks import Tag


@dataclass(frozen=True)
class Route:
    """The tag of each stage that is used. The policy rules the last one that writes text."""

    policy: Policy
    listen: Tag | None = None
    translate: Tag | None = None
    speak: Tag | None = None


def plan(engine: Engine, tag: Tag, options: Options, policy: str | Policy | None, latency: str) -> Route:
    """Speech is transcribed and its text translated where a model can: a sentence then outlives its audio window."""

    def known(*tags: Tag) -> bool:
        try:
            return all(engine.chain(stage, replace(options, terms=None)) for stage in tags)
        except TagError:
            return False

    if not (tag.translates or "transcript" in tag.roles):
        raise TagError(f"a stream recognizes or translates (ASR, S2TT, S2ST or MT), and {tag} does neither")
    chosen = choose_policy(policy, latency)
    if isinstance(chosen, WaitForEnd):
        return Route(chosen)
    asr, mt = Tag(("ASR",), tag.source, plain=tag.plain), Tag(("MT",), tag.source, tag.target)
    written = replace(tag, tasks=("S2TT",)) if tag.speaks else tag
    speak = Tag(("TTS",), tag.target) if tag.speaks else None
    if not tag.hears:
        route = Route(chosen, None, mt, speak)
    elif chosen.drafts and tag.translates and "transcript" in engine.chain(tag, options).roles and known(asr, mt):
        route = Route(chosen, asr, mt, speak)
    else:
        route = Route(chosen, written, None, speak)
    if not known(*filter(None, (route.listen, route.translate, route.speak))):
        chosen = choose_policy(policy or "pause", latency)
        if chosen.drafts or not tag.hears:
            others = "pause, fixed or wait-for-end" if tag.hears else "wait-for-end"
            raise OptionError(
                f"the policy {chosen.name} needs a model that writes text and speaks it apart; use {others}"
            )
        return Route(chosen, tag)
    if chosen.attends and not engine.attends(route.translate or written, options):
        if policy is not None:
            raise OptionError(
                f"the policy {chosen.name} needs attention and word times, which this model lacks for {tag}"
            )
        return replace(route, policy=choose_policy(None, latency, attends=False))
    return route
