"""The commands that a suite names."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from otelcost.evals.errors import AttemptError
from otelcost.evals.keys import Redactor

_SCRIPT = re.compile(r"[^\s'\"=;|&<>()]+\.(?:py|[cm]?[jt]s|sh|rb|pl|php|go|jar)\b")
_MOST_OUTPUT = 64 << 20
_CHECK_SECONDS = 0.1
_BY_SIGNAL = {128 + number for number in (1, 2, 6, 9, 11, 15)}  # how a shell tells of a child that was killed


def scripts_in(command: str, folder: Path) -> list[Path]:
    return _scripts(command, _working_folder(command, folder))


def _scripts(command: str, folder: Path) -> list[Path]:
    return [folder / name for name in _SCRIPT.findall(command) if os.path.isfile(folder / name)]


def _working_folder(command: str, suite_folder: Path) -> Path:
    """EvalCore runs commands where it was started, so its suites name their scripts from there."""
    return Path() if _scripts(command, Path()) and not _scripts(command, suite_folder) else suite_folder


class Processes:
    """Each command leads its own process group, so Ctrl-C lets it finish, and a timeout leaves none of it behind."""

    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()

    def output_of(
        self, command: str, stdin: str, folder: Path, timeout: float, variables: Mapping[str, str] | None = None
    ) -> str:
        try:
            with tempfile.TemporaryFile() as given:  # `communicate` does not go on feeding a pipe after a timeout
                given.write(stdin.encode(errors="replace"))
                given.seek(0)
                process = subprocess.Popen(
                    command,
                    shell=True,
                    cwd=_working_folder(command, folder),
                    env=variables,
                    stdin=given,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            raise AttemptError(f"the command could not start: {error}") from None
        self._running.add(process)
        with process:
            try:
                output, errors = _printed_by(process, timeout)
            except CutShortError:
                _kill(process)
                raise
            finally:
                self._running.discard(process)
        hide = Redactor()
        if code := process.returncode:
            said = hide.text(errors.decode(errors="replace")).strip()[-300:]
            fault = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
            kind = CutShortError if code < 0 or code in _BY_SIGNAL else AttemptError
            raise kind(f"the command {fault}" + (f": {said}" if said else ""))
        return hide.text(output.decode("utf-8-sig", errors="replace")).rstrip("\r\n")

    def kill(self) -> None:
        for process in list(self._running):
            _kill(process)


class CutShortError(AttemptError):
    """The command had no chance to flush its spans."""


def _printed_by(process: subprocess.Popen[bytes], timeout: float) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        try:
            printed = process.communicate(timeout=min(left, _CHECK_SECONDS))
        except subprocess.TimeoutExpired as so_far:
            _check_size(so_far.stdout, so_far.stderr)
        else:
            _check_size(*printed)
            return printed
    raise CutShortError(f"the command was stopped after {timeout:g} s: raise timeout_seconds")


def _check_size(*printed: bytes | None) -> None:
    if sum(len(each or b"") for each in printed) > _MOST_OUTPUT:
        raise CutShortError(f"the command printed more than the limit of {_MOST_OUTPUT >> 20} MiB")


def _kill(process: subprocess.Popen[bytes]) -> None:
    if not hasattr(os, "killpg"):
        process.kill()
        return
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
