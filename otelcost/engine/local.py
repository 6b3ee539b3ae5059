"""Steps on this machine: in this process for small input, else in one process for each core."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from otelcost.engine.jobs import SMALL_FILE, jobs_of
from otelcost.engine.shard_store import ShardStore
from otelcost.engine.steps import Output
from otelcost.engine.workers import Map, worker_count, workers
from otelcost.engine.workload import Task, Workload
from otelcost.formats.limits import PIECE_BYTES

_TASKS_IN_PROCESS = 2  # starting workers costs about as much as this many tasks
_MOST_TASK_BYTES = 24 << 20
_MOST_WHOLE = 128 << 20
_ROOM = 512 << 20  # for observations in memory; about five million spans
_ROOM_FOR_LEDGERS = 16 << 20  # a ledger is read beside its server


@dataclass
class LocalRunner:
    shards: int
    is_large: bool
    _tasks: Iterator[Task]
    spread: Map
    _room: int
    _kept: ShardStore | None = None

    def exchange(self) -> ShardStore:
        return ShardStore(self.shards, self._room)

    def over_tasks[T](self, step: Callable[[Task], Output[T]], *into: ShardStore) -> Iterator[T]:
        return _stored(self.spread(step, self._tasks), into)

    def over_shards[T](
        self, step: Callable[[Sequence[bytes]], Output[T]], source: ShardStore, *into: ShardStore
    ) -> Iterator[T]:
        return _stored(self.spread(step, source.drain(keep=source is self._kept)), into)

    def keep(self, exchange: ShardStore) -> ShardStore:
        self._kept = exchange
        return exchange


@contextmanager
def runner_for(workload: Workload) -> Iterator[LocalRunner]:
    cores, size = worker_count(), workload.size
    # With enough files to go round, each worker decompresses and reads its own.
    most_whole = min(max((size or 0) // (8 * cores), SMALL_FILE), _MOST_WHOLE)
    task_bytes = min(max((size or 0) // (24 * cores), PIECE_BYTES), _MOST_TASK_BYTES)
    tasks = workload.tasks(partial(jobs_of, most_whole=most_whole), task_bytes)
    first = list(islice(tasks, _TASKS_IN_PROCESS + 1))
    is_large = len(first) > _TASKS_IN_PROCESS
    count = cores if is_large else 1
    shards = _shard_count(first, size, count) if is_large else 1
    with workers(count) as spread:
        room = _ROOM_FOR_LEDGERS if workload.is_frugal else _ROOM
        yield LocalRunner(shards, is_large, chain(_drain(first), tasks), spread, room)


def _stored[T](outputs: Iterable[Output[T]], into: Sequence[ShardStore]) -> Iterator[T]:
    for note, parts in outputs:
        for store, shards in zip(into, parts, strict=True):
            store.add(shards)
        yield note


def _shard_count(first: list[Task], size: int | None, count: int) -> int:
    """Small shards stay in the cache, but the parts that pass between steps grow as the square of their number."""
    if size is None:
        return 127
    jobs = list(chain.from_iterable(first))
    expansion = sum(job.size for job in jobs) / max(sum(job.progress for job in jobs), 1)
    # Odd, because counts and digests are not always spread evenly over the powers of two.
    return min(max(round(3 * (size * expansion / 2**20) ** 0.5), 4 * count), 255) | 1


def _drain(tasks: list[Task]) -> Iterator[Task]:
    """Each task, letting go of it on the way."""
    while tasks:
        yield tasks.pop(0)
