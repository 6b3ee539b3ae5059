"""Ctrl-C, SIGTERM and SIGHUP during a run."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = "the run was interrupted"


class Interrupts:
    """The first Ctrl-C lets the attempts in flight finish. A second one, SIGTERM or SIGHUP does not wait."""

    def __init__(self) -> None:
        self.count = 0

    @contextmanager
    def caught(self) -> Iterator[None]:
        terminals = [number for number in (1, 2) if os.isatty(number)]

        def note(number: int, frame: object) -> None:
            self.count += 1 if number == signal.SIGINT else 2

        def hang_up(number: int, frame: object) -> None:
            note(number, frame)
            before[signal.SIGHUP] = signal.SIG_IGN  # a closing terminal sends two, and the report is yet to be saved
            for each in terminals:
                if not os.isatty(each):  # it has gone, and a write to it would raise
                    with open(os.devnull, "wb") as nowhere:
                        os.dup2(nowhere.fileno(), each)

        handlers = {signal.SIGINT: note, signal.SIGTERM: note}
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            handlers[signal.SIGHUP] = hang_up
        is_main = threading.current_thread() is threading.main_thread()
        before = {each: signal.signal(each, handler) for each, handler in handlers.items() if is_main}
        try:
            yield
        finally:
            for each in before:
                signal.signal(each, before[each])
