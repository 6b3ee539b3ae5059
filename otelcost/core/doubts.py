"""Reasons why the bill may be above the total that belong to no call. Those of a call are its tariff's margins."""

from collections.abc import Iterable

from msgspec import Struct

from otelcost.core.errors import Problem
from otelcost.core.observations import Observation
from otelcost.core.times import DAY, LATEST, is_dated

LOST_SPANS = "lost_spans"
SAMPLED = "sampled"
METRICS_SHOW_MORE = "metrics_show_more"
UNREADABLE_INPUT = "unreadable_input"
DELETED = "deleted_by_retention"
KEY_UNKNOWN = "key_unknown"  # to a live budget, as the next is
DAMAGED = "damaged_ledger"
UNREAD_FILE = "unread_file"
PROGRAM_STOPPED = "program_stopped"
PROGRAM_RUNNING = "program_running"
PROGRAM_FAILED = "program_failed"
PROGRAM_UNFLUSHED = "program_unflushed"
OF_A_CASE = "unseen_"  # and then why the spend of an eval's case left no spans

# A sampler that has kept nothing for this long is taken to have been removed.
_SAMPLING_LASTS = 7 * DAY


class Doubt(Struct, frozen=True, order=True, omit_defaults=True, gc=False):
    """Calls may be missing, and nothing bounds their cost.

    The scope is what is known of them: their trace, when they started and their labels. The default is the whole input.
    """

    kind: str
    trace_id: str = ""
    start: int = 0
    end: int = LATEST
    labels: tuple[tuple[str, str], ...] = ()
    source: str = ""  # the span, file or case that gave rise to it

    @classmethod
    def about(cls, problem: Problem) -> Doubt:
        return cls(UNREADABLE_INPUT, "", problem.first, problem.last or LATEST, source=problem.where)


def doubts_about(problems: Iterable[Problem]) -> set[Doubt]:
    return set(map(Doubt.about, problems))


def sampling_doubts(observations: Iterable[Observation]) -> set[Doubt]:
    """A trace that was dropped could have had any labels, so only time limits the scope."""
    days = {seen.start // DAY if is_dated(seen.start) else None for seen in observations if seen.threshold}
    return {Doubt(SAMPLED, end=LATEST if day is None else (day + 1) * DAY + _SAMPLING_LASTS - 1) for day in days}
