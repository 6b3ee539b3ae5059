"""The input of a run, cut into tasks."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from otelcost.engine.jobs import Job
from otelcost.engine.ledgers import LedgerJob
from otelcost.engine.sources import Source

Task = list[Job | LedgerJob]


class Workload(NamedTuple):
    files: list[Source]
    stored: list[LedgerJob]

    @property
    def size(self) -> int | None:
        """In bytes. None if there is a pipe."""
        sizes = [*(source.size for source in self.files), *(job.progress for job in self.stored)]
        return None if None in sizes else sum(filter(None, sizes))

    def tasks(self, jobs_of: Callable[[Source], Iterable[Job]], task_bytes: int) -> Iterator[Task]:
        task: Task = []
        size = 0
        for job in chain[Job | LedgerJob](self.stored, chain.from_iterable(map(jobs_of, self.files))):
            task.append(job)
            size += job.size
            if size >= task_bytes:
                yield task
                task, size = [], 0
        if task:
            yield task
