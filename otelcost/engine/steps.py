"""The steps of a run, and their one sequence. Each takes and gives shards as bytes, so it can run in any process.

Spans are sharded by trace, then calls by input count, then what is left by resource: see `accounting.resolve`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from otelcost.accounting import resolve
from otelcost.accounting.lookalikes import mark_lookalikes
from otelcost.accounting.losses import LateCounts, Shortfall
from otelcost.accounting.metric_check import Counted, count
from otelcost.accounting.overlaps import Interval, OverlapFilter, Witness, interval, join_by_time, witnesses_of
from otelcost.core.doubts import Doubt
from otelcost.core.observations import Call, SpanKey, Traces
from otelcost.core.teaching import Teachings
from otelcost.dialects.observer import Observer
from otelcost.engine.jobs import fetch_ahead
from otelcost.engine.shard_store import ShardStore
from otelcost.engine.shards import CallPacker, Shards, TracePacker, unpack_calls, unpack_traces
from otelcost.engine.sources import Source
from otelcost.engine.workload import Task
from otelcost.formats.pieces import Log

type Output[T] = tuple[T, tuple[Shards, ...]]  # a note for the driver, and parts for each exchange that the step feeds

_TRACES_AT_A_TIME = 32  # few enough to stay in the processor's cache until they are packed

_observer = lru_cache(maxsize=4)(Observer)


class Runner[X](Protocol):
    """Where steps run. An exchange, X, takes parts from one step and gives whole shards to the next."""

    shards: int
    is_large: bool

    def exchange(self) -> X: ...

    def over_tasks[T](self, step: Callable[[Task], Output[T]], *into: X) -> Iterator[T]:
        """The notes, in the order of the input."""

    def over_shards[T](self, step: Callable[[Sequence[bytes]], Output[T]], source: X, *into: X) -> Iterator[T]: ...

    def keep(self, exchange: X) -> ShardStore:
        """Its shards in this process. Ask before they are used."""


class Read(Struct):
    logs: list[tuple[Source, Log]]
    progress: int
    other_keys: set[str]


class Finished(NamedTuple):
    summaries: list[Any]
    doubts: set[Doubt]
    traces: ShardStore | None
    points: Traces


def run_steps(
    runner: Runner[Any],
    labels: tuple[str, ...],
    teachings: Teachings,
    summarise: Callable[[list[Call]], object],
    collect: Callable[[Any], object],
    on_read: Callable[[Read], None],
    keep_traces: bool,
) -> Finished:
    shards = runner.shards
    traces, by_count, by_time = runner.exchange(), runner.exchange(), runner.exchange()
    for read in runner.over_tasks(partial(observe, labels=labels, teachings=teachings, shards=shards), traces):
        on_read(read)
    kept = runner.keep(traces) if keep_traces else None

    intervals: list[Interval] = []
    shortfalls: list[Shortfall] = []
    doubts: set[Doubt] = set()
    points: Traces = {}
    witnesses: set[Witness] = set()
    for found in runner.over_shards(partial(find_calls, shards=shards), traces, by_count, by_time):
        intervals += found.intervals
        shortfalls += found.shortfalls
        doubts |= found.doubts
        points |= found.points
        witnesses |= found.witnesses

    summarise = partial(_share, summarise, bool(points))
    merging = partial(merge_by_count, overlaps=OverlapFilter(intervals, witnesses), summarise=summarise, shards=shards)
    shares = [(collect(summary), counted) for summary, counted in runner.over_shards(merging, by_count, by_time)]

    late: dict[SpanKey, LateCounts] = {}
    is_awaited = any(each.awaited for each in shortfalls)
    for joined in runner.over_shards(partial(join, summarise=summarise, is_awaited=is_awaited), by_time):
        shares.append((collect(joined.summary[0]), joined.summary[1]))
        doubts.update(joined.doubts)
        late |= joined.late
    doubts.update(resolve.unexplained(shortfalls, late))
    doubts |= resolve.doubts_from_metrics(points, [counted for _, counted in shares])
    return Finished([summary for summary, _ in shares], doubts, kept, points)


def _share[T](summarise: Callable[[list[Call]], T], has_metrics: bool, calls: list[Call]) -> tuple[T, Counted]:
    return summarise(calls), count({}, calls if has_metrics else ())


def observe(jobs: Task, labels: tuple[str, ...], teachings: Teachings, shards: int) -> Output[Read]:
    observer, packer = _observer(labels, teachings), TracePacker(shards)
    read = Read([], sum(job.progress for job in jobs), observer.other_keys)
    fetch_ahead(jobs)
    for job in jobs:
        for traces in job.read(observer, read.logs):
            packer.add(traces)
    return read, (packer.shards(),)


class _Findings(Struct):
    intervals: list[Interval]
    shortfalls: list[Shortfall]
    doubts: set[Doubt]
    points: Traces
    witnesses: set[Witness]


def find_calls(parts: Sequence[bytes], shards: int) -> Output[_Findings]:
    counted, timed = CallPacker(shards), CallPacker(shards)
    findings = _Findings([], [], set(), {}, set())
    waiting = unpack_traces(parts)
    while traces := dict(islice(waiting, _TRACES_AT_A_TIME)):
        found = resolve.find_calls(traces)
        by_count, by_time = resolve.split_by_match(found.calls)
        counted.add_by_input(by_count)
        timed.add_by_resource(by_time)
        findings.intervals += map(interval, by_time)
        findings.witnesses |= witnesses_of(by_count)
        findings.points |= found.points
        findings.shortfalls += found.shortfalls
        findings.doubts |= found.doubts
    return findings, (counted.shards(), timed.shards())


def merge_by_count[T](
    parts: Sequence[bytes], overlaps: OverlapFilter, summarise: Callable[[list[Call]], T], shards: int
) -> Output[T]:
    mark_lookalikes(calls := unpack_calls(parts))
    final, held = resolve.merge_by_count(calls, overlaps)
    packer = CallPacker(shards)
    packer.add_by_resource(held)
    return summarise(final), (packer.shards(),)


class _Joined(NamedTuple):
    summary: Any
    doubts: list[Doubt]
    late: dict[SpanKey, LateCounts]


def join(parts: Sequence[bytes], summarise: Callable[[list[Call]], object], is_awaited: bool) -> Output[_Joined]:
    calls, doubts = join_by_time(unpack_calls(parts))
    return _Joined(summarise(calls), doubts, resolve.counts_that_came_late(calls) if is_awaited else {}), ()
