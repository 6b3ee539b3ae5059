"""Where spans and events go: the application's providers if it has any, else private ones. No global is set."""

import os
import random
import threading
import time
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any
from weakref import WeakSet

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision, SamplingResult

from otelcost.core.version import VERSION
from otelcost.instrumentation import log_api
from otelcost.instrumentation.attributes import is_model_call, records_content
from otelcost.instrumentation.faults import contained, log
from otelcost.instrumentation.patches import Hooks, Method, Patches
from otelcost.instrumentation.router import ROUTER
from otelcost.instrumentation.scope import CURRENT, check_budgets

_EXPORTERS: dict[str, tuple[str, str, Method]] = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter", ConsoleSpanExporter),
    "LOGS": (log_api.EXPORTER_MODULE, "OTLPLogExporter", lambda: log_api.sdk(".export").ConsoleLogRecordExporter()),
}
_DROP = Decision.DROP

_lock = threading.RLock()
_joined: WeakSet[TracerProvider] = WeakSet()
_chosen: dict[str, Any] = {}  # the providers that were passed to instrument()


_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def _recording_in_runs(should_sample: Method) -> Method:
    """Within a run, a span that the application drops is recorded for the bill, and still not exported."""

    def sample(*args: Any, **kwargs: Any) -> Any:
        result = should_sample(*args, **kwargs)
        if result.decision is _DROP and CURRENT.runs():
            return SamplingResult(Decision.RECORD_ONLY, result.attributes, result.trace_state)
        return result

    return sample


def _unseeded(bits: int) -> Method:
    """The SDK draws ids from `random`, so an eval that seeds it for each row would repeat them and lose calls."""
    return lambda generate: lambda: (_random.getrandbits(bits) or 1) if CURRENT.is_watched() else generate()


def _follow(provider: TracerProvider, patches: Patches) -> None:
    """Its tracers share these two objects with it."""
    with contained("follow this version of opentelemetry-sdk", vital=True):
        if "should_sample" not in vars(provider.sampler):  # providers may share a sampler too
            patches.wrap(provider.sampler, "should_sample", _recording_in_runs)
        if type(provider.id_generator) is RandomIdGenerator:
            patches.wrap(provider.id_generator, "generate_span_id", _unseeded(64))
            patches.wrap(provider.id_generator, "generate_trace_id", _unseeded(128))


def _install(patches: Patches) -> None:
    with _lock:
        for provider in list(_joined):
            _follow(provider, patches)


SAMPLING = Hooks(_install)


def forget_the_choice() -> None:
    _chosen.clear()


def warn_if_content_is_wanted(library: str) -> None:
    if records_content():
        log.warning("otelcost records prompts only through the official instrumentation: install otelcost[%s]", library)


def choose(tracer_provider: trace.TracerProvider | None, logger_provider: log_api.LoggerProvider | None) -> None:
    given = {"TRACES": tracer_provider, "LOGS": logger_provider}
    _chosen.update({signal: provider for signal, provider in given.items() if provider})


def join() -> TracerProvider:
    """The provider for our spans. Asked each time, since an application may set its own late."""
    shared = trace.get_tracer_provider()
    provider = _chosen.get("TRACES", shared)
    _join(shared)
    if _join(provider):
        return provider  # type: ignore[no-any-return]
    with _lock:
        provider = _private_tracer_provider()
    _join(provider)
    return provider


def _join(provider: Any) -> bool:
    """False for a provider that records nothing, or is not the SDK's."""
    if not isinstance(provider, TracerProvider) or getattr(provider, "_disabled", False):
        return False
    with _lock:
        if provider in _joined:
            return True
        provider.add_span_processor(ROUTER)
        _joined.add(provider)
        if SAMPLING.patches:
            _follow(provider, SAMPLING.patches)
    return True


@cache
def _private_tracer_provider() -> TracerProvider:
    provider = TracerProvider()
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true":
        for exporter in _exporters("TRACES"):
            provider.add_span_processor(BatchSpanProcessor(exporter))
    provider._disabled = False  # OTEL_SDK_DISABLED stops the export, not the budget
    return provider


