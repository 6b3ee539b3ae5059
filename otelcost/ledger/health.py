"""Whether the ledger that a server has open is still sound, and still where readers will look for it."""

import os
from contextlib import suppress
from pathlib import Path

from otelcost.ledger import schema

_DAMAGED = "the ledger is damaged"


class Health:
    """For a ledger that a writer has just opened."""

    def __init__(self, path: Path) -> None:
        self.fault = ""
        self.is_damaged = False
        self._db = schema.connect(path, "mode=ro")
        self._files = {name: os.stat(name) for name in (os.path.abspath(path), f"{os.path.realpath(path)}-wal")}

    def close(self) -> None:
        self._db.close()

    def stop_checking(self) -> None:
        self._db.interrupt()

    def check_place(self) -> str:
        """Gives `fault`."""
        is_in_place = False
        with suppress(OSError):
            is_in_place = all(os.path.samestat(os.stat(name), known) for name, known in self._files.items())
        self.fault = _DAMAGED if self.is_damaged else ("" if is_in_place else "the ledger has been moved or deleted")
        return self.fault

    def check_pages(self) -> None:
        if not schema.is_sound(self._db):
            self.note_damage()

    def note_damage(self) -> None:
        self.fault, self.is_damaged = _DAMAGED, True
