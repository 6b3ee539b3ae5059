"""The one way in which `exec` and `eval` run a program, watch all that it starts, and stop it."""

import os
import selectors
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from otelcost.live import keeper

LEFTOVER_SECONDS = 2  # how long the processes that a program leaves behind have to end

_ADOPTS_ORPHANS = sys.platform == "linux"
# Shells, npm and uv exit with 128 plus the signal that killed their child, and a Python script often with its negative.
_TELLS_OF_A_SIGNAL = {*range(129, 160), *(256 - number for number in (6, 9, 11, 15))}


class CannotRunError(OSError):
    pass


class Keeper:
    """A handle on the process in `keeper.py`. That takes a moment to start, so it can run one program after another."""

    def __init__(self, place: str) -> None:
        if os.name != "posix":
            raise CannotRunError(None, "this needs Linux or macOS")
        self.place = place
        self.line, far_end = socket.socketpair()
        # It inherits this mask, so a signal for our whole group leaves it to do its job.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM))
        try:
            arguments = (str(far_end.fileno()), "adopt" if _ADOPTS_ORPHANS else "search")
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-S", keeper.__file__, *arguments],
                pass_fds=[far_end.fileno()],
                process_group=0 if place == keeper.OWN_GROUP else None,
                start_new_session=place == keeper.OWN_SESSION,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            far_end.close()
        self._hang_up = weakref.finalize(self, _hang_up, self.line, self._process)
        self.send([str(Path(__file__).parents[2]), *map(os.path.abspath, sys.path)])

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, *message: object, files: Sequence[int] = ()) -> None:
        with suppress(OSError):  # it has died, which the next read shows
            keeper.send(self.line, *message, files=files)

    def close(self) -> None:
        """Whatever is still running is stopped."""
        self._hang_up()

    def release(self) -> None:
        """Close, and let whatever is still running go on."""
        self._process.kill()
        self._process.wait()
        self.close()


def _hang_up(line: socket.socket, process: subprocess.Popen[bytes]) -> None:
    with line, suppress(OSError):
        line.shutdown(socket.SHUT_RDWR)
    process.wait()


class Program:
    def __init__(
        self,
        kept_by: Keeper,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        grace: float,
        folder: Path | None = None,
        files: Sequence[int] = (),
    ) -> None:
        """`grace` is the time from SIGTERM to SIGKILL. `files` are its stdin, stdout and stderr, if not ours."""
        self.pid = 0
        self.returncode: int | None = None  # negative for a signal
        self.is_gone = False  # and so are all its descendants
        self.on_suspension: Callable[[int], None] = lambda number: None
        self._keeper = kept_by
        self._mark = f"OTELCOST_PROGRAM_{os.urandom(12).hex()}"  # shows its descendants where parentage cannot
        request = list(command), {**environment, self._mark: "1"}, folder and os.path.abspath(folder)
        kept_by.send(keeper.START, (*request, kept_by.place, grace, self._mark), files=files)
        self._wait_until(lambda: self.pid != 0, None)

    @property
    def exit_code(self) -> int | None:
        """As a shell gives it."""
        return 128 - self.returncode if self.returncode and self.returncode < 0 else self.returncode

    @property
    def was_killed(self) -> bool:
        """It was, or it is a launcher whose program was."""
        return self.returncode is not None and (self.returncode < 0 or self.returncode in _TELLS_OF_A_SIGNAL)

    def wait(self, seconds: float) -> bool:
        """Whether it has exited."""
        return self._wait_until(lambda: self.returncode is not None, seconds)

    def wait_for_all(self, seconds: float) -> bool:
        """Whether it has exited, and so has all that it started."""
        return self._wait_until(lambda: self.is_gone, seconds)

    def send_signal(self, number: int) -> None:
        """To its process group, if it has one of its own."""
        self._keeper.send(keeper.SIGNAL, int(number))

    def stop(self) -> None:
        """End it and all that it started."""
        if not self.is_gone:
            self._keeper.send(keeper.STOP, None)
            self.on_suspension = lambda number: None
            self._wait_until(lambda: self.is_gone, None)

    def _wait_until(self, is_met: Callable[[], bool], seconds: float | None) -> bool:
        deadline = time.monotonic() + (seconds or 0)
        while not is_met() and not self.is_gone:
            if seconds is not None:
                with selectors.DefaultSelector() as selector:
                    selector.register(self._keeper.line, selectors.EVENT_READ)
                    if not selector.select(deadline - time.monotonic()):
                        break
            self._listen()
        return is_met()

    def _listen(self) -> None:
        try:
            (kind, value), _ = keeper.receive(self._keeper.line)
        except EOFError:
            self._stop_without_keeper()
            return
        match kind:
            case keeper.FAILED:
                raise CannotRunError(*value)
            case keeper.STARTED:
                self.pid = value
            case keeper.SUSPENDED:
                self.on_suspension(value)
            case keeper.EXITED:
                self.returncode = value
            case keeper.ALL_GONE:
                self.is_gone = True

    def _stop_without_keeper(self) -> None:
        from otelcost.live import descendants

        self._keeper.close()
        descendants.signal_each(descendants.marked(self._mark), signal.SIGKILL)
        self.returncode, self.is_gone = -signal.SIGKILL, True
        if not self.pid:
            raise CannotRunError(None, "the process that was to watch it has died")
