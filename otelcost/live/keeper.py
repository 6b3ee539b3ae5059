"""The process between otelcost and a program. It keeps sight of all that the program starts, and outlives otelcost.

`program.py` runs this file as a script, and talks to it over a socket. When that socket closes, otelcost has died, and
the keeper stops the program. It imports little, so that it starts quickly.
"""

import marshal
import os
import select
import signal
import socket
import sys
import time

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

# Where a program runs: in otelcost's process group, in one of its own on the same terminal, or in one with no terminal.
SAME_GROUP, OWN_GROUP, OWN_SESSION = "same group", "own group", "own session"
START, SIGNAL, STOP = "start", "signal", "stop"  # what otelcost asks
STARTED, FAILED, SUSPENDED, EXITED, ALL_GONE = "started", "failed", "suspended", "exited", "all gone"  # what it hears

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.02
_KILLING_SECONDS = 5  # some processes cannot be killed, such as those under sudo


def send(line: socket.socket, *message: object, files: Sequence[int] = ()) -> None:
    body = marshal.dumps(message)  # type: ignore[arg-type]
    data = len(body).to_bytes(4) + body
    if files:
        data = data[socket.send_fds(line, [data[:4]], files) :]
    line.sendall(data)


def receive(line: socket.socket) -> tuple[Any, list[int]]:
    """A message and the files that came with it. Raises EOFError if the other end has gone."""
    try:
        head, files, _, _ = socket.recv_fds(line, 4, 3)
        size, body = int.from_bytes(head), b""
        while len(body) < size and (more := line.recv(size - len(body))):
            body += more
    except OSError:
        raise EOFError from None
    return marshal.loads(body), files


def _adopt_orphans() -> bool:
    """Have Linux make us the parent of each descendant whose own parent exits, whatever group or session it is in."""
    try:
        import ctypes

        return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    except ImportError, OSError, AttributeError:
        return False


class _Job:
    """One program and its descendants."""

    def __init__(self, line: socket.socket, adopts: bool, place: str, grace: float, mark: str) -> None:
        self._line, self._adopts, self._place, self._grace, self._mark = line, adopts, place, grace, mark
        self._pid = 0
        self._is_running = False  # until it is reaped, its pid can be nobody else's
        self._group: int | None = None  # the program's own, while that has members
        self._tether = -1  # where we cannot adopt, a pipe that reads as ended once all who inherited it have gone

    def run(
        self, command: list[str], environment: dict[str, str], folder: str | None, files: list[int], alarm: int
    ) -> None:
        self._tether, far_end = os.pipe()
        os.set_inheritable(far_end, not self._adopts)
        try:
            self._start(command, environment, folder, files)
        except (OSError, ValueError) as error:
            self._tell(FAILED, (getattr(error, "errno", None), getattr(error, "strerror", None) or str(error)))
        for each in (*files, far_end):
            os.close(each)
        if self._pid:
            self._tell(STARTED, self._pid)
            try:
                self._watch(alarm)
            except BaseException:
                self._stop()  # nothing is watching it any more
                raise
            self._tell(ALL_GONE)
        os.close(self._tether)

    def _start(self, command: list[str], environment: dict[str, str], folder: str | None, files: list[int]) -> None:
        if folder is not None:
            os.chdir(folder)
        for each in files:
            os.set_inheritable(each, False)
        group: dict[str, Any] = {} if self._place == SAME_GROUP else {"setpgroup": 0}
        self._pid = os.posix_spawnp(
            command[0],
            command,
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, each, number) for number, each in enumerate(files)],
            setsigmask=(),
            setsigdef=(signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ),
            **group,
        )
        self._is_running = True
        if group:
            self._group = self._pid
        else:
            os.setsid()  # a SIGKILL for otelcost's whole group must not reach us

    def _watch(self, alarm: int) -> None:
        while self._has_processes():
            pause = None if self._adopts or self._is_running else 5 * _POLL_SECONDS
            ready = select.select([self._line.fileno(), alarm], [], [], pause)[0]
            if alarm in ready:
                os.read(alarm, 4096)
            elif ready:
                (kind, number), _ = receive(self._line)
                if kind == SIGNAL:
                    self._signal_program(number)
                elif not self._stop():
                    os._exit(1)  # with processes left, we are no use for another program

    def _has_processes(self) -> bool:
        try:
            while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = changed
                if self._is_running and pid == self._pid:
                    if os.WIFSTOPPED(status):
                        self._tell(SUSPENDED, os.WSTOPSIG(status))
                    else:
                        self._is_running = False
                        self._tell(EXITED, os.waitstatus_to_exitcode(status))
        except ChildProcessError:
            return not self._adopts and bool(self._descendants() or not select.select([self._tether], [], [], 0)[0])
        return True

    def _descendants(self) -> dict[Any, int]:
        from otelcost.live import descendants  # psutil is slow to import, and on Linux is needed only to stop them

        found = descendants.own() if self._adopts else descendants.own() | descendants.marked(self._mark, self._group)
        if self._group not in found.values():
            self._group = None  # the number may be used again
        return found

    def _stop(self) -> bool:
        """Whether all are gone."""
        if self._grace:
            self._signal_all(signal.SIGTERM, signal.SIGCONT)
            deadline = time.monotonic() + self._grace
            while self._has_processes() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        deadline = time.monotonic() + _KILLING_SECONDS
        while self._has_processes():
            if time.monotonic() > deadline:
                return False
            self._signal_all(signal.SIGKILL)  # again each time, for those that were forked meanwhile
            time.sleep(_POLL_SECONDS)
        return True

    def _signal_all(self, *numbers: int) -> None:
        """The program's group comes first, as it takes a while to find the rest."""
        told = self._group if self._is_running else None
        for number in numbers if told else ():
            self._signal_program(number)
        from otelcost.live.descendants import signal_each

        signal_each([each for each, group in self._descendants().items() if group != told], *numbers)

    def _signal_program(self, number: int) -> None:
        try:
            if self._is_running:
                (os.kill if self._place == SAME_GROUP else os.killpg)(self._pid, number)
        except ProcessLookupError, PermissionError:
            return

    def _tell(self, kind: str, value: object = None) -> None:
        try:
            send(self._line, kind, value)
        except OSError:  # otelcost has died, which the next read shows
            return


def _serve(line: socket.socket, adopts: bool) -> None:
    """Run one program after another."""
    line.set_inheritable(False)
    alarm, bell = os.pipe()
    os.set_blocking(bell, False)
    signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    (search_path,), _ = receive(line)
    sys.path += search_path
    while True:
        (kind, request), files = receive(line)
        if kind == START:  # any other was meant for a program that has ended
            command, environment, folder, *terms = request
            _Job(line, adopts, *terms).run(command, environment, folder, files, alarm)


if __name__ == "__main__":
    try:
        _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2] == "adopt" and _adopt_orphans())
    except EOFError:
        os._exit(0)
