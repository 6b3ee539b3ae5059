"""An LLM bill from OpenTelemetry traces. Names are loaded on first use, so importing this is cheap.

PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from otelcost.core.version import VERSION

if TYPE_CHECKING:
    from otelcost.analysis import analyze as analyze
    from otelcost.core.errors import OtelcostError as OtelcostError
    from otelcost.export import Calls as Calls
    from otelcost.export import calls as calls
    from otelcost.instrumentation.activation import instrument as instrument
    from otelcost.instrumentation.activation import uninstrument as uninstrument
    from otelcost.instrumentation.budget import BudgetExceeded as BudgetExceeded
    from otelcost.instrumentation.calls import call as call
    from otelcost.instrumentation.meter import CostProcessor as CostProcessor
    from otelcost.instrumentation.roles import judge as judge
    from otelcost.instrumentation.roles import pipeline as pipeline
    from otelcost.instrumentation.run_events import RunCosted as RunCosted
    from otelcost.instrumentation.run_events import on_run_costed as on_run_costed
    from otelcost.instrumentation.runs import Run as Run
    from otelcost.instrumentation.runs import run as run
    from otelcost.reports.model import Report as Report

__version__ = VERSION

_HOMES = {
    "analyze": "analysis",
    "calls": "export",
    "Calls": "export",
    "OtelcostError": "core.errors",
    "Report": "reports.model",
    "BudgetExceeded": "instrumentation.budget",
    "call": "instrumentation.calls",
    "instrument": "instrumentation.activation",
    "uninstrument": "instrumentation.activation",
    "CostProcessor": "instrumentation.meter",
    "judge": "instrumentation.roles",
    "pipeline": "instrumentation.roles",
    "RunCosted": "instrumentation.run_events",
    "on_run_costed": "instrumentation.run_events",
    "Run": "instrumentation.runs",
    "run": "instrumentation.runs",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'otelcost' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"otelcost.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
