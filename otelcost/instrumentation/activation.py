"""`otelcost.instrument` and `otelcost.uninstrument`."""

from opentelemetry import trace

from otelcost.instrumentation import clients, forks, processes, providers
from otelcost.instrumentation.exchange import SETTINGS
from otelcost.instrumentation.log_api import LoggerProvider
from otelcost.instrumentation.scope import CURRENT
from otelcost.instrumentation.threads import THREADS

_held: list[object] = []


def instrument(
    *,
    tracer_provider: trace.TracerProvider | None = None,
    logger_provider: LoggerProvider | None = None,
    stream_usage: bool = True,
) -> None:
    """Trace and budget the installed OpenAI, Anthropic, Gemini and Bedrock clients. Calling it again is harmless.

    Pass a provider only if the application's is not the global one. `stream_usage=False` is for
    servers that reject `stream_options`; their chat streams are then unpriced.
    """
    providers.choose(tracer_provider, logger_provider)
    SETTINGS["stream_usage"] = stream_usage
    CURRENT.is_instrumented = True
    clients.import_those_installed()
    _held[:] = [processes.hold_for_a_run()]
    processes.join_the_parent()


def uninstrument() -> None:
    """Undo `instrument()`. A run that is open keeps what it needs until it ends."""
    CURRENT.is_instrumented, SETTINGS["stream_usage"] = False, True
    _held.clear()
    if not forks.OPEN and not CURRENT.runs():
        providers.forget_the_choice()
        for hooks in (clients.CLIENTS, providers.SAMPLING, processes.PROCESSES, THREADS):
            hooks.remove()
