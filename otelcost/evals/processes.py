"""The commands that a suite names."""

import os
import re
import selectors
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from otelcost.evals.errors import AttemptError
from otelcost.evals.interrupts import INTERRUPTED
from otelcost.evals.keys import Redactor
from otelcost.live.keeper import OWN_SESSION
from otelcost.live.program import LEFTOVER_SECONDS, Keeper, Program

_SCRIPT = re.compile(r"[^\s'\"=;|&<>()]+\.(?:py|[cm]?[jt]s|sh|rb|pl|php|go|jar)\b")
_MOST_OUTPUT = 64 << 20
_CHECK_SECONDS = 0.1


def scripts_in(command: str, folder: Path) -> list[Path]:
    return _scripts(command, _working_folder(command, folder))


def _scripts(command: str, folder: Path) -> list[Path]:
    return [folder / name for name in _SCRIPT.findall(command) if os.path.isfile(folder / name)]


def _working_folder(command: str, suite_folder: Path) -> Path:
    """EvalCore runs commands where it was started, so its suites name their scripts from there."""
    return Path() if _scripts(command, Path()) and not _scripts(command, suite_folder) else suite_folder


class CutShortError(AttemptError):
    """The command had no chance to flush its spans."""


class Finished(NamedTuple):
    output: str
    fault: str | None  # its exit code was not 0
    left_running: bool  # processes outlived it, and were killed

    def answer(self) -> str:
        if self.fault:
            raise AttemptError(self.fault)
        return self.output


class Processes:
    """Each command has a session of its own, so Ctrl-C lets it finish. Nothing that it starts outlives its attempt."""

    def __init__(self) -> None:
        self._idle: list[Keeper] = []
        self._killing = threading.Event()

    def run(
        self, command: str, stdin: str, folder: Path, timeout: float, variables: Mapping[str, str] | None = None
    ) -> Finished:
        """`variables` are added to ours."""
        # OTELCOST_RUN would have the command report to a run around this eval, and not to its own receiver.
        environment = {**os.environ, **(variables or {}), "OTELCOST_RUN": ""}
        with ExitStack() as stack:
            try:
                program, pipes = self._start(stack, command, stdin, _working_folder(command, folder), environment)
            except OSError as error:
                raise AttemptError(f"the command could not start: {error.strerror}") from None
            output, errors = self._printed_by(program, pipes, timeout)
            deadline = time.monotonic() + LEFTOVER_SECONDS
            while not program.wait_for_all(_CHECK_SECONDS) and time.monotonic() < deadline:
                self._check_interrupt()
            left_running = not program.is_gone
        hide, fault = Redactor(), None
        if code := program.returncode:
            said = hide.text(errors.decode(errors="replace")).strip()[-300:]
            how = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
            fault = f"the command {how}" + (f": {said}" if said else "")
            if program.was_killed:
                raise CutShortError(fault)
        return Finished(hide.text(output.decode("utf-8-sig", errors="replace")).rstrip("\r\n"), fault, left_running)

    def kill(self) -> None:
        """Have the thread of each command kill it, now and from now on."""
        self._killing.set()

    def _start(
        self, stack: ExitStack, command: str, stdin: str, folder: Path, environment: Mapping[str, str]
    ) -> tuple[Program, list[int]]:
        keeper = self._keeper()
        stack.callback(self._idle.append, keeper)
        with tempfile.TemporaryFile() as given, ExitStack() as far_ends:
            given.write(stdin.encode(errors="replace"))
            given.seek(0)
            pipes, files = [], [given.fileno()]
            for _ in ("stdout", "stderr"):
                ours, its = os.pipe()
                stack.callback(os.close, ours)
                far_ends.callback(os.close, its)
                pipes.append(ours)
                files.append(its)
            program = Program(keeper, ["/bin/sh", "-c", command], environment, grace=0, folder=folder, files=files)
        stack.callback(program.stop)
        return program, pipes

    def _keeper(self) -> Keeper:
        with suppress(IndexError):
            while not (keeper := self._idle.pop()).is_alive:
                keeper.close()
            return keeper
        return Keeper(OWN_SESSION)

    def _printed_by(self, program: Program, pipes: list[int], timeout: float) -> list[bytearray]:
        """Read until the command has exited and nothing holds its pipes."""
        printed = {pipe: bytearray() for pipe in pipes}
        deadline = time.monotonic() + timeout
        with selectors.DefaultSelector() as selector:
            for pipe in pipes:
                selector.register(pipe, selectors.EVENT_READ)
            while (left := min(deadline - time.monotonic(), _CHECK_SECONDS)) > 0:
                self._check_interrupt()
                if not selector.get_map():
                    if program.wait(left):
                        return list(printed.values())
                    continue
                for ready, _ in selector.select(left):
                    printed[ready.fd] += (more := os.read(ready.fd, 1 << 16))
                    if not more:
                        selector.unregister(ready.fd)
                if sum(map(len, printed.values())) > _MOST_OUTPUT:
                    raise CutShortError(f"the command printed more than the limit of {_MOST_OUTPUT >> 20} MiB")
        raise CutShortError(f"the command was stopped after {timeout:g} s: raise timeout_seconds")

    def _check_interrupt(self) -> None:
        if self._killing.is_set():
            raise CutShortError(INTERRUPTED)
