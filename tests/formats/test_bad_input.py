"""Damaged input: what could be read is reported, the total is incomplete, and the message names the place."""

import gzip
import json

import pytest
import zstandard
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from benchmarks import exports
from benchmarks.otlp import length_prefixed, to_message
from otelcost.formats import limits
from tests.support.formats import agent_run, analyze, totals
from tests.support.spans import chat, request, span
from tests.support.tools import RATES_FILE, cli


def line(*spans):
    return json.dumps(request(spans)).encode() + b"\n"


def message(*spans):
    return to_message(request(spans)).SerializeToString()


def only_problem(report):
    (problem,) = report.problems
    assert not report.cost.complete
    return problem.where.rpartition("/")[2], problem.message


@pytest.mark.parametrize(
    "bad", [b'{"resourceSpans": [{"scopeSp', b"\x00\xff garbage", b'{"resourceSpans": 7}', b'{"a": 1}', b"[1, 2"]
)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_bad_line_loses_only_itself(bad, place):
    lines = [line(chat(10, 1)), line(chat(20, 2))]
    lines.insert(place, bad + b"\n")
    report = analyze(b"".join(lines))
    assert totals(report) == (2, 30, 3)
    assert only_problem(report)[0] == f"trace.json:{place + 1}"


def test_the_command_prints_what_was_read_and_exits_2(tmp_path):
    (tmp_path / "t.jsonl").write_bytes(line(chat(10, 1, "gpt-4o-mini")) + line(chat())[:90])
    done = cli("analyze", "t.jsonl", "--config", RATES_FILE, "--format", "json", "--budget-usd", "100")
    cost = json.loads(done.stdout)["cost"]
    assert (done.exit_code, cost["calls"], cost["complete"]) == (2, 1, False)
    assert "t.jsonl:2" in done.stderr
    assert "cut off" in done.stderr


def test_line_numbers_hold_across_pieces(monkeypatch):
    monkeypatch.setenv("OTELCOST_WORKERS", "1")
    monkeypatch.setattr(limits, "PIECE_BYTES", 2000)
    lines = [line(chat(10, 1)) for _ in range(20)] + [line(*(chat(10, 1) for _ in range(20))), b"\n", b"oops\n"]
    report = analyze(b"".join(lines))
    assert (totals(report), only_problem(report)[0]) == ((40, 400, 40), "trace.json:23")


def test_a_restarted_writer_leaves_half_a_request_before_a_whole_one():
    report = analyze(line(chat(5, 5))[:120] + line(chat(10, 1)))
    assert totals(report) == (1, 10, 1)
    assert only_problem(report)


