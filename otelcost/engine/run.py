"""From paths to summaries of their calls."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from otelcost.core.doubts import Doubt
from otelcost.core.errors import Problem
from otelcost.core.observations import Call, Traces
from otelcost.core.teaching import Teachings
from otelcost.engine import ledgers, local
from otelcost.engine.shard_store import ShardStore
from otelcost.engine.shards import trace_key, unpack_traces
from otelcost.engine.sources import Account, Source, find_sources
from otelcost.engine.steps import Read, Runner, run_steps
from otelcost.engine.workload import Workload

T = TypeVar("T")
Progress = Callable[[int, int | None], None]  # bytes read, and bytes in all if that is known


@dataclass(frozen=True)
class Outcome(Generic[T]):
    summaries: list[T]  # between them they cover each call once
    problems: list[Problem]
    skipped: list[Problem]
    notes: list[str]
    doubts: list[Doubt]  # those of the problems included
    shards: ShardStore  # empty unless the run was asked to keep its traces

    def traces(self, trace_ids: Iterable[str]) -> Traces:
        """The observations of these traces, from a run with `keep_traces`."""
        wanted = set(trace_ids)
        found: Traces = {}
        for shard in {trace_key(trace_id) % len(self.shards) for trace_id in wanted}:
            found.update(unpack_traces(self.shards[shard], wanted))
        return found


def run(
    paths: Iterable[str | os.PathLike[str]],
    labels: tuple[str, ...],
    teachings: Teachings,
    summarise: Callable[[list[Call]], T],
    progress: Progress | None = None,
    keep_traces: bool = False,
    since: int | None = None,
    scheduler: str | None = None,
) -> Outcome[T]:
    """Resolve the calls in these files, ledgers and folders, and give them to `summarise` a share at a time.

    `summarise` may run in another process, so it and its results must pickle. `progress` is called
    only for large input. `since` says that earlier calls will be left out, so they need no labels.
    `scheduler` is the address of a Dask cluster to run on.
    """
    paths = list(paths)
    account = Account()
    files, stores = ledgers.split_off(find_sources(paths, account))
    stored = [job for source in stores for job in ledgers.plan(source, labels, since, account)]
    workload = Workload(files, stored)
    size, done = workload.size, 0

    def note(read: Read) -> None:
        nonlocal done
        for source, log in read.logs:
            account.add(source, log)
        done += read.progress
        if progress and runner.is_large:
            progress(done, size)

    with _runner_for(workload, scheduler) as runner:
        summaries, doubts, traces = run_steps(runner, labels, teachings, summarise, note, keep_traces)

    account.close()
    if not account.has_records and not account.problems:
        names = ", ".join(Source(os.fspath(path), 0).name for path in paths[:3])
        account.problems.append(Problem(names or "input", "no traces found: check that the exporter has flushed"))
    doubts.update(account.doubts())
    return Outcome(
        summaries, account.problems, account.skipped, account.notes, sorted(doubts), traces or ShardStore(1, 0)
    )


def _runner_for(workload: Workload, scheduler: str | None) -> AbstractContextManager[Runner[Any]]:
    if not scheduler:
        return local.runner_for(workload)
    from otelcost.engine import cluster

    return cluster.runner_for(workload, scheduler)
