"""What depends on global state, each in a process of its own."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

import otelcost
from tests.support.runs import TRACE_FILE, program
from tests.support.tools import ROOT

SPEND = """
    import otelcost
    with otelcost.run("rag") as run, otelcost.judge() as verdict, otelcost.call("acme", "any") as call:
        call.record(cost_usd=2)
        verdict.score(1)
    from opentelemetry import trace
    print(run.spent_usd, type(trace.get_tracer_provider()).__name__)
"""


def test_the_public_names():
    assert otelcost.__all__ == [
        "BudgetExceeded",
        "Calls",
        "CostProcessor",
        "OtelcostError",
        "Report",
        "Run",
        "RunCosted",
        "analyze",
        "call",
        "calls",
        "instrument",
        "judge",
        "on_run_costed",
        "pipeline",
        "run",
        "uninstrument",
    ]
    assert all(callable(getattr(otelcost, name)) for name in otelcost.__all__)


def test_importing_the_package_loads_no_library():
    source = "import sys; before = set(sys.modules); import otelcost; print(*set(sys.modules) - before)"
    assert {name.split(".")[0] for name in program(source).split()} - sys.stdlib_module_names == {"otelcost"}


@pytest.mark.parametrize("variables", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_SAMPLER": "always_off"}])
def test_it_counts_with_no_provider_and_sets_none(variables):
    assert program(SPEND, **variables) == "2 ProxyTracerProvider"


@contextmanager
def http_receiver(received):
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received[self.path] = received.get(self.path, b"") + body
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@contextmanager
def grpc_receiver(received):
    def service(signal, name):
        def export(body, context):
            received[f"/v1/{signal}"] = received.get(f"/v1/{signal}", b"") + body
            return b""

        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        return grpc.method_handlers_generic_handler(f"opentelemetry.proto.collector.{name}", methods)

    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [service("traces", "trace.v1.TraceService"), service("logs", "logs.v1.LogsService")])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield port
        finally:
            server.stop(None).wait()


@pytest.mark.parametrize(("protocol", "receiver"), [("", http_receiver), ("grpc", grpc_receiver)], ids=["http", "grpc"])
def test_spans_and_events_are_exported_by_the_standard_variables(protocol, receiver):
    received = {}
    with receiver(received) as port:
        address = f"http://127.0.0.1:{port}"
        program(
            SPEND, OTEL_EXPORTER_OTLP_ENDPOINT=address, OTEL_EXPORTER_OTLP_PROTOCOL=protocol, OTEL_SERVICE_NAME="evals"
        )
    Path("received.pb").write_bytes(received["/v1/traces"])
    [group] = otelcost.analyze("received.pb", by="service,role").groups
    assert (group.key, group.cost_usd) == ({"service": "evals", "role": "judge"}, 2)
    logs = ExportLogsServiceRequest.FromString(received["/v1/logs"]).resource_logs
    events = [record.event_name for each in logs for scope in each.scope_logs for record in scope.log_records]
    assert events == ["gen_ai.evaluation.result", "otelcost.run.costed"]


@pytest.mark.newest
def test_a_global_provider_set_late_is_joined_and_prompts_need_the_opt_in():
    printed = program(
        """
        import otelcost
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from tests.support.provider import CONFIG, Provider
        from tests.support.runs import assert_billed, message, run

        otelcost.instrument()
        trace.set_tracer_provider(own := TracerProvider())
        own.add_span_processor(costs := otelcost.CostProcessor(CONFIG))
        with Provider() as provider, run() as done:
            message(provider.anthropic())
        assert_billed(done, provider)
        print(costs.total_usd == provider.bill, trace.get_tracer_provider() is own, len(done.calls()[0].merged))
        """,
        OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY",
    )
    assert printed == "True True 1"
    assert "a private question" in Path(TRACE_FILE).read_text()


@pytest.mark.newest
def test_the_budget_binds_without_instrument_and_beside_an_instrumentation_on_an_unknown_provider():
    printed = program("""
        import contextlib, otelcost
        from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
        from opentelemetry.sdk.trace import TracerProvider
        from tests.support.provider import Provider
        from tests.support.runs import assert_billed, chat, run

        OpenAIInstrumentor().instrument(tracer_provider=TracerProvider())
        with Provider() as provider, contextlib.suppress(otelcost.BudgetExceeded), run(budget_usd=0.0005) as done:
            client = provider.openai()
            for _ in range(10):
                chat(client)
                list(chat(client, stream=True))
        assert_billed(done, provider)
        print(len(provider.requests))
    """)
    assert printed == "3"


def test_a_client_that_is_first_imported_inside_the_run_is_counted():
    printed = program("""
        import sys
        from tests.support.provider import Provider
        from tests.support.runs import assert_billed, chat, run

        with Provider() as provider, run() as done:
            chat(provider.openai())
        assert_billed(done, provider)
        print("anthropic" in sys.modules)
    """)
    assert printed == "False"


@pytest.mark.parametrize(
    "removal",
    [
        "from openai._base_client import AsyncAPIClient; del AsyncAPIClient._sleep_for_retry",
        "from botocore.endpoint import Endpoint; del Endpoint._get_response",
    ],
)
def test_a_library_that_lacks_a_private_name_makes_the_total_a_floor(removal):
    printed = program(f"""
        import logging, sys
        from tests.support.runs import run, spend

        logging.basicConfig(stream=sys.stdout)
        {removal}
        with run() as done:
            spend(1)
        print(done.report.cost.total_usd, done.report.cost.complete)
    """)
    assert removal.rpartition(".")[2] in printed
    assert printed.endswith("1 False")


def test_the_example_runs_without_a_key():
    example = ROOT / "examples" / "judged_run.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=120, check=True)
    assert "halted" in done.stdout
    report = otelcost.analyze("run.jsonl", config=example.with_name("otelcost.yaml"), by="role")
    assert [group.key["role"] for group in report.groups] == ["judge", "pipeline"]
    assert re.search(r"total\s+\$(\S+)", done.stdout)[1] == str(report.cost.total_usd)
