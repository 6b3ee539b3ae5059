"""An agent with no usage shows unrecorded calls only while its trace has no call that could be its own."""

from otelcost.core import traits
from otelcost.core.observations import Call

_AGENT = traits.AGENT_SIGN
NO_AGENTS_CALL = _AGENT | traits.EMBEDDING


def without_idle_agents(calls: list[Call]) -> list[Call]:
    """Of a whole trace."""
    others = _others(calls)
    return others if len(others) < len(calls) and _own(others) else calls


def _others(calls: list[Call]) -> list[Call]:
    return [call for call in calls if not call.claim.traits & _AGENT]


def _own(calls: list[Call]) -> int:
    return sum(not call.claim.traits & NO_AGENTS_CALL for call in calls)


class IdleAgents:
    """`without_idle_agents` for a trace that changes."""

    __slots__ = ("_agents", "_own")

    def __init__(self) -> None:
        self._agents: dict[str, Call] = {}
        self._own = 0

    def follow(self, before: list[Call], after: list[Call]) -> tuple[list[Call], list[Call]]:
        old, new = _others(before), _others(after)
        were_shown, self._own = not self._own, self._own + _own(new) - _own(old)
        hidden = list(self._agents.values()) if were_shown and self._own else []
        for call in before if len(old) < len(before) else ():
            self._agents.pop(call.span_id, None)
        if len(new) < len(after):
            self._agents.update({call.span_id: call for call in after if call.claim.traits & _AGENT})
        if self._own:
            return old + hidden, new
        return (before, after) if were_shown else (old, [*new, *self._agents.values()])
