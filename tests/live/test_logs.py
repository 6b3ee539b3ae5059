"""Usage in OTLP logs counts wherever spans do, and once."""

import json
import sys
import tomllib
from decimal import Decimal

import grpc
import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

import otelcost
from benchmarks.otlp import key_values
from otelcost.live.agent_settings import with_telemetry
from otelcost.live.replies import GRPC_SERVICES
from tests.support.serving import PROTOBUF, Server, encoded, fetch, spans_in, stamps
from tests.support.spans import RATES, SECOND, T0, agent, chat, span, write
from tests.support.tools import cli

DETAILS = {
    "event.name": "gen_ai.client.inference.operation.details",
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.usage.input_tokens": 1000,
    "gen_ai.usage.output_tokens": 100,
}
CLAUDE_CODE = {"event.name": "api_request", "model": "claude-sonnet-4-5", "input_tokens": 100, "output_tokens": 100}
CLAUDE_CODE |= {"cache_read_tokens": 10_000, "cache_creation_tokens": 0, "session.id": "s1"}
CODEX = {"event.name": "codex.sse_event", "model": "gpt-4o", "input_token_count": "2000", "output_token_count": "100"}
CODEX |= {"cached_token_count": "1000", "tool_token_count": "2100"}
GEMINI = {"event.name": "gemini_cli.api_response", "model": "gpt-4o", "input_token_count": 1000}
GEMINI |= {"output_token_count": 100, "thoughts_token_count": 200, "total_token_count": 1300}


def logs(*records, scope="app"):
    written = [
        {"timeUnixNano": str(T0 + SECOND + at), "body": {"stringValue": "a secret"}, "attributes": key_values(each)}
        for at, each in enumerate(records)
    ]
    resource = {"attributes": key_values({"service.name": "svc"})}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"scope": {"name": scope}, "logRecords": written}]}]}


def received(listener, signal="traces"):
    return [body for path, _, body in listener.accepted if path == f"/v1/{signal}"]


def as_protobuf(request):
    return json_format.ParseDict(request, ExportLogsServiceRequest()).SerializeToString()


def total(*paths):
    cost = otelcost.analyze(paths, config=RATES).cost
    return cost.calls, cost.total_usd, cost.complete


@pytest.mark.parametrize("encode", [lambda request: json.dumps(request).encode(), as_protobuf], ids=["json", "proto"])
@pytest.mark.parametrize(
    ("scope", "record", "usd"),
    [
        ("app", DETAILS, "0.003"),
        ("com.anthropic.claude_code.events", CLAUDE_CODE, "0.0048"),
        ("codex_otel.log_only", CODEX, "0.004"),
        ("gemini-cli", GEMINI, "0.005"),
    ],
)
def test_a_record_is_a_call_however_often_it_is_delivered(tmp_path, encode, scope, record, usd):
    for name in ("one", "again"):
        (tmp_path / name).write_bytes(encode(logs(record, {"note": "no usage"}, record, scope=scope)))
    assert total(tmp_path / "one", tmp_path / "again") == (2, 2 * Decimal(usd), True)


def test_a_call_in_a_span_and_in_a_log_counts_once(tmp_path):
    (tmp_path / "logs.json").write_text(json.dumps(logs(DETAILS)))
    assert total(tmp_path / "logs.json", write(tmp_path / "spans.json", [chat()])) == (1, Decimal("0.003"), True)


def test_usage_in_a_log_that_is_not_understood_is_a_doubt(tmp_path):
    (tmp_path / "logs.json").write_text(json.dumps(logs({"acme.llm.input_token_count": 5}, {"lexer.input_tokens": 5})))
    assert total(tmp_path / "logs.json") == (1, 0, False)


def within(request, parent):
    for record in request["resourceLogs"][0]["scopeLogs"][0]["logRecords"]:
        record |= {"traceId": parent["span"]["traceId"], "spanId": parent["span"]["spanId"]}
    return request


def test_a_record_is_told_from_its_copies_its_parts_and_its_neighbours(tmp_path):
    def calls_and_cost(record, parent, *others):
        (tmp_path / "logs.json").write_text(json.dumps(within(logs(record), parent)))
        return total(tmp_path / "logs.json", write(tmp_path / "spans.json", [parent, *others]))

    event = {"name": DETAILS["event.name"], "attributes": key_values(DETAILS)}
    assert calls_and_cost(DETAILS, span(events=[event])) == (1, Decimal("0.003"), True)
    summary = DETAILS | {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 1500}
    root = agent()
    assert calls_and_cost(summary, root, chat(parent=root), chat(500, parent=root)) == (2, Decimal("0.005"), True)
    longer = DETAILS | {"gen_ai.usage.output_tokens": 200}
    assert calls_and_cost(longer, span(), chat(trace=2)) == (2, Decimal("0.007"), True)
    uncounted = {"gen_ai.operation.name": "chat", "gen_ai.response.model": "gpt-4o"}
    assert calls_and_cost(uncounted, span()) == (1, 0, False)


