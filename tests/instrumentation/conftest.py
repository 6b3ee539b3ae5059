import logging

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otelcost
from otelcost.instrumentation import log_api, providers
from tests.support.provider import Provider


class Application:
    """A program with providers of its own. Global ones can be set only once, so they are tested in other processes."""

    def __init__(self, **options):
        self._spans, self._events = InMemorySpanExporter(), log_api.sdk(".export").InMemoryLogRecordExporter()
        self.provider = TracerProvider(shutdown_on_exit=False, **options)
        self.provider.add_span_processor(SimpleSpanProcessor(self._spans))
        self.tracer = self.provider.get_tracer("application")
        loggers = log_api.sdk().LoggerProvider(shutdown_on_exit=False)
        loggers.add_log_record_processor(log_api.sdk(".export").SimpleLogRecordProcessor(self._events))
        otelcost.instrument(tracer_provider=self.provider, logger_provider=loggers)

    @property
    def spans(self):
        return self._spans.get_finished_spans()

    def events(self, name):
        return [each.log_record for each in self._events.get_finished_logs() if each.log_record.event_name == name]


@pytest.fixture
def application(monkeypatch):
    monkeypatch.setattr(providers, "_chosen", {})
    return Application


@pytest.fixture
def app(application):
    return application()


@pytest.fixture
def provider():
    otelcost.instrument()
    with Provider() as provider:
        yield provider


@pytest.fixture
def faults(caplog):
    """Our contained faults. A test that does not ask for them must have none."""
    return lambda: [each.getMessage() for each in caplog.records if each.name == "otelcost"]


@pytest.fixture(autouse=True)
def no_hidden_faults(request, caplog):
    yield
    if "faults" not in request.fixturenames:
        records = [each for each in caplog.get_records("call") if each.name.startswith(("otelcost", "opentelemetry"))]
        messages = [each.getMessage() for each in records if each.levelno >= logging.WARNING]
        assert not [each for each in messages if not each.startswith("otelcost run ")]
