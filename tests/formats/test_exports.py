"""What is particular to each export that is not OTLP."""

import json

import pytest

import otelcost
from benchmarks import exports
from benchmarks.otlp import key_values
from tests.support.formats import agent_run, analyze, decoded, totals
from tests.support.spans import RATES, T0, chat, request
from tests.support.tools import FIXTURES

USAGE = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 1}
TRACE, SPAN, PARENT = "0af7651916cd43dd8448eb211c80319c", "00f067aa0ba902b7", "b7ad6b7169203331"
START, END = T0, T0 + 1_500_000_000


def flat(**fields):
    return {"name": "chat", "span_id": SPAN, "attributes": USAGE, **fields}


def printed(*parts):
    spans = iter(exports.plain_spans([request([chat(10, 1, at=(at, at + 1)) for at in range(9)])]))
    return "".join(
        json.dumps(exports.to_json(next(spans)), indent=4) + "\n" if each is ... else each for each in parts
    ).encode()


@pytest.mark.parametrize("name", ["console.txt", "zipkin.json", "jaeger.json"])
def test_the_sample_files(name):
    report = analyze((FIXTURES / "formats" / name).read_bytes(), by="user")
    assert (totals(report), report.cost.failed_calls, report.cost.complete) == ((2, 3000, 300), 1, True)
    assert [group.key for group in report.groups] == [{"user": "ada"}]


@pytest.mark.parametrize("name", ["console.txt", "zipkin.json"])
def test_events_survive_the_real_exporters(name):
    (event,) = decoded((FIXTURES / "formats" / name).read_bytes())["execute_tool lookup_order"][1].events()
    assert (event.name, event.attributes) == ("gen_ai.tool.message", {"content": '{"order": 7}'})


