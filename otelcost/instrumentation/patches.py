"""Changes to other people's code, which last only as long as something needs them."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from wrapt import register_post_import_hook

type Method = Callable[..., Any]
type Hook = tuple[str, str, Callable[[Method], Method]]  # a class, one of its methods, and what wraps that

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undoing: list[Callable[[], object]] = []

    def wrap(self, owner: object, name: str, wrapper: Callable[[Any], Any]) -> None:
        """`wrapper` makes the new value from the old. It must be harmless outside a run, since it may have to stay."""
        own, ours = vars(owner).get(name, _ABSENT), wrapper(getattr(owner, name))
        setattr(owner, name, ours)
        self.on_undo(partial(_restore, owner, name, own, ours))

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undoing.append(step)

    def undo(self) -> None:
        while self._undoing:
            with suppress(Exception):
                self._undoing.pop()()


def _restore(owner: object, name: str, own: object, ours: object) -> None:
    if vars(owner).get(name) is not ours:
        return  # another library has wrapped it since, and would lose its own change
    if own is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, own)


class Hold:
    """A run's threads, tasks and open streams each refer to this, so the hooks outlast the last of them."""


class Hooks:
    """Patches that are in place while anything refers to a Hold."""

    def __init__(self, install: Callable[[Patches], None]) -> None:
        self.patches: Patches | None = None
        self._install = install
        self._awaited: set[str] = set()
        self._hold: Callable[[], Hold | None] = lambda: None
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def hold(self) -> Hold:
        with self._lock:
            if (hold := self._hold()) is None:
                self._hold = weakref.ref(hold := Hold())
                weakref.finalize(hold, self._release).atexit = False
            if self.patches is None:
                self.patches = Patches()
                self._install(self.patches)
            return hold

    def when_imported(self, module: str, install: Callable[[Patches], None]) -> None:
        """Now, or whenever the program imports it while the hooks are in place."""

        def imported(_: object) -> None:
            self._awaited.discard(module)
            if patches := self.patches:
                install(patches)

        if module not in self._awaited:
            self._awaited.add(module)
            register_post_import_hook(imported, module)

    def remove(self) -> None:
        with self._lock:
            patches, self.patches = self.patches, None
            if patches:
                patches.undo()

    def _release(self) -> None:
        # The garbage collector can call this anywhere, so it never waits. Whoever has the lock is taking a hold.
        if self._lock.acquire(blocking=False):
            try:
                if self._hold() is None:
                    self.remove()
            finally:
                self._lock.release()

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()
