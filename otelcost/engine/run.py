"""From paths to summaries of their calls."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from otelcost.core.errors import Problem
from otelcost.core.observations import Call
from otelcost.engine import kept, ledgers, local
from otelcost.engine.outcome import Outcome, Progress, Question
from otelcost.engine.shard_store import ShardStore
from otelcost.engine.shards import Shards
from otelcost.engine.sources import Account, Source, find_sources
from otelcost.engine.steps import Read, Runner, run_steps
from otelcost.engine.workload import File, Workload

_SLOW_LEDGER = 64 << 20
_ROOM_FOR_CALLS = 256 << 20


@contextmanager
def run(
    paths: Iterable[str | os.PathLike[str]],
    question: Question,
    progress: Progress | None = None,
    scheduler: str | None = None,
) -> Iterator[Outcome[Any]]:
    """Resolve the calls in these files, ledgers and folders, and have them summarised a share at a time.

    `progress` is called only for large input. `scheduler` is the address of a Dask cluster to run on.
    """
    paths = list(paths)
    account = Account()
    files, sources = ledgers.split_off(find_sources(paths, account))
    with ExitStack() as stack:
        opened = ledgers.open_all(sources, question.teachings, account, stack)
        ledgers.note_what_is_missing(opened, question.query, account)
        # A call may have spans in two inputs, so only a ledger that is alone knows its calls.
        is_alone = len(opened) == 1 and not files and not question.needs_every_span
        outcome = _look_up(opened[0], question, account, stack) if is_alone else None
        if outcome is None:
            workload = Workload([*opened, *map(File, files)], is_frugal=bool(opened))
            outcome = _resolve(workload, question, account, progress, scheduler)
        if not account.has_records and not account.problems:
            names = ", ".join(Source(os.fspath(path), 0).name for path in paths[:3])
            account.problems.append(Problem(names or "input", "no traces found: check that the exporter has flushed"))
        yield Outcome(outcome.summaries, sorted({*outcome.doubts, *account.doubts()}), account, outcome.spans)


def _look_up(ledger: ledgers.Ledger, question: Question, account: Account, stack: ExitStack) -> Outcome[Any] | None:
    from otelcost.engine.lookup import Lookup
    from otelcost.ledger.resolved import DamagedTable, current_state

    with suppress(*DamagedTable), ExitStack() as moment:  # the rows may still be sound
        moment.enter_context(ledger.reader.at_one_moment())
        if (state := current_state(ledger.reader)) is None:
            if (ledger.source.size or 0) > _SLOW_LEDGER:
                account.notes.append("This ledger would answer sooner after `otelcost ledger rebuild`.")
            return None
        lookup = Lookup(ledger.reader, state)
        summaries, doubts = lookup.answer(question)
        if not ledger.reader.damage:
            account.has_records = ledger.last > 0
            stack.push(moment.pop_all())
            return Outcome(summaries, list(doubts), account, lookup)
    return None


def _resolve(
    workload: Workload, question: Question, account: Account, progress: Progress | None, scheduler: str | None
) -> Outcome[Any]:
    size, done = workload.size, 0
    calls = ShardStore(kept.CALL_SHARDS, _ROOM_FOR_CALLS)

    def note(read: Read) -> None:
        nonlocal done
        for source, log in read.logs:
            account.add(source, log)
        account.other_keys |= read.other_keys
        done += read.progress
        if progress and runner.is_large:
            progress(done, size)

    def collect(share: tuple[object, Shards]) -> object:
        calls.add(share[1])
        return question.collect(share[0])

    labels = tuple(dict.fromkeys((*question.query.labels, *question.labels)))
    summarise = partial(_summarise, question.summarise, question.opens_traces)
    with _runner_for(workload, scheduler) as runner:
        found = run_steps(runner, labels, question.teachings, summarise, collect, note, question.opens_traces)
    account.close()
    return Outcome(
        found.summaries, list(found.doubts), account, kept.KeptSpans(found.traces or ShardStore(1, 0), calls)
    )


def _summarise(summarise: Callable[[list[Call]], object], keeps: bool, calls: list[Call]) -> tuple[object, Shards]:
    return summarise(calls), kept.pack_by_trace(calls) if keeps else []


def _runner_for(workload: Workload, scheduler: str | None) -> AbstractContextManager[Runner[Any]]:
    if not scheduler:
        return local.runner_for(workload)
    from otelcost.engine import cluster

    return cluster.runner_for(workload, scheduler)
