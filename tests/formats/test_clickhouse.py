"""What a real ClickHouse writes from the Collector exporter's tables gives the report that OTLP gives."""

import json

import pytest
from chdb.session import Session

import otelcost
from benchmarks import exports
from otelcost.formats import clickhouse, limits, splitting
from tests.support.formats import CAPTURES, agent_run, analyze, captured, decoded, totals
from tests.support.spans import RATES, chat, request
from tests.support.tools import CAPTURED, FIXTURES, RATES_FILE, cli

FORMATS = ("JSONEachRow", "JSON", "Parquet")
MAP = "Map(LowCardinality(String), String)"
ISO = "date_time_output_format = 'iso'"
# The columns that opentelemetry-collector-contrib's clickhouseexporter creates.
TABLES = {
    "otel_traces": """Timestamp DateTime64(9), TraceId String, SpanId String, ParentSpanId String, TraceState String,
        SpanName LowCardinality(String), SpanKind LowCardinality(String), ServiceName LowCardinality(String),
        ResourceAttributes {0}, ScopeName String, ScopeVersion String, SpanAttributes {0}, Duration UInt64,
        StatusCode LowCardinality(String), StatusMessage String,
        Events Nested(Timestamp DateTime64(9), Name LowCardinality(String), Attributes {0}),
        Links Nested(TraceId String, SpanId String, TraceState String, Attributes {0})""",
    "otel_logs": """Timestamp DateTime64(9), TraceId String, SpanId String, TraceFlags UInt8,
        SeverityText LowCardinality(String), SeverityNumber UInt8, ServiceName LowCardinality(String), Body String,
        ResourceSchemaUrl LowCardinality(String), ResourceAttributes {0}, ScopeSchemaUrl LowCardinality(String),
        ScopeName String, ScopeVersion LowCardinality(String), ScopeAttributes {0}, LogAttributes {0},
        EventName String""",
}
ROWS = {"otel_traces": exports.clickhouse_spans, "otel_logs": exports.clickhouse_logs}
LATE_ON_NEW_YEARS_DAY = 1_767_310_200_123_456_789  # 23:30 UTC, which is the next day in Tokyo


class Server:
    def __init__(self, session):
        self.query = session.query

    def store(self, requests, attributes=MAP, zone=""):
        for table, columns in TABLES.items():
            columns = columns.format(attributes).replace("(9)", f"(9, '{zone}')" if zone else "(9)")
            self.query(f"CREATE OR REPLACE TABLE {table} ({columns}) ENGINE = Memory")
            if rows := "\n".join(map(json.dumps, ROWS[table](requests, as_text=attributes == MAP))):
                self.query(
                    f"INSERT INTO {table} SETTINGS date_time_input_format = 'best_effort' FORMAT JSONEachRow {rows}"
                )

    def export(self, form, table="otel_traces", settings=ISO, columns="*"):
        # The exporter's order, which puts a trace's spans far apart.
        order = "ServiceName, SpanName, Timestamp" if table == "otel_traces" else "ServiceName, Timestamp"
        return self.query(f"SELECT {columns} FROM {table} ORDER BY {order} SETTINGS {settings}", form).bytes()


@pytest.fixture(scope="module")
def server():
    with Session() as session:
        yield Server(session)


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def report_on(folder, files, config=RATES_FILE, by="service,user,session,agent,day,trace"):
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return otelcost.analyze(folder, config=config, by=by).model_dump()


def late_call():
    requests = [request([chat()])]
    (only,) = exports.spans_of(requests[0])
    only |= {"startTimeUnixNano": LATE_ON_NEW_YEARS_DAY, "endTimeUnixNano": LATE_ON_NEW_YEARS_DAY + 1_000_000_001}
    return requests


def days(report):
    return [group.key["day"] for group in report.groups]


@pytest.mark.parametrize("attributes", [MAP, "JSON"], ids=["maps", "JSON type"])
@pytest.mark.parametrize("capture", CAPTURES)
def test_a_real_run_gives_the_report_that_otlp_gives(server, capture, attributes, tmp_path):
    requests = captured(capture) + lines_of(CAPTURED / capture / "logs.jsonl")
    by = "service,user,session,agent,day,trace"
    expected = report_on(tmp_path / "otlp", {"all": exports.FORMATS["OTLP JSON lines"](requests)}, by=by)
    server.store(requests, attributes)
    for form in FORMATS:
        tables = {table: server.export(form, table) for table in TABLES}
        assert report_on(tmp_path / form, tables, by=by) == expected, form