def test_the_server_keeps_their_usage_and_forwards_them_intact(tmp_path, listener):
    first, second = as_protobuf(logs(DETAILS)), as_protobuf(logs(CODEX, scope="codex_otel"))
    with Server(tmp_path, "--forward", listener.url, "--grpc", ":0") as server:
        assert fetch(f"{server.url}/v1/logs", first, PROTOBUF).status == 200
        with grpc.insecure_channel(server.grpc) as channel:
            channel.unary_unary(f"/{GRPC_SERVICES['logs']}/Export")(second)
        assert fetch(f"{server.url}/v1/traces", encoded(chat()), PROTOBUF).status == 200
    assert received(listener, "logs") == [first, second]
    assert [stamps(span)["cost_usd"] for body in received(listener) for span in spans_in(body)] == [0.003]
    assert total(server.ledger) == (2, Decimal("0.007"), True)


def test_exec_turns_a_coding_agents_logs_on_and_stops_it_at_the_budget(tmp_path):
    request = json.dumps(logs(CLAUDE_CODE, scope="com.anthropic.claude_code.events"))
    program = tmp_path / "claude"
    program.write_text(f"""#!{sys.executable}
import os, time, urllib.request
if os.environ["CLAUDE_CODE_ENABLE_TELEMETRY"] == "1" and os.environ["OTEL_LOGS_EXPORTER"] == "otlp":
    url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/logs"
    urllib.request.urlopen(urllib.request.Request(url, {request.encode()!r}, {{"Content-Type": "application/json"}}))
    time.sleep(30)
""")
    program.chmod(0o755)
    (tmp_path / "rates.yaml").write_text(json.dumps(RATES))
    options = "--config", tmp_path / "rates.yaml", "--format", "json", "-o", tmp_path / "cost.json", "--by", "session"
    assert cli("exec", "--budget-usd", "0.001", *options, "--", program).exit_code == 1
    report = json.loads((tmp_path / "cost.json").read_text())
    assert (report["budget"]["halted"], report["cost"]["total_usd"]) == (True, 0.0048)
    assert report["groups"][0]["key"] == {"session": "s1"}


def test_a_codex_stream_that_broke_is_a_doubt_and_a_refusal_is_not(tmp_path):
    common = {"model": "gpt-4o", "conversation.id": "c1"}
    broken = common | {"event.name": "codex.sse_event", "event.kind": "response.completed", "error.message": "closed"}
    refused = common | {"event.name": "codex.api_request", "attempt": 0, "error.message": "http 429"}
    refused["http.response.status_code"] = 429
    for record, expected in ((refused, (1, 1, True)), (broken, (2, 0, False))):
        (tmp_path / "logs.json").write_text(json.dumps(logs(CODEX | common, record, scope="codex_otel.log_only")))
        report = otelcost.analyze(tmp_path / "logs.json", config=RATES, by="session")
        assert (report.cost.calls, report.cost.failed_calls, report.cost.complete) == expected
        assert report.groups[0].key == {"session": "c1"}


@pytest.mark.parametrize("kind", ["otlp-http", "otlp-grpc"])
def test_codex_is_given_the_kind_of_exporter_that_its_config_has(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    (tmp_path / "config.toml").write_text(f'[otel]\nexporter = {{{kind} = {{endpoint = "http://old"}}}}')
    command, _ = with_telemetry(["codex", "exec", "hi"], "http://new")
    assert (command[0], command[1], command[-2:]) == ("codex", "-c", ["exec", "hi"])
    assert tomllib.loads(command[2])["otel"]["exporter"][kind]["endpoint"].startswith("http://new")


def test_a_request_that_gemini_refused_is_not_billed(tmp_path):
    error = {"event.name": "gemini_cli.api_error", "model": "gpt-4o", "model_name": "gpt-4o", "prompt_id": "p"}
    error |= {"error.message": "quota", "error.type": "ApiError"}
    twin = {key: DETAILS[key] for key in list(DETAILS)[:3]} | {"gen_ai.response.model": "gpt-4o"}
    (tmp_path / "logs.json").write_text(json.dumps(logs(error, twin, GEMINI, scope="gemini-cli")))
    cost = otelcost.analyze(tmp_path / "logs.json", config=RATES).cost
    assert (cost.calls, cost.failed_calls, cost.complete) == (1, 1, True)
