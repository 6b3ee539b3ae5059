"""Find a program's live descendants, each with its process group, and signal them."""

import os
from collections.abc import Iterable
from contextlib import suppress

import psutil


def own() -> dict[psutil.Process, int]:
    return _with_groups(psutil.Process().children(recursive=True))


def marked(mark: str, group: int | None = None) -> dict[psutil.Process, int]:
    """For where orphans go to init: those that have the variable `mark` or are in `group`, and their children."""
    found, since = set(), psutil.Process().create_time()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            each = psutil.Process(pid)
            if each.create_time() >= since and (os.getpgid(pid) == group or mark in each.environ()):
                found |= {each, *each.children(recursive=True)}
    return _with_groups(found)


def signal_each(processes: Iterable[psutil.Process], *numbers: int) -> None:
    for each in processes:
        with suppress(psutil.Error):
            for number in numbers:
                each.send_signal(number)  # which checks that the pid has not gone to another process


def _with_groups(processes: Iterable[psutil.Process]) -> dict[psutil.Process, int]:
    groups = {}
    for each in processes:
        with suppress(psutil.Error, OSError):
            if each.status() != psutil.STATUS_ZOMBIE or each.num_threads() > 1:  # its first thread may exit first
                groups[each] = os.getpgid(each.pid)
    return groups