@pytest.mark.parametrize("form", FORMATS)
def test_logs_alone_give_their_calls_and_no_body_is_read(server, form):
    path = CAPTURED / "codex-traces" / "logs.jsonl"
    server.store(lines_of(path))
    claim = json.dumps({"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 7})
    content = server.export(form, "otel_logs", columns=f"* REPLACE ('{claim}' AS Body)")
    expected = otelcost.analyze(path, config=RATES_FILE).cost
    assert expected.calls
    assert analyze(content, config=RATES_FILE).cost == expected


@pytest.mark.parametrize("attributes", [MAP, "JSON"], ids=["maps", "JSON type"])
def test_logs_that_come_as_rows_and_as_otlp_count_once(server, attributes, tmp_path):
    path = CAPTURED / "codex-traces" / "logs.jsonl"
    server.store(lines_of(path), attributes)
    (rows := tmp_path / "rows.parquet").write_bytes(server.export("Parquet", "otel_logs"))
    assert otelcost.analyze([path, rows], config=RATES_FILE).cost == otelcost.analyze(path, config=RATES_FILE).cost


@pytest.mark.parametrize("form", FORMATS)
def test_a_record_with_no_time_or_ids_counts_as_in_otlp(server, form, tmp_path):
    path = FIXTURES / "billing" / "usage-in-a-log.jsonl"
    server.store(lines_of(path))
    found = report_on(tmp_path / form, {table: server.export(form, table) for table in TABLES})
    assert found["cost"] == otelcost.analyze(path, config=RATES_FILE).cost.model_dump()


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        *((form, ISO) for form in FORMATS),
        ("JSONEachRow", "date_time_output_format = 'unix_timestamp', output_format_json_quote_64bit_integers = 1"),
        ("Parquet", "output_format_parquet_string_as_string = 0"),
    ],
)
def test_every_field_of_a_span_is_carried(server, form, settings):
    requests = late_call()
    of_scope = requests[0]["resourceSpans"][0]["scopeSpans"][0]
    of_scope["scope"]["version"] = "1.2"
    events = [{"name": name, "attributes": [{"key": "a.b", "value": {"stringValue": name}}]} for name in ("é", "2")]
    more = {"traceState": "ot=th:8", "status": {"code": 2, "message": "timed out"}, "parentSpanId": "12" * 8}
    of_scope["spans"][0] |= more | {"events": events}
    server.store(requests)

    def fields(content):
        ((span, attributes, batch),) = decoded(content).values()
        own = (span.trace_id, span.span_id, span.parent_id, span.name, span.start, span.end, span.trace_state)
        return own, span.status, list(attributes.events()), sorted(attributes.keys), batch.scope, batch.resource

    assert fields(server.export(form, settings=settings)) == fields(requests[0])


@pytest.mark.parametrize("form", ["JSONEachRow", "JSON"])
@pytest.mark.parametrize("place", ["session", "column"])
def test_a_time_with_no_zone_is_noted_and_the_notes_setting_mends_it(server, form, place):
    server.store(late_call(), zone="Asia/Tokyo" if place == "column" else "")
    zone = f"session_timezone = '{'Asia/Tokyo' if place == 'session' else 'UTC'}'"
    # A table keeps the zone that it was made in, so the cast stands for a server in that zone.
    columns = "* REPLACE (toTimeZone(Timestamp, timezone()) AS Timestamp)" if place == "session" else "*"
    shifted = analyze(server.export(form, settings=zone, columns=columns), by="day")
    assert (days(shifted), shifted.notes.count(clickhouse.NO_ZONE)) == (["2026-01-02"], 1)
    assert ISO in clickhouse.NO_ZONE
    for content in (
        server.export(form, "otel_traces", f"{zone}, {ISO}", columns),
        server.export("Parquet", "otel_traces", zone, columns),
    ):
        mended = analyze(content, by="day")
        assert (days(mended), mended.notes) == (["2026-01-01"], analyze(late_call()[0]).notes)


