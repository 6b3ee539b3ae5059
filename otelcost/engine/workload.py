"""The input of a run, cut into tasks. From here on, nothing knows a file from a ledger."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from otelcost.dialects.observer import Observer
from otelcost.engine.jobs import Job
from otelcost.engine.shards import Packable
from otelcost.engine.sources import Source
from otelcost.formats.pieces import Log

Cutter = Callable[[Source], Iterable[Job]]  # how a runner likes its files cut


class Work(Protocol):
    """A part of an input that any process can read."""

    source: Source
    size: int
    progress: int

    def read(self, observer: Observer, logs: list[tuple[Source, Log]]) -> Iterator[Packable]: ...


Task = list[Work]


class Input(Protocol):
    source: Source

    def jobs(self, cut: Cutter, /) -> Iterable[Work]: ...


class File:
    """Spans or log records in any form, tables among them."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def jobs(self, cut: Cutter) -> Iterable[Work]:
        return cut(self.source)


class Workload(NamedTuple):
    inputs: Sequence[Input]
    is_frugal: bool = False  # with memory, since it may run beside a server

    @property
    def size(self) -> int | None:
        """In bytes. None if there is a pipe."""
        sizes = [each.source.size for each in self.inputs]
        return None if None in sizes else sum(filter(None, sizes))

    def tasks(self, cut: Cutter, task_bytes: int) -> Iterator[Task]:
        task: Task = []
        size = 0
        for each in self.inputs:
            for job in each.jobs(cut):
                task.append(job)
                size += job.size
                if size >= task_bytes:
                    yield task
                    task, size = [], 0
        if task:
            yield task