@cache
def _private_logger_provider() -> Any:
    provider = log_api.sdk().LoggerProvider()
    for exporter in _exporters("LOGS"):
        provider.add_log_record_processor(log_api.sdk(".export").BatchLogRecordProcessor(exporter))
    return provider


def _exporters(signal: str) -> list[Any]:
    """By the standard variables, except that with none of them set nothing is sent."""

    def setting(name: str) -> str:
        own, shared = f"OTEL_EXPORTER_OTLP_{signal}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
        return (os.environ.get(own) or os.environ.get(shared, "")).strip()

    module, otlp, console = _EXPORTERS[signal]
    wanted = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if setting("ENDPOINT") else "none")
    exporters = []
    for name in wanted.lower().replace(" ", "").split(","):
        with contained(f"set up the exporter {name!r}"):
            if name == "otlp":
                transport = "grpc" if setting("PROTOCOL") == "grpc" else "http"
                exporters.append(
                    getattr(import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{module}"), otlp)()
                )
            elif name == "console":
                exporters.append(console())
            elif name != "none":
                raise ValueError(f"OTEL_{signal}_EXPORTER takes otlp, console or none")
    return exporters


class _Tracer(trace.Tracer):
    def __init__(self, *scope: Any, **options: Any) -> None:
        self._scope, self._options = scope, options
        self._bound: tuple[object, object, trace.Tracer] | None = None  # with the providers that led to it

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return self._tracer(kwargs).start_span(*args, **kwargs)

    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Any:
        return self._tracer(kwargs).start_as_current_span(*args, **kwargs)

    def _tracer(self, span: Mapping[str, Any]) -> trace.Tracer:
        # Refusing here, before the span exists, leaves no failed call in the trace.
        if is_model_call(span.get("attributes")):
            check_budgets()
        bound, shared, chosen = self._bound, trace.get_tracer_provider(), _chosen.get("TRACES")
        if not bound or bound[0] is not shared or bound[1] is not chosen:
            bound = self._bound = shared, chosen, join().get_tracer(*self._scope, **self._options)
        return bound[2]


class _Logger(log_api.Logger):
    def __init__(self, name: str, *scope: Any, **options: Any) -> None:
        self._scope: Any = (name, *scope)
        self._options = options

    def emit(self, *args: Any, **kwargs: Any) -> None:
        with contained("emit an event"):
            provider = _chosen.get("LOGS") or log_api.get_logger_provider()
            if type(provider).__name__ == "ProxyLoggerProvider":  # the API does not export this class
                with _lock:
                    provider = _private_logger_provider()
            provider.get_logger(*self._scope, **self._options).emit(*args, **kwargs)

    def enabled(self, **kwargs: Any) -> bool:
        return True


class _OfficialTracer(_Tracer):
    """Its instrumentation wraps the clients of every thread, also of those that are outside the run."""

    def _tracer(self, span: Mapping[str, Any]) -> trace.Tracer:
        return super()._tracer(span) if CURRENT.is_watched() else trace.NoOpTracer()


class _OfficialLogger(_Logger):
    def emit(self, *args: Any, **kwargs: Any) -> None:
        if CURRENT.is_watched():
            super().emit(*args, **kwargs)


class JoinedProvider(trace.TracerProvider, log_api.LoggerProvider):
    """What the official instrumentations are given: it finds the real provider when a span or event is made."""

    def get_tracer(self, *scope: Any, **options: Any) -> trace.Tracer:
        return _OfficialTracer(*scope, **options)

    def get_logger(self, *scope: Any, **options: Any) -> log_api.Logger:
        return _OfficialLogger(*scope, **options)


TRACER = _Tracer("otelcost", VERSION)
_LOGGER = _Logger("otelcost", VERSION)


def emit(event: str, attributes: Mapping[str, Any], parent: Context | None = None) -> None:
    known = {name: value for name, value in attributes.items() if value is not None}
    _LOGGER.emit(event_name=event, timestamp=time.time_ns(), attributes=known, context=parent)
