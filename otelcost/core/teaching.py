"""What a user has said about an emitter, under `emitters` in the config."""

from typing import NamedTuple

from otelcost.core import traits

IGNORE, MODEL = "ignore", "model"

_LEFT_OUT = traits.OMITS_CACHE | traits.OMITS_WRITES | traits.OMITS_INPUT | traits.OMITS_THOUGHTS


class Teaching(NamedTuple):
    scope: str = "*"  # its name, or the start of it and then *
    units: tuple[tuple[str, str], ...] = ()  # attributes, each with the count that it holds, MODEL or IGNORE
    input_includes_cache: bool | None = None
    output_includes_reasoning: bool | None = None
    caching: bool = True
    omits_zeros: bool = False
    costs_are_charges: bool | None = None
    streams: bool = True
    model_calls: bool = True

    @property
    def settles(self) -> int:
        """The traits that it lifts, also from calls that were stored before it was said."""
        return (
            (0 if self.caching else traits.CACHE_DOUBTS)
            | (traits.OMITS_INPUT | traits.CACHE_UNPLACED if self.input_includes_cache else 0)
            | (_LEFT_OUT if self.omits_zeros else 0)
            | (0 if self.costs_are_charges is None else traits.COST_UNPROVEN)
            | (0 if self.streams else traits.GUESSED)
            | (traits.OMITS_THOUGHTS if self.output_includes_reasoning else 0)
        )


Teachings = tuple[Teaching, ...]
UNTAUGHT = Teaching()


def own_scope(scope: str) -> str:
    """Without the note that keeps its logs, outer spans or signs apart from its other spans."""
    return scope.partition(" (")[0]


def teaching_for(scope: str, teachings: Teachings) -> Teaching:
    """The most specific one."""
    scope = own_scope(scope)
    covering = (
        each
        for each in teachings
        if each.scope == scope or (each.scope.endswith("*") and scope.startswith(each.scope[:-1]))
    )
    return max(covering, key=lambda each: (each.scope == scope, len(each.scope)), default=UNTAUGHT)
