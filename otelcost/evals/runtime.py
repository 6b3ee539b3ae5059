"""What the attempts of a run share: recordings, commands and the trace file."""

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from otelcost.config.settings import Config
from otelcost.evals.processes import Processes
from otelcost.evals.recordings import Recordings

if TYPE_CHECKING:
    from otelcost.instrumentation.trace_file import TraceFile  # the SDK is slow to import


@dataclass
class Runtime:
    dataset: str
    config: Config
    recordings: Recordings
    trace_file: TraceFile | None = None
    processes: Processes = field(default_factory=Processes)
    stopping: threading.Event = field(default_factory=threading.Event)
    warnings: set[str] = field(default_factory=set)