def test_a_ledger_keeps_the_note_on_times_with_no_zone(server, tmp_path):
    server.store(late_call())
    (file := tmp_path / "rows.json").write_bytes(
        server.export("JSONEachRow", "otel_traces", "date_time_output_format = 'simple'")
    )
    cli("ledger", "import", file)
    assert clickhouse.NO_ZONE in otelcost.analyze("otelcost.db").notes


def test_a_log_time_with_no_zone_is_noted(server):
    server.store(lines_of(CAPTURED / "codex-traces" / "logs.jsonl"))
    content = server.export("JSONEachRow", "otel_logs", "date_time_output_format = 'simple'")
    assert analyze(content).notes.count(clickhouse.NO_ZONE) == 1


@pytest.mark.parametrize("form", FORMATS)
def test_a_count_outlives_a_longer_name_that_starts_with_its_own(server, form):
    server.store([request([chat(more={"gen_ai.usage.input_tokens.cached": 400})])], "JSON")
    ((_, attributes, _),) = decoded(server.export(form)).values()
    assert [attributes.get(f"gen_ai.usage.input_tokens{end}") for end in ("", ".cached")] == [1000, 400]


@pytest.mark.parametrize("form", FORMATS)
def test_many_pieces_read_as_one(server, form, monkeypatch):
    server.store([each for trace in range(1, 20) for each in agent_run(trace)])
    monkeypatch.setenv("OTELCOST_WORKERS", "1")
    monkeypatch.setattr(limits, "PIECE_BYTES", 3000)
    monkeypatch.setattr(splitting, "_PART_BYTES", 1500)
    report = analyze(server.export(form))
    assert (totals(report), report.problems) == ((38, 57000, 5700), [])


@pytest.mark.parametrize("form", FORMATS)
def test_a_table_of_metrics_beside_the_spans_is_no_doubt(server, form, tmp_path):
    server.store(agent_run())
    metrics = server.query("SELECT 'm' MetricName, now64(9) TimeUnix, ['ab'] `Exemplars.SpanId`", form).bytes()
    cost = report_on(tmp_path / form, {"spans": server.export(form), "metrics": metrics}, RATES)["cost"]
    assert (cost["calls"], cost["complete"]) == (2, True)


def test_a_query_that_failed_part_way_is_damage(server):
    server.store(agent_run())
    report = analyze(json.loads(server.export("JSON")) | {"exception": "Code: 241. Memory limit exceeded"})
    assert (totals(report), report.cost.complete) == ((2, 3000, 300), False)
    assert "Memory limit exceeded" in report.problems[0].message


@pytest.mark.parametrize("meta", [None, [{"name": "city", "type": "String"}]])
def test_the_result_of_some_other_query_is_no_trace(meta):
    (problem,) = analyze({"meta": meta, "data": [{"city": "Oslo"}], "rows": 1}).problems
    assert problem.message.startswith("this JSON is no trace")


def test_a_bad_row_is_named_and_the_others_are_kept():
    rows = [*exports.clickhouse_spans(agent_run())]
    rows.append(rows[0] | {"SpanId": "ff" * 8, "Timestamp": "01/02/2026 10:00"})
    report = analyze("\n".join(map(json.dumps, rows)).encode())
    assert (totals(report), [each.where[-2:] for each in report.problems]) == ((2, 3000, 300), [":7"])


def test_older_tables_and_a_span_that_never_ended():
    (row,) = exports.clickhouse_spans(late_call())
    row = {key: value for key, value in row.items() if not key.startswith(("Scope", "Events"))}
    row["SpanAttributes"]["otel.scope.name"] = "old"
    row |= {"StatusCode": "STATUS_CODE_ERROR", "Duration": 2**64 - LATE_ON_NEW_YEARS_DAY}
    ((span, attributes, batch),) = decoded(row | {"Events": [{"Name": "e", "Attributes": {}}]}).values()
    assert (batch.scope.name, span.status.is_error, span.end, attributes.events()[0].name) == ("old", True, 0, "e")
