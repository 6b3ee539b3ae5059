"""A program that runs on our terminal as if the shell had started it, and that can be stopped with all it began."""

import os
import select
import signal
import subprocess
import termios
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

_GRACE_SECONDS = 2
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
# Leave the alternate screen, show the cursor, and end the reports of the mouse, focus, pasting and keys.
_PLAIN_SCREEN = b"\x1b[?1049l\x1b[?25h\x1b[?1000;1002;1003;1004;1006;2004l\x1b[<u"


class CannotRunError(Exception):
    pass


class Child:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        has_group: bool,
        terminal: int | None,
        tether: int,
        modes: list[Any] | None,
    ) -> None:
        self._tether = tether
        self._process = process
        self._has_group = has_group
        self._terminal = terminal
        self._modes = modes

    def wait(self, seconds: float) -> int | None:
        """The exit code as a shell gives it, or None if the program is still running."""
        try:
            code = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            self._follow_suspension()
            return None
        return code if code >= 0 else 128 - code

    @property
    def was_killed(self) -> bool:
        return (self._process.returncode or 0) < 0

    def has_survivors(self) -> bool:
        """Whether something that the ended program started is still running, after a short wait for it."""
        return not select.select([self._tether], [], [], _GRACE_SECONDS)[0]

    def stop(self) -> None:
        self.send(signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline and (self._process.poll() is None or self.send(0)):
            time.sleep(0.02)
        self.send(signal.SIGKILL)
        self._process.wait()
        if self._terminal is not None and self._modes and _modes(self._terminal) not in (None, self._modes):
            with suppress(OSError, termios.error):  # it had taken over the screen, and had no time to give it back
                termios.tcsetattr(self._terminal, termios.TCSANOW, self._modes)
                os.write(self._terminal, _PLAIN_SCREEN)

    def send(self, number: int) -> bool:
        """Whether anyone was there to get the signal."""
        with suppress(ProcessLookupError, PermissionError):
            (os.killpg if self._has_group else os.kill)(self._process.pid, number)
            return True
        return False

    def pass_on(self, number: int, _: object) -> None:
        # In our own group, the program has had the keystroke too.
        if self._has_group or number not in _FROM_THE_KEYBOARD or not _is_foreground(self._terminal, os.getpgrp()):
            self.send(number)

    def lend_terminal(self) -> None:
        if self._has_group:
            _move_terminal(self._terminal, os.getpgrp(), self._process.pid)
            self.send(signal.SIGCONT)  # it may have been stopped for reading too soon

    def reclaim_terminal(self) -> None:
        _move_terminal(self._terminal, self._process.pid, os.getpgrp())

    def _follow_suspension(self) -> None:
        """The shell sees only us, so Ctrl-Z must stop us too."""
        if not self._has_group or self._terminal is None:
            return
        pid, status = os.waitpid(self._process.pid, os.WNOHANG | os.WUNTRACED)
        if pid and not os.WIFSTOPPED(status):
            self._process.returncode = os.waitstatus_to_exitcode(status)
        elif pid:
            self.reclaim_terminal()
            os.killpg(os.getpgrp(), signal.SIGTSTP)
            self.lend_terminal()


@contextmanager
def running(command: Sequence[str], environment: Mapping[str, str], stoppable: bool) -> Iterator[Child]:
    """A stoppable program gets a process group of its own."""
    with ExitStack() as stack:
        terminal = None
        with suppress(OSError):
            terminal = stack.enter_context(open("/dev/tty", "r+b", buffering=0)).fileno()
        modes = None if terminal is None else _modes(terminal)
        tether, far_end = os.pipe()  # reads as ended once all who inherited the far end have gone
        stack.callback(os.close, tether)
        early: list[int] = []  # a signal may come as soon as the program has started
        for number in _PASSED_ON:
            stack.callback(signal.signal, number, signal.signal(number, lambda got, _: early.append(got)))
        try:
            group = 0 if stoppable else None
            process = subprocess.Popen(command, env=environment, process_group=group, pass_fds=[far_end])
        except OSError as error:
            raise CannotRunError(f"cannot run {command[0]}: {error.strerror}") from error
        finally:
            os.close(far_end)
        child = Child(process, stoppable, terminal, tether, modes)
        for number in _PASSED_ON:
            signal.signal(number, child.pass_on)
        for got in early:
            child.send(got)
        # We still write to the terminal, and take it back, while the program has it.
        stack.callback(signal.signal, signal.SIGTTOU, signal.signal(signal.SIGTTOU, signal.SIG_IGN))
        stack.callback(child.reclaim_terminal)
        child.lend_terminal()
        try:
            yield child
        except BaseException:
            child.stop()  # nothing is watching it any more
            raise


def _modes(terminal: int) -> list[Any] | None:
    with suppress(termios.error):
        return termios.tcgetattr(terminal)
    return None


def _is_foreground(terminal: int | None, group: int) -> bool:
    with suppress(OSError):
        return terminal is not None and os.tcgetpgrp(terminal) == group
    return False


def _move_terminal(terminal: int | None, holder: int, taker: int) -> None:
    if terminal is not None and _is_foreground(terminal, holder):
        with suppress(OSError):
            os.tcsetpgrp(terminal, taker)