@pytest.mark.parametrize(
    "fields",
    [
        {"trace_id": TRACE, "span_id": SPAN, "parent_span_id": PARENT, "start_time": START, "end_time": END},
        {
            "traceId": TRACE.upper(),
            "spanId": SPAN,
            "parentSpanId": PARENT,
            "startTimeUnixNano": str(START),
            "endTimeUnixNano": str(END),
        },
        {
            "context": {"trace_id": int(TRACE, 16), "span_id": int(SPAN, 16)},
            "parent": {"span_id": int(PARENT, 16)},
            "start_time": START / 1e9,
            "end_time": END / 1e9,
        },
        {
            "spanContext": {"traceId": TRACE, "spanId": SPAN},
            "parentId": PARENT,
            "startTime": divmod(START, 10**9),
            "duration": [1, 500_000_000],
        },
        {
            "_spanContext": {"traceId": TRACE, "spanId": SPAN},
            "parentSpanId": PARENT,
            "startTime": START // 10**6,
            "endTime": END // 10**6,
        },
        {"traceId": TRACE, "id": SPAN, "parentId": PARENT, "timestamp": START // 1000, "duration": 1_500_000},
        {
            "TraceId": TRACE,
            "SpanId": SPAN,
            "ParentSpanId": PARENT,
            "Timestamp": "2026-01-01 00:00:00.000000000",
            "Duration": 1_500_000_000,
        },
        {
            "context.trace_id": TRACE,
            "context.span_id": SPAN,
            "parent_id": PARENT,
            "start_time": "2026-01-01T02:00:00+02:00",
            "end_time": "2026-01-01T00:00:01.5Z",
        },
    ],
)
def test_flat_spans_in_any_spelling(fields):
    span, attributes, _ = decoded([{"name": "chat", "attributes": USAGE, **fields}])["chat"]
    assert (span.trace_id, span.span_id, span.parent_id, span.start, span.end) == (TRACE, SPAN, PARENT, START, END)
    assert attributes.get("gen_ai.usage.input_tokens") == 10


@pytest.mark.parametrize(
    "fields",
    [
        {"attributes": json.dumps(USAGE)},
        {"attributes": list(USAGE.items())},
        {"attributes": request([chat(10, 1)])["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["attributes"]},
        {"Attributes": [{"Key": key, "Value": {"Type": "ANY", "Value": value}} for key, value in USAGE.items()]},
        {"attributes": {"gen_ai": {"request": {"model": "gpt-4o"}, "usage": {"input_tokens": 10, "output_tokens": 1}}}},
        {"attributes.gen_ai": {"request": {"model": "gpt-4o"}, "usage": {"input_tokens": 10.0, "output_tokens": 1.0}}},
        {"duration": 5, **USAGE},
    ],
)
def test_attributes_in_any_form(fields):
    report = analyze([{"name": "chat", "span_id": SPAN, **fields}])
    assert (totals(report), report.cost.complete) == ((1, 10, 1), True)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda spans: spans[0],
        lambda spans: [spans],
        lambda spans: {"session_id": "s", "tags": ["a"], "sessionSpans": spans},
        lambda spans: {"info": {"state": "OK"}, "data": {"spans": spans}},
        lambda spans: {"trace_id": TRACE, "name": "run", "start_time": 1, "attributes": {}, "spans": spans},
        lambda spans: {TRACE: spans},
        lambda spans: spans[0] | {"spans": [{"name": "http", "span_id": PARENT, "attributes": {}}]},
        lambda spans: {"name": "root", "span_id": PARENT, "attributes": {}, "children": spans},
    ],
)
def test_spans_under_any_wrapping(wrap):
    report = analyze(wrap([flat()]))
    assert (totals(report), report.problems) == ((1, 10, 1), [])


@pytest.mark.parametrize("key", ["trace", "result", "payload"])
def test_otlp_as_the_tempo_and_jaeger_apis_wrap_it(key):
    assert totals(analyze({key: request([chat(10, 1)])})) == (1, 10, 1)


def test_a_document_with_one_span_on_each_line_is_still_one_document():
    items = ",\n".join(json.dumps(flat(span_id=each)) for each in (SPAN, PARENT))
    for content in (f"[\n{items}\n]", f'{{"spans": [\n{items}\n]}}'):
        report = analyze(content.encode())
        assert (totals(report), report.problems) == ((2, 20, 2), [])


@pytest.mark.parametrize("status", ["ERROR", {"code": 2.0}, {"status_code": "StatusCode.ERROR"}, {"Code": "Error"}])
def test_an_error_in_any_spelling(status):
    assert decoded([flat(status=status)])["chat"][0].status.is_error


def test_usage_in_a_place_of_its_own_is_unpriced_and_not_nothing():
    cost = analyze([{"name": "llm", "span_id": SPAN, "end_time": END, "usage": {"input_tokens": 10}}]).cost
    assert (cost.unpriced_calls, cost.complete) == (1, False)


def test_an_item_among_spans_that_is_none_is_reported():
    report = analyze({"spans": [flat(), {"nmae": "chat"}]})
    assert (totals(report), report.cost.complete) == ((1, 10, 1), False)


@pytest.mark.parametrize("state", ["ot=th:8", "['{key=ot, value=th:8}']", {"entries": {"ot": "th:8"}}])
def test_sampling_shows_in_a_flat_span(state):
    assert not analyze([flat(context={"trace_id": TRACE, "span_id": SPAN, "trace_state": state})]).cost.complete


def test_phoenix_rows_with_empty_cells_and_nested_messages():
    row = {
        "name": "llm",
        "span_kind": "LLM",
        "context.span_id": SPAN,
        "parent_id": float("nan"),
        "start_time": T0 // 10**6,
    }
    counts = {"attributes.llm.token_count.prompt": 10.0, "attributes.llm.token_count.completion": 1.0}
    cells = {
        "attributes.llm.model_name": "gpt-4o",
        "attributes.llm.output_messages": [{"message.content": "hi"}],
        **counts,
    }
    chain = (
        row | {"name": "chain", "span_kind": "CHAIN", "context.span_id": PARENT} | dict.fromkeys(cells, float("nan"))
    )
    rows = [row | cells, chain]
    by_column = {key: {str(at): each[key] for at, each in enumerate(rows)} for key in rows[0]}
    for content in (rows, by_column):
        report = analyze(content)
        assert (totals(report), report.cost.complete) == ((1, 10, 1), True)
        attributes = decoded(content)["llm"][1]
        assert attributes.get("llm.output_messages.0.message.content") == "hi"
        assert attributes.get("openinference.span.kind") == "LLM"


@pytest.mark.parametrize(
    "noise",
    [
        "state = {\n",
        "}\n",
        "ctx={}\n",
        "{'a': {'b': 1}}\n",
        "[1, 2]\n",
        "[INFO] go\n",
        '{"name": "Ada", "age": 3}\n',
        '{\n    "name": "Ada"\n}\n',
        '{\n  "usage": {\n    "prompt_tokens": 5\n  }\n}\n',
        '{\n    "resource_metrics": []\n}\n',
        "a streamed answer with no newline",
        "a streamed answer, ",
        "caf\u00e9 \x1b[1mbold\x1b[0m\n",
        "x" * 70_000 + "\n",
    ],
    ids=lambda noise: repr(noise[:20]),
)
def test_whatever_is_printed_around_console_spans_is_passed_over(noise):
    report = analyze(printed(noise, ..., noise, ..., ..., noise, "bye\n"))
    assert (totals(report), report.problems) == ((3, 30, 3), [])


def test_console_spans_on_one_line_each():
    lines = [json.dumps(exports.to_json(each)) for each in exports.plain_spans(agent_run())]
    report = analyze("\nworking...\n".join(lines).encode())
    assert (totals(report), report.problems) == ((2, 3000, 300), [])


def test_half_a_console_span_is_damage_and_not_noise():
    whole = printed(...)
    for size in range(2, len(whole) - 1, 7):
        for content in (printed(...) + whole[:size], whole[: max(size, 20)] + b"\nrestarted\n" + printed(...)):
            report = analyze(content)
            assert (totals(report), report.cost.complete) == ((1, 10, 1), False), content


def test_a_damaged_console_span_is_named_by_its_line():
    before = printed("hello\n", ...)
    (problem,) = analyze(before + printed(...).replace(b": 10,", b": 1x,") + printed(...)).problems
    assert problem.where.endswith(f":{before.count(10) + 1}")


def test_jaeger_pads_ids_and_takes_no_link_for_a_parent():
    download = json.loads(exports.jaeger([request([chat()])]))
    (span,) = download["data"][0]["spans"]
    span |= {
        "traceID": "1",
        "spanID": "abc",
        "references": [{"refType": "FOLLOWS_FROM", "traceID": "1", "spanID": "2"}],
    }
    span["tags"].append({"key": "w3c.tracestate", "type": "string", "value": "ot=th:8"})
    ((read, _, _),) = decoded(download).values()
    assert (read.trace_id, read.span_id, read.parent_id, read.trace_state) == (
        f"{1:032x}",
        f"{0xABC:016x}",
        "",
        "ot=th:8",
    )


def test_a_jaeger_download_that_reports_errors_is_incomplete():
    download = json.loads(exports.jaeger(agent_run())) | {"errors": [{"code": 404, "msg": "trace not found"}]}
    assert "trace not found" in analyze(download).problems[0].message


@pytest.mark.parametrize("packed", ['{"said": {"a": 1}}', '"said":{"a":1}', 'said: {"a":1}', 'said|{"a":1}|0'])
def test_zipkin_events_as_each_exporter_packs_them(packed):
    (event,) = decoded([{"traceId": TRACE, "id": SPAN, "name": "x", "annotations": [{"value": packed}]}])["x"][
        1
    ].events()
    assert (event.name, event.attributes) == ("said", {"a": 1})


def observation(**fields):
    times = {"startTime": "2026-01-01T00:00:00.000Z", "endTime": "2026-01-01T00:00:01.000Z"}
    return {
        "id": SPAN,
        "traceId": TRACE,
        "type": "GENERATION",
        "name": "x",
        "level": "DEFAULT",
        "model": "gpt-4o",
        **times,
        **fields,
    }


@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows: {"trace": {"id": TRACE, "userId": "ada", "observations": rows}, "observations": rows},
        lambda rows: {"id": TRACE, "timestamp": "2026-01-01T00:00:00Z", "userId": "ada", "observations": rows},
        lambda rows: {"data": [each | {"userId": "ada"} for each in rows], "meta": {"page": 1}},
    ],
)
def test_langfuse_generations_use_its_buckets_and_not_its_own_prices(wrap):
    usage = {"input": 400, "input_cached_tokens": 600, "output": 30, "output_reasoning_tokens": 70, "total": 1100}
    guessed = observation(id=PARENT, type="AGENT", usageDetails={"input": 44, "output": 180})
    report = analyze(
        wrap([observation(usageDetails=usage, costDetails={"total": 9.0}, metadata="note"), guessed]), by="user"
    )
    assert (totals(report), str(report.cost.total_usd), report.groups[0].key) == (
        (1, 1000, 100),
        "0.0024",
        {"user": "ada"},
    )


