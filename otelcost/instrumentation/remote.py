"""A run of another process. Each call is cleared with it first, and told to it before the next."""

import os
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from socket import SocketType
from typing import Any

import msgspec
from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from otelcost.core.errors import Problem
from otelcost.instrumentation import attributes
from otelcost.instrumentation.budget import BudgetExceeded
from otelcost.instrumentation.faults import BLIND_SPOTS, log
from otelcost.instrumentation.news import Address, Answer, News, Socket, Ticket
from otelcost.instrumentation.scope import CURRENT, Scope
from otelcost.instrumentation.sdk_spans import as_batches, open_call
from otelcost.instrumentation.trace_file import as_json

_PATIENCE_SECONDS = 60
_MOST_WAITING = 64
_W3C = TraceContextTextMapPropagator()


class RemoteRun:
    def __init__(self, address: Address) -> None:
        self.dataset = address.dataset
        self.refusals = 0
        self._address = address
        self._ended: deque[ReadableSpan] = deque()
        self._open: set[int] = set()
        self._visits: set[object] = set()
        self._is_working = False  # as the run last heard
        self._is_cut_off = False

    @property
    def is_running(self) -> bool:
        return os.path.isdir(self._address.folder)

    def address(self) -> Address | None:
        return self._address if self.is_running else None

    def check(self) -> None:
        if self._address.has_budget and (reason := self._tell(wants_to_spend=True).refusal):
            self.refusals += 1
            raise BudgetExceeded(reason)

    def begin(self, span: ReadableSpan) -> None:
        self._open.add(id(span.context))
        if attributes.is_model_call(span.attributes):
            self._tell(begun=dict([open_call(span)]))
        elif len(self._open) == 1:
            self._tell()

    def take(self, span: ReadableSpan) -> None:
        self._ended.append(span)
        self._open.discard(id(span.context))
        # A worker may leave without any clean-up, so nothing waits once its last span has ended.
        if not self._open or attributes.is_model_call(span.attributes) or len(self._ended) >= _MOST_WAITING:
            self._tell()

    def lose(self, problem: Problem) -> None:
        self._tell(problems=[problem])

    def count(self, row: Hashable | None) -> None:
        self._tell(rows=[row if row is None or isinstance(row, str | int) else repr(row)])

    def dismiss(self, pid: int) -> None:
        self._tell(dismissed=pid)

    def times_seen(self, key: str, here: int) -> int:
        return self._tell(reply=(key, here)).times_seen or here

    @contextmanager
    def visit(self) -> Iterator[None]:
        """Work whose spans may be lost unless it reaches its end. The run hears of it only if it has any."""
        self._visits.add(visit := object())
        try:
            yield
        finally:
            self._visits.discard(visit)
            if self._is_working or self._ended:
                self._tell()

    def _tell(self, problems: list[Problem] | None = None, **more: Any) -> Answer:
        ended = []
        with suppress(IndexError):
            while True:
                ended.append(self._ended.popleft())
        if not self._is_cut_off and self.is_running:
            self._is_working = bool(self._visits)
            spans = as_json(as_batches(ended)) if ended else b""
            news = News(
                os.getpid(),
                self._is_working,
                bool(self._open),
                spans=spans,
                problems=[*(problems or ()), *BLIND_SPOTS],
                **more,
            )
            try:
                return _exchange(self._address, news)
            except (OSError, HTTPException, msgspec.MsgspecError) as error:
                with suppress(FileNotFoundError):  # the run has just ended
                    self._address.alarm.touch()
                    self._is_cut_off = True
                    log.warning("otelcost run %r cannot be reached from this process: %s", self.dataset, error)
        return Answer("the run that holds the budget cannot be reached" if self._is_cut_off and self.is_running else "")


def _exchange(address: Address, news: News) -> Answer:
    """On a connection of its own, since any thread, or the garbage collector within this very call, may have news."""
    with closing(HTTPConnection("127.0.0.1", address.port)) as connection:
        connection.sock = Socket()
        connection.sock.settimeout(_PATIENCE_SECONDS)
        SocketType.connect(connection.sock, ("127.0.0.1", address.port))
        connection.request("PUT", f"/{address.secret}", msgspec.msgpack.encode(news))
        return msgspec.msgpack.decode(connection.getresponse().read(), type=Answer)


_RUNS: dict[str, RemoteRun] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_RUNS.clear)


def remote_run(address: Address) -> RemoteRun:
    if address.secret not in _RUNS:
        for secret in [secret for secret, run in _RUNS.copy().items() if not run.is_running]:
            _RUNS.pop(secret, None)
    return _RUNS.get(address.secret) or _RUNS.setdefault(address.secret, RemoteRun(address))


def ticket_here() -> Ticket:
    if not (scope := CURRENT.get()) or not (runs := [address for run in scope.runs if (address := run.address())]):
        return Ticket()
    ticket = Ticket(runs, scope.cost_center, scope.role, scope.labels)
    _W3C.inject(ticket.trace)
    return ticket


def scope_of(ticket: Ticket) -> Scope | None:
    runs = tuple(run for run in map(remote_run, ticket.runs) if run.is_running)
    return Scope(runs, ticket.cost_center, ticket.role, ticket.labels) if runs else None


def trace_of(ticket: Ticket) -> context.Context | None:
    return _W3C.extract(ticket.trace) if ticket.trace else None
