"""How many calls some input has, and when they started."""

from pathlib import Path

from otelcost.core import traits
from otelcost.core.observations import Call
from otelcost.core.teaching import Teachings
from otelcost.core.times import is_dated
from otelcost.engine.outcome import Question
from otelcost.engine.run import run


def extent_of(path: Path, teachings: Teachings) -> tuple[int, int, int]:
    """The number, and the first and the last start. Those are 0 if no call has a time."""
    with run([path], Question(_extent, teachings)) as outcome:
        times = [time for _, some in outcome.summaries for time in some]
        return sum(number for number, _ in outcome.summaries), min(times, default=0), max(times, default=0)


def _extent(calls: list[Call]) -> tuple[int, list[int]]:
    starts = [call.start for call in calls if not call.claim.traits & traits.FAILED]
    dated = list(filter(is_dated, starts))
    return len(starts), [min(dated), max(dated)] if dated else []