def test_langfuse_keeps_a_cost_that_was_sent_to_it():
    row = observation(usageDetails={"input": 4, "output": 3}, providedCostDetails={"total": 0.25})
    assert float(analyze([row]).cost.reported_usd) == 0.25


def test_langfuses_guess_does_not_stand_in_for_usage_that_the_span_lacks():
    metadata = {
        "attributes": {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"},
        "scope": {"name": "x"},
    }
    assert analyze([observation(usageDetails={"input": 4, "output": 3}, metadata=metadata)]).cost.unpriced_calls == 1


def test_langfuse_supplies_a_model_and_usage_that_were_sent_to_it_some_other_way():
    row = observation(providedUsageDetails={"input": 4, "output": 3}, metadata={"attributes": {"app.step": "1"}})
    report = analyze([row])
    assert (totals(report), report.cost.complete) == ((1, 4, 3), True)


def test_langfuse_content_goes_back_to_its_attributes():
    metadata = {"attributes": {"gen_ai.operation.name": "execute_tool"}}
    attributes = decoded([observation(type="TOOL", input='{"q": 1}', metadata=metadata)])["x"][1]
    assert attributes.get("gen_ai.tool.call.arguments") == '{"q": 1}'


def exported(tmp_path, document):
    (tmp_path / "export.json").write_text(json.dumps(document))
    return otelcost.analyze(tmp_path / "export.json", config=RATES, by="service")


COUNTS = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}


