"""Token metrics are a cross-check: more tokens there than in the calls is a doubt."""

import json
import random
from decimal import Decimal

import pytest
from google.protobuf import json_format
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

import otelcost
from benchmarks.otlp import key_values
from otelcost.accounting.resolve import resolve
from otelcost.accounting.tracker import Tracker
from otelcost.dialects.observer import Observer
from otelcost.formats.json_records import decode_record
from tests.support.serving import Server, eventually
from tests.support.spans import RATES, SECOND, T0, chat, request

HOUR = 3600
DELTA, CUMULATIVE = 1, 2


def metric(tokens, during=(0, 60), kind=DELTA, service="svc", scope="app", name="gen_ai.client.token.usage"):
    start, time = (str(T0 + each * SECOND) for each in during)
    point = {"startTimeUnixNano": start, "timeUnixNano": time, "sum": tokens}
    point["attributes"] = key_values({"gen_ai.token.type": "input"})
    found = {"name": name, "histogram": {"aggregationTemporality": kind, "dataPoints": [point]}}
    resource = {"attributes": key_values({"service.name": service})}
    return {
        "resourceMetrics": [{"resource": resource, "scopeMetrics": [{"scope": {"name": scope}, "metrics": [found]}]}]
    }


def is_complete(tmp_path, spans, metrics, config=RATES, **options):
    (tmp_path / "all.jsonl").write_text("".join(json.dumps(each) + "\n" for each in (request(spans), *metrics)))
    report = otelcost.analyze(tmp_path / "all.jsonl", config=config, **options)
    assert {doubt.kind for doubt in report.doubts} <= {"metrics_show_more"}
    assert options or report.cost.total_usd == len(spans) * Decimal("0.003")
    return report.cost.complete


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        ([metric(1000)], True),
        ([metric(1000)] * 2, True),
        ([metric(1001)], False),
        ([metric(1000), metric(1000, (60, 120))], False),
        ([metric(1000, kind=CUMULATIVE), metric(1000, (0, 9 * HOUR), CUMULATIVE)], True),
        ([metric(1000), metric(1000, scope="other")], True),
        ([metric(1000, service="without the spans' attributes")], True),
        ([metric(1000, service="claude-code", scope="com.anthropic.claude_code")], False),
        ([metric(5000, name="gen_ai.client.inference.usage.input_tokens")], False),
        ([metric(5000, name="parser.token.usage")], True),
    ],
)
def test_metrics_beside_one_call(tmp_path, metrics, expected):
    assert is_complete(tmp_path, [chat()], metrics) is expected


def test_the_doubt_keeps_to_its_time_and_service(tmp_path):
    day = 24 * HOUR
    spans = [chat(at=(2 * day, 2 * day + 1))]
    metrics = [metric(9000, (0, day), CUMULATIVE), metric(10_000, (0, 2 * day + 60), CUMULATIVE)]
    assert not is_complete(tmp_path, spans, metrics)
    assert is_complete(tmp_path, spans, metrics, since="2026-01-03")
    assert is_complete(tmp_path, spans, metrics, where={"service": "another"})
    assert is_complete(
        tmp_path, spans, metrics, RATES | {"emitters": {"app": {"model_calls": False, "caching": False}}}
    )


def test_a_protobuf_file_of_metrics_alone_is_not_zero(tmp_path):
    (tmp_path / "m.pb").write_bytes(json_format.ParseDict(metric(9), ExportMetricsServiceRequest()).SerializeToString())
    assert [doubt.kind for doubt in otelcost.analyze(tmp_path / "m.pb").doubts] == ["metrics_show_more"]


def test_the_tracker_has_the_doubts_of_the_batch_in_any_order():
    def observed(records):
        return Observer().observe(batch for each in records for batch in decode_record(json.dumps(each).encode(), []))

    outcomes = set()
    for seed in range(150):
        draw = random.Random(seed)
        hours = sorted(draw.choices(range(5), k=4))
        records = [
            request([chat(trace=at + 1, at=(hour * HOUR + at, hour * HOUR + at + 1))]) for at, hour in enumerate(hours)
        ]
        records = draw.sample(records, draw.choice([3, 4, 4]))
        for at, hour in enumerate(hours):
            end = hour * HOUR + 60 + at
            records.append(metric(1000 * (at + 1), (0, end), CUMULATIVE) if seed % 2 else metric(1000, (end - 60, end)))
        draw.shuffle(records)
        tracker, doubts = Tracker(), set()
        for done, record in enumerate(records, 1):
            change = tracker.add(observed([record]))
            doubts = doubts - change.settled | change.raised
            assert sorted(doubts) == tracker.resolution().doubts == resolve(observed(records[:done])).doubts
        outcomes.add((len(records), bool(doubts)))
    assert outcomes == {(7, True), (8, False)}


def test_the_server_checks_a_real_exporters_metrics(tmp_path):
    with Server(tmp_path) as server:
        provider = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter(f"{server.url}/v1/metrics"))])
        usage = provider.get_meter("app").create_histogram("gen_ai.client.token.usage")
        usage.record(1000, {"gen_ai.token.type": "input"})
        provider.shutdown()
        eventually(lambda: server.metric("otelcost_cost_complete") == 0)
        assert not otelcost.analyze(server.ledger, config=RATES).cost.complete
        server.send(chat())
        eventually(lambda: server.metric("otelcost_cost_complete") == 1)
    assert otelcost.analyze(server.ledger, config=RATES).cost.complete
