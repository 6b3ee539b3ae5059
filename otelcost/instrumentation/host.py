"""Where other processes reach a run, and what it knows of them."""

import os
import secrets
import select
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from io import FileIO

import msgspec
import psutil

from otelcost.core.errors import Problem
from otelcost.core.spans import Batch
from otelcost.formats import otlp_json
from otelcost.instrumentation.faults import contained
from otelcost.instrumentation.forks import STARTING
from otelcost.instrumentation.news import Address, Answer, News, OpenCall, Socket
from otelcost.instrumentation.scope import NOWHERE

_WHERE = "a worker process"
_DIED = Problem(_WHERE, "a worker process died at its work, so some of its calls may be missing")
_LEFT = Problem(_WHERE, "a worker process was still at work when the run ended: wait for it inside the run")
_UNREACHED = Problem(_WHERE, "a worker process could not reach the run, so its calls are missing")


class _Guest:
    def __init__(self, pid: int) -> None:
        self.is_working = self.has_open_spans = self.is_dismissed = False
        self.calls: dict[str, OpenCall] = {}
        self._process = None
        with suppress(psutil.Error):  # it may have process ids of its own, in a container
            self._process = psutil.Process(pid)

    @property
    def is_busy(self) -> bool:
        """One that is ended on purpose between its spans has told all."""
        return bool(self.calls) or (self.is_working and (self.has_open_spans or not self.is_dismissed))

    @property
    def is_alive(self) -> bool:
        with suppress(psutil.Error):
            process = self._process
            return process is None or (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        return False


class Host:
    """Most child processes never call, so the receiver starts only when the first one does."""

    def __init__(
        self, hear: Callable[[News, list[Batch]], Answer], dataset: str, has_budget: bool, trace_file: str
    ) -> None:
        self._hear = hear
        self._guests: dict[int, _Guest] = {}
        self._owner = os.getpid()
        self._socket = Socket()
        self._socket.bind(("127.0.0.1", 0))
        self._socket.listen(1024)
        read, write = os.pipe()
        self._closing, self._close = FileIO(read, "r"), FileIO(write, "w")
        port, folder = self._socket.getsockname()[1], tempfile.mkdtemp(prefix="otelcost-")
        self.address = Address(port, secrets.token_hex(16), folder, dataset, has_budget, trace_file)
        self._thread = threading.Thread(target=self._serve, name="otelcost-host", daemon=True)
        NOWHERE.call(self._thread.start)

    def open_calls(self) -> list[OpenCall]:
        guests = self._guests.copy().values()
        return [call for guest in guests if guest.calls and guest.is_alive for call in guest.calls.copy().values()]

    def problems(self, is_ending: bool = False) -> Iterator[Problem]:
        for guest in self._guests.copy().values():
            # Asked again, since a worker's last news may have come while we looked for it.
            if guest.is_busy and not guest.is_alive and guest.is_busy:
                yield _DIED
            elif guest.is_busy and is_ending:
                yield _LEFT
        if self.address.alarm.exists():
            yield _UNREACHED

    def dismiss(self, pid: int) -> None:
        if guest := self._guests.get(pid):
            guest.is_dismissed = True

    def close(self) -> None:
        if os.getpid() == self._owner:
            shutil.rmtree(self.address.folder, ignore_errors=True)
            with suppress(OSError, ValueError), self._close:
                self._close.write(b".")

    def join(self) -> None:
        self._thread.join()

    def _serve(self) -> None:
        with contained("hear from worker processes"), self._socket, self._closing, ExitStack() as stack:
            waiting = select.poll()
            for each in (self._socket, self._closing):
                waiting.register(each, select.POLLIN)
            if self._closing.fileno() not in dict(waiting.poll()):
                with STARTING:
                    from otelcost.live.private_receiver import PrivateReceiver  # aiohttp is slow to import

                    stack.enter_context(PrivateReceiver(None, self._socket, {self.address.secret: self._answer}))
                self._closing.read(1)

    def _answer(self, body: bytes) -> bytes:
        news, damage = msgspec.msgpack.decode(body, type=News), list[str]()
        batches = otlp_json.decode_request(news.spans, damage) or [] if news.spans else []
        news.problems += [Problem(_WHERE, each) for each in damage]
        guest = self._guests.get(news.pid) or self._guests.setdefault(news.pid, _Guest(news.pid))
        guest.calls |= news.begun
        answer = self._hear(news, batches)
        # Only now, so that nobody finds a call neither in flight nor counted.
        for span in (span for batch in batches for span in batch.spans):
            guest.calls.pop(span.span_id, None)
        guest.is_working, guest.has_open_spans = news.is_working, news.has_open_spans
        self.dismiss(news.dismissed)
        if not guest.is_working and not guest.calls:
            del self._guests[news.pid]
        return msgspec.msgpack.encode(answer)