def test_a_honeycomb_root_span_has_no_parent_key(tmp_path):
    row = {"Timestamp": "2026-01-01T00:00:00Z", "trace.trace_id": "ab" * 16, "trace.span_id": "cd" * 8, "name": "chat"}
    report = exported(tmp_path, [row | {"duration_ms": 12.5, "service.name": "shop"} | COUNTS])
    assert (report.cost.calls, report.cost.complete, report.groups[0].key) == (1, True, {"service": "shop"})


@pytest.mark.parametrize(("matched", "is_complete"), [(1, True), (3, False)])
def test_a_tempo_search_may_list_fewer_spans_than_it_matched(tmp_path, matched, is_complete):
    found = {"spanID": "cd" * 8, "startTimeUnixNano": str(T0), "durationNanos": "9", "attributes": key_values(COUNTS)}
    span_set = {"spans": [found], "matched": matched}
    cost = exported(tmp_path, {"traces": [{"traceID": "ab" * 16, "spanSet": span_set, "spanSets": [span_set]}]}).cost
    assert (cost.calls, cost.complete) == (1, is_complete)


@pytest.mark.parametrize(
    ("document", "vendor"),
    [
        ([{"id": "1", "name": "ChatOpenAI", "run_type": "llm", "prompt_tokens": 9}] * 2, "LangSmith"),
        ([[{"trace_id": 1, "span_id": 2, "name": "chat", "resource": "a", "meta": {}, "metrics": COUNTS}]], "Datadog"),
        (
            {"data": [{"attributes": {"span_id": "2", "service": "s", "resource_name": "a", "custom": COUNTS}}]},
            "Datadog",
        ),
    ],
)
def test_another_tools_export_is_named_for_what_it_is(tmp_path, document, vendor):
    report = exported(tmp_path, document)
    assert ([each.message.partition("'")[0] for each in report.problems], report.cost.complete) == ([vendor], False)