@pytest.mark.parametrize("name", exports.FORMATS)
@pytest.mark.parametrize("compress", [bytes, exports.COMPRESSIONS["gzip"]], ids=["plain", "gzip"])
def test_a_cut_off_file_keeps_its_whole_calls(name, compress):
    calls = [request([chat(1000, 100, trace=number, at=(number, number + 1))]) for number in range(1, 41)]
    content = compress(exports.FORMATS[name](calls))
    # A cut exactly between two records leaves a sound file. Of two cuts three bytes apart, one is inside a record.
    cuts = [analyze(content[: len(content) * 4 // 5 - back]) for back in (7, 10)]
    report = max(cuts, key=lambda each: len(each.problems))
    assert report.problems
    assert not report.cost.complete
    assert 10 < report.cost.calls < 40
    assert totals(report)[1:] == (report.cost.calls * 1000, report.cost.calls * 100)


def test_a_corrupt_document_names_the_line_and_keeps_the_spans_before_it():
    content = exports.FORMATS["to_json() under a key"]([request([chat(10, 1), chat(20, 2), chat(999, 3)])])
    report = analyze(content.replace(b": 999", b": 9x9"))
    assert totals(report) == (2, 30, 3)
    assert f"line {content[: content.index(b': 999')].count(10) + 1}," in only_problem(report)[1]


def test_a_corrupt_protobuf_message_is_named_by_its_offset():
    first = length_prefixed(message(chat(10, 1)))
    report = analyze(first + length_prefixed(b"\n\xff\xff\xff") + length_prefixed(message(chat(20, 2))), "t.pb")
    assert totals(report) == (2, 30, 3)
    assert only_problem(report)[0] == f"t.pb, byte {len(first)}"


def test_zeros_in_place_of_messages_are_damage():
    whole = length_prefixed(message(chat(10, 1)))
    assert not analyze(whole + length_prefixed(b"") + whole).problems
    assert "corrupt" in only_problem(analyze(whole + bytes(4096)))[1]


def test_a_cut_off_zstd_stream_is_not_taken_for_a_whole_one():
    content = zstandard.compress(line(chat(10, 1))) + zstandard.compress(line(chat(20, 2)))[:-9]
    report = analyze(content)
    assert totals(report) == (1, 10, 1)
    assert "zstd data is corrupt or cut off" in only_problem(report)[1]


def test_a_failed_gzip_checksum_is_reported():
    content = bytearray(gzip.compress(line(chat(10, 1))))
    content[-6] ^= 1
    assert "gzip data is corrupt" in only_problem(analyze(bytes(content)))[1]


def test_metric_and_log_records_are_passed_over():
    metrics, logs = MetricsData(), LogsData()
    metric = metrics.resource_metrics.add().scope_metrics.add().metrics.add(name="gen_ai.client.token.usage")
    metric.sum.data_points.add(as_int=500, time_unix_nano=10**18)
    logs.resource_logs.add().scope_logs.add().log_records.add(time_unix_nano=10**18, severity_text="INFO")
    messages = [metrics.SerializeToString(), message(chat(10, 1)), logs.SerializeToString()]
    others = [
        {"resourceMetrics": [{"scopeMetrics": []}]},
        {"resource_logs": []},
        {"type": "metric", "name": "tokens", "dataPoints": [{"attributes": {"gen_ai.request.model": "gpt-4o"}}]},
        {"traceId": "ab", "spanId": "cd", "body": "hi", "attributes": {"gen_ai.usage.input_tokens": 5}},
        {},
    ]
    as_json = b"".join(json.dumps(each).encode() + b"\n" for each in others) + line(chat(10, 1))
    for content in (b"".join(map(length_prefixed, messages)), as_json):
        report = analyze(content)
        assert (totals(report), report.cost.complete) == ((1, 10, 1), True)


@pytest.mark.parametrize(
    "name", ["OTLP JSON lines", "Collector protobuf", "Jaeger download", "Zipkin v2", "Console output"]
)
@pytest.mark.parametrize("count", [-5, "many", "1,200", 1.5, True, [3], 10**16])
def test_a_bad_count_makes_the_call_unpriced(name, count):
    cost = analyze(exports.FORMATS[name]([request([chat(count, 100), chat(10, 1)])])).cost
    assert (cost.calls, cost.unpriced_calls, cost.complete, str(cost.total_usd)) == (2, 1, False, "0.00003")


@pytest.mark.parametrize(
    "value",
    [
        '{"intValue": 12}',
        '{"intValue": "12"}',
        '{"doubleValue": 12.0}',
        '{"stringValue": "12"}',
        '{"int_value": "12"}',
        '{"intValue": 12.0}',
        "12",
    ],
)
def test_a_count_reads_the_same_however_it_is_typed(value):
    report = analyze(line(chat(777, 1)).replace(b'{"intValue": "777"}', value.encode()))
    assert (totals(report), report.cost.complete) == ((1, 12, 1), True)


@pytest.mark.parametrize(
    "value", ['{"intValue": "x"}', '{"doubleValue": NaN}', '{"doubleValue": "Infinity"}', '{"intValue": 1e999}']
)
def test_a_value_that_breaks_otlp_is_never_zero(value):
    assert not analyze(line(chat(777, 1)).replace(b'{"intValue": "777"}', value.encode())).cost.complete


@pytest.mark.parametrize("name", ["OTLP JSON lines", "JavaScript span lines"])
@pytest.mark.parametrize("prompt", [rb"half \ud83d pair", b"latin \xe9", b"raw\ttab"])
def test_a_prompt_that_strict_json_forbids_costs_nothing(name, prompt):
    content = exports.FORMATS[name]([request([chat(10, 1, more={"gen_ai.input.messages": "PROMPT"})])])
    report = analyze(content.replace(b"PROMPT", prompt))
    assert (totals(report), report.problems) == ((1, 10, 1), [])


@pytest.mark.parametrize(
    "name", ["OTLP document", "Jaeger download", "Zipkin v2", "JavaScript span array", "Langfuse downloads"]
)
def test_a_malformed_span_loses_only_itself(name):
    content = exports.FORMATS[name]([request([chat(10, 1), chat(20, 2, spanId="0badbadbadbadbad")])])
    report = analyze(content.replace(b'"0badbadbadbadbad"', b'{"a": []}'))
    assert totals(report) == (1, 10, 1)
    assert "left out" in only_problem(report)[1]


@pytest.mark.parametrize(
    ("content", "found"),
    [
        ({"name": "app", "version": "1.0"}, "an object with the keys name, version"),
        ([{"id": 1, "question": "?"}], "an array that starts with an object with the keys id, question"),
        ([{"traceId": "a", "id": "b", "duration": 1, "binaryAnnotations": []}], "binaryAnnotations"),
        ({"schema": "otelcost.explain.v1", "spans": [{"span_id": "a", "name": "b", "end": 1}]}, "schema"),
        ({"batches": [{"loss": 0.1}]}, "batches"),
        (b"model,tokens\ngpt-4o,5\n", "text that starts 'model,tokens"),
        (b"7z\xbc\xaf\x00\x00\x01\x02\x03", "binary data"),
    ],
)
def test_what_is_no_trace_is_described_beside_what_is_accepted(content, found):
    message = only_problem(analyze(content))[1]
    assert found in message
    assert "Jaeger" in message


def test_a_folder_names_the_files_that_it_skipped(tmp_path):
    (tmp_path / "run.json").write_bytes(exports.FORMATS["Jaeger download"](agent_run()))
    (tmp_path / "package.json").write_text('{\n  "name": "app"\n}\n')
    (tmp_path / "notes.txt").write_text("hello\n")
    done = cli("analyze", tmp_path, "--format", "json")
    assert (done.exit_code, json.loads(done.stdout)["cost"]["calls"]) == (0, 2)
    assert all(name in done.output for name in ("package.json", "notes.txt"))


@pytest.mark.parametrize("name", ["Console output", "Collector protobuf", "Jaeger download"])
def test_stdin_takes_any_format(name):
    done = cli("analyze", "-", "--format", "json", stdin=gzip.compress(exports.FORMATS[name](agent_run())))
    assert (done.exit_code, json.loads(done.stdout)["cost"]["prompt_tokens"]) == (0, 3000)


@pytest.mark.parametrize("content", [b"", b" \n\n", gzip.compress(b"")])
def test_an_empty_file_is_not_a_bill_of_zero(content):
    assert "no traces found" in only_problem(analyze(content))[1]


@pytest.mark.parametrize("name", ["OTLP JSON lines", "Jaeger download", "OTLP document, pretty", "Collector protobuf"])
def test_a_record_over_the_limit_is_refused(name, monkeypatch):
    monkeypatch.setenv("OTELCOST_WORKERS", "1")
    monkeypatch.setattr(limits, "PIECE_BYTES", 1000)
    monkeypatch.setattr(limits, "RECORD_BYTES", 5000)
    content = exports.FORMATS[name]([request([span(attributes={"prompt": "x" * 9000})])])
    assert "over the limit" in only_problem(analyze(content))[1]


@pytest.mark.parametrize("kind", exports.COMPRESSIONS)
def test_output_that_no_trace_expands_to_is_refused(kind, monkeypatch):
    monkeypatch.setattr(limits, "DECOMPRESSED_BYTES", 1 << 20)
    monkeypatch.setattr(limits, "COMPRESSION_RATIO", 100)
    report = analyze(exports.COMPRESSIONS[kind](line(chat(10, 1)) + b"\n" * (3 << 20)))
    assert "expands past" in only_problem(report)[1]


def test_endless_layers_of_compression_are_refused():
    content = line(chat())
    for _ in range(limits.COMPRESSION_LAYERS + 1):
        content = gzip.compress(content)
    assert "compressed more than" in only_problem(analyze(content))[1]


@pytest.mark.parametrize("opening", [b'{"resourceSpans":[{"x":', b'{"spans":', b""])
def test_deep_nesting_is_refused(opening):
    report = analyze(line(chat(10, 1)) + opening + b"[" * 2_000_000 + b"\n")
    assert totals(report) == (1, 10, 1)
    assert "nested too deeply" in only_problem(report)[1]


def test_a_file_of_garbage_lists_a_few_faults_and_counts_the_rest():
    report = analyze(line(chat()) + b"oops\n" * 500)
    assert len(report.problems) == 21
    assert any("480 more" in each.message for each in report.problems)


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["in place", "streamed"])
def test_a_large_file_with_one_very_long_line(compress, monkeypatch):
    monkeypatch.setenv("OTELCOST_WORKERS", "1")
    monkeypatch.setattr(limits, "PIECE_BYTES", 100_000)
    long = line(*(chat(10, 1, more={"prompt": "x" * 50_000}) for _ in range(30)))
    report = analyze(compress(line(chat(10, 1)) + long + long + b"oops\n" + line(chat(10, 1))))
    assert (totals(report), only_problem(report)[0]) == ((32, 320, 32), "trace.json:4")

    monkeypatch.setattr(limits, "RECORD_BYTES", 500_000)
    report = analyze(compress(line(chat(10, 1)) + long))
    assert totals(report) == (1, 10, 1)
    assert "over the limit" in only_problem(report)[1]
