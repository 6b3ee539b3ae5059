"""Run a program on our terminal, and with our signals, as if the shell had started it."""

import os
import signal
import termios
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from otelcost.live.keeper import OWN_GROUP
from otelcost.live.program import Keeper, Program

_GRACE_SECONDS = 2
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
# Leave the alternate screen, show the cursor, and end the reports of the mouse, focus, pasting and keys.
_PLAIN_SCREEN = b"\x1b[?1049l\x1b[?25h\x1b[?1000;1002;1003;1004;1006;2004l\x1b[<u"


class Foreground:
    def __init__(self, program: Program, has_group: bool, terminal: int | None, modes: list[Any] | None) -> None:
        self.program = program
        self.is_told_to_end = False
        self._has_group = has_group
        self._terminal = terminal
        self._modes = modes
        program.on_suspension = self._follow_suspension

    def stop(self) -> None:
        self.program.stop()
        if self._terminal is not None and self._modes and _modes(self._terminal) not in (None, self._modes):
            with suppress(OSError, termios.error):  # it had taken over the screen, and had no time to give it back
                termios.tcsetattr(self._terminal, termios.TCSANOW, self._modes)
                os.write(self._terminal, _PLAIN_SCREEN)

    def pass_on(self, number: int, _: object) -> None:
        # In our own group, the program has had the keystroke too.
        if self._has_group or number not in _FROM_THE_KEYBOARD or not _is_foreground(self._terminal, os.getpgrp()):
            self.is_told_to_end = True
            self.program.send_signal(number)

    def lend_terminal(self) -> None:
        if self._has_group:
            _move_terminal(self._terminal, os.getpgrp(), self.program.pid)
            self.program.send_signal(signal.SIGCONT)  # it may have been stopped for reading too soon

    def reclaim_terminal(self) -> None:
        _move_terminal(self._terminal, self.program.pid, os.getpgrp())

    def _follow_suspension(self, number: int) -> None:
        """The shell sees only us, so Ctrl-Z must stop us too."""
        if not self._has_group or self._terminal is None:
            return
        was_too_soon = number in (signal.SIGTTIN, signal.SIGTTOU) and _is_foreground(self._terminal, self.program.pid)
        if not was_too_soon:
            self.reclaim_terminal()
            os.killpg(os.getpgrp(), signal.SIGTSTP)
        self.lend_terminal()


@contextmanager
def in_foreground(keeper: Keeper, command: Sequence[str], environment: Mapping[str, str]) -> Iterator[Foreground]:
    """What is still running when the block ends is let go, unless the block raised."""
    with ExitStack() as stack:
        terminal = None
        with suppress(OSError):
            terminal = stack.enter_context(open("/dev/tty", "r+b", buffering=0)).fileno()
        modes = None if terminal is None else _modes(terminal)
        is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        passed_on = [number for number in _PASSED_ON if not (is_under_nohup and number == signal.SIGHUP)]
        early: list[int] = []  # a signal may come as soon as the program has started
        for number in passed_on:
            stack.callback(signal.signal, number, signal.signal(number, lambda got, _: early.append(got)))
        program = Program(keeper, command, environment, grace=_GRACE_SECONDS)
        job = Foreground(program, keeper.place == OWN_GROUP, terminal, modes)
        for number in passed_on:
            signal.signal(number, job.pass_on)
        for got in early:
            job.is_told_to_end = True
            program.send_signal(got)
        # We still write to the terminal, and take it back, while the program has it.
        stack.callback(signal.signal, signal.SIGTTOU, signal.signal(signal.SIGTTOU, signal.SIG_IGN))
        stack.callback(job.reclaim_terminal)
        job.lend_terminal()
        try:
            yield job
        except BaseException:
            job.stop()  # nothing is watching it any more
            raise
        keeper.release()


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
