"""Steps on a Dask cluster, which moves the shards between its workers.

Every task is a pure function of the input, so Dask can redo the work of a worker that is lost.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import chain
from operator import itemgetter
from typing import Any

from otelcost.core.errors import OtelcostError
from otelcost.core.version import VERSION
from otelcost.engine.jobs import Job, jobs_of, whole_job
from otelcost.engine.shard_store import ShardStore
from otelcost.engine.sources import Source
from otelcost.engine.steps import Output
from otelcost.engine.workload import Task, Workload
from otelcost.formats.limits import PIECE_BYTES

Partition = list[tuple[int, list[tuple[int, bytes]]]]  # some shards, each with its parts, as Dask groups them
Exchange = list[Any]  # Dask tasks that each give parts, numbered by their shard

_WAIT_SECONDS = 30
_TASKS_PER_WORKER = 4
_MOST_TASK_BYTES = 256 << 20
_ROOM = 64 << 20


class ClusterRunner:
    is_large = True

    def __init__(self, client: Any, workload: Workload) -> None:
        least = _TASKS_PER_WORKER * _worker_count(client)
        task_bytes = min(max((workload.size or 0) // least, PIECE_BYTES), _MOST_TASK_BYTES)
        self._client = client
        self._tasks = list(workload.tasks(partial(_jobs_of, task_bytes=task_bytes), task_bytes))
        self.shards = max(len(self._tasks), least) | 1

    def exchange(self) -> Exchange:
        return []

    def over_tasks[T](self, step: Callable[[Task], Output[T]], *into: Exchange) -> Iterator[T]:
        return self._run([_delayed(_each_task, step=step, task=task) for task in self._tasks], into)

    def over_shards[T](
        self, step: Callable[[Sequence[bytes]], Output[T]], source: Exchange, *into: Exchange
    ) -> Iterator[T]:
        from dask.bag.core import from_delayed

        # Dask makes as many partitions as it is given, so empty ones make up the number.
        parts = source + [_delayed(list) for _ in range(self.shards - len(source))]
        source.clear()
        shuffled = from_delayed(parts).groupby(itemgetter(0), shuffle="tasks")  # type: ignore[no-untyped-call]
        partitions = shuffled.to_delayed(optimize_graph=False)
        return self._run([_delayed(_each_shard, partition, step=step) for partition in partitions], into)

    def keep(self, exchange: Exchange) -> ShardStore:
        store = ShardStore(self.shards, _ROOM)
        for future in self._client.compute(exchange, optimize_graph=False):
            for shard, part in future.result():
                store.put(shard, part)
        return store

    def _run(self, tasks: list[Any], into: Sequence[Exchange]) -> Iterator[Any]:
        """Each task gives a list of outputs. Their parts stay on the workers, and only the notes come here."""
        outputs = self._client.persist(tasks, optimize_graph=False)
        for at, exchange in enumerate(into):
            exchange += [_delayed(_parts, each, at=at) for each in outputs]
        for future in self._client.compute([_delayed(_notes, each) for each in outputs], optimize_graph=False):
            yield from future.result()


@contextmanager
def runner_for(workload: Workload, address: str) -> Iterator[ClusterRunner]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise OtelcostError("--scheduler needs otelcost's `cluster` extra") from None
    try:
        with Client(address, timeout=_WAIT_SECONDS, set_as_default=False) as client:  # type: ignore[no-untyped-call]
            yield ClusterRunner(client, workload)
    except KilledWorker:
        raise OtelcostError("one task killed several Dask workers in turn: give each worker more memory") from None
    except (OSError, ValueError, CancelledError) as error:
        raise OtelcostError(f"cannot run on the Dask scheduler at {address}: {error}") from None


def _worker_count(client: Any) -> int:
    client.wait_for_workers(1, timeout=_WAIT_SECONDS)

    def prepare() -> str:  # nested, so that it is sent by value and also runs where otelcost is missing
        # Left to the tasks, these imports would run in two of a worker's threads at once.
        for module in ("dask.bag", "otelcost.analysis", "otelcost.engine.cluster"):
            import_module(module)
        return str(import_module("otelcost").__version__)

    versions = client.run(prepare, on_error="return")
    # A worker that is lost meanwhile has no say.
    found = {each if isinstance(each, str) else "none" for each in versions.values() if not isinstance(each, OSError)}
    if others := found - {VERSION}:
        raise OtelcostError(f"install otelcost {VERSION} on every Dask worker: one has {min(others)}")
    return max(len(versions), 1)


def _jobs_of(source: Source, task_bytes: int) -> Iterator[Job]:
    """A file that cannot be read in ranges goes to one worker whole. Only a pipe's data passes through here."""
    jobs = jobs_of(source, task_bytes)
    first = next(jobs, None)
    if first and source.size is not None and first.piece and not first.piece.places:
        yield whole_job(source)
    elif first:
        yield from chain([first], jobs)


def _delayed(function: Callable[..., Any], *inputs: Any, **fixed: Any) -> Any:
    from dask.delayed import delayed

    # Dask would search plain arguments for work of its own, so they travel inside the function.
    return delayed(partial(function, **fixed), name=None, pure=False)(*inputs)


def _each_task[T](step: Callable[[Task], T], task: Task) -> list[T]:
    return [step(task)]


def _each_shard[T](partition: Partition, step: Callable[[Sequence[bytes]], T]) -> list[T]:
    return [step([part for _, part in parts]) for _, parts in partition]


def _notes[T](outputs: list[Output[T]]) -> list[T]:
    return [note for note, _ in outputs]


def _parts(outputs: list[Output[Any]], at: int) -> list[tuple[int, bytes]]:
    return [(shard, part) for _, parts in outputs for shard, part in enumerate(parts[at]) if part]
