"""An agent with no usage shows unrecorded calls only while its trace has no call at all."""

from otelcost.core import traits
from otelcost.core.observations import Call

_AGENT = traits.AGENT_SIGN


def without_idle_agents(calls: list[Call]) -> list[Call]:
    """Of a whole trace."""
    return [call for call in calls if not call.claim.traits & _AGENT] or calls


class IdleAgents:
    """`without_idle_agents` for a trace that changes."""

    __slots__ = ("_agents", "_others")

    def __init__(self) -> None:
        self._agents: dict[str, Call] = {}
        self._others = 0

    def follow(self, before: list[Call], after: list[Call]) -> tuple[list[Call], list[Call]]:
        old, new = ([call for call in calls if not call.claim.traits & _AGENT] for calls in (before, after))
        were_shown, self._others = not self._others, self._others + len(new) - len(old)
        hidden = list(self._agents.values()) if were_shown and self._others else []
        for call in before if len(old) < len(before) else ():
            self._agents.pop(call.span_id, None)
        if len(new) < len(after):
            self._agents.update({call.span_id: call for call in after if call.claim.traits & _AGENT})
        if self._others:
            return old + hidden, new
        return (before, after) if were_shown else (old, list(self._agents.values()))
