"""What a run and the other processes that spend from it say to each other."""

import socket
from pathlib import Path

from msgspec import Struct, field

from otelcost.core.errors import Problem

VARIABLE = "OTELCOST_RUN"  # a child's Ticket
Socket = socket.socket  # the real one, also for a test that has since blocked the network


class Address(Struct, frozen=True):
    port: int  # on loopback
    secret: str
    folder: str  # which exists until the run ends
    dataset: str
    has_budget: bool
    trace_file: str

    @property
    def alarm(self) -> Path:
        """A process that cannot reach the run makes this file."""
        return Path(self.folder, "unreachable")


class Ticket(Struct):
    """A scope, to be taken up in another process."""

    runs: list[Address] = field(default_factory=list)
    cost_center: str = ""
    role: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    trace: dict[str, str] = field(default_factory=dict)  # as W3C headers


class OpenCall(Struct, frozen=True):
    scope: str
    start: int
    is_stream: bool


class News(Struct, omit_defaults=True):
    pid: int
    is_working: bool = False  # and will say when it has finished
    has_open_spans: bool = False
    dismissed: int = 0  # a process that it is ending on purpose
    begun: dict[str, OpenCall] = field(default_factory=dict)  # by span id
    spans: bytes = b""  # that have ended, as OTLP JSON
    rows: list[str | int | None] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    wants_to_spend: bool = False
    reply: tuple[str, int] | None = None  # the key of a response, and how often this process has seen it


class Answer(Struct, omit_defaults=True):
    refusal: str = ""
    times_seen: int = 0
