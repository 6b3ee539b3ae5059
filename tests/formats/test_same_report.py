"""However a trace was exported, compressed or saved, its report is the same."""

import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import exports, generate
from otelcost.formats import limits, splitting
from tests.support.formats import CAPTURES, agent_run, analyze, captured, decoded, totals
from tests.support.spans import agent, chat, request, span, tool
from tests.support.tools import CAPTURED, RATES_FILE

BASELINE = exports.FORMATS["OTLP JSON lines"]
TEXT_FORMATS = [name for name in exports.FORMATS if "protobuf" not in name and "zstd" not in name]
SAVED = {
    "BOM": lambda data: codecs.BOM_UTF8 + data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "PowerShell redirect": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda data: data.decode().encode("utf-16-be"),
    "blank lines": lambda data: b"\n \n" + data + b"\n\n\t\n",
    "spaces at line ends": lambda data: data.replace(b"\n", b"  \n"),
    "no last newline": bytes.rstrip,
}


@st.composite
def runs(draw):
    """Traces of calls, tools and agents in any tree, with any text in their names, in several requests."""
    spans = []
    for number in range(draw(st.integers(1, 8))):
        parent = draw(st.sampled_from([None, *spans]))
        where = {"parent": parent, "trace": number + 1, "at": (number, number + draw(st.integers(1, 3)))}
        where |= {"service": draw(st.sampled_from(["a", "b"])), "scope": draw(st.sampled_from(["x", "y"]))}
        counts = draw(st.tuples(*[st.none() | st.integers(0, 10**6)] * 2))
        model = draw(st.sampled_from(["gpt-4o", "claude-sonnet-4-5"]) | st.text(min_size=1, max_size=8))
        more = {"user.id": draw(st.text(max_size=6)), "gen_ai.usage.cache_read.input_tokens": draw(st.integers(0, 99))}
        made = [chat(*counts, model, more=more, **where), agent(*counts, **where), tool(**where), span(**where)]
        spans.append(draw(st.sampled_from(made)))
    cut = draw(st.integers(0, len(spans)))
    return [request(part) for part in (spans[:cut], spans[cut:]) if part]


@given(
    runs(),
    st.sampled_from(list(exports.OTLP | exports.WITH_SCOPE)),
    st.lists(st.sampled_from(["gzip", "zstd"]), max_size=2),
)
def test_no_encoding_or_compression_changes_the_report(requests, name, layers):
    content = exports.FORMATS[name](requests)
    for layer in layers:
        content = exports.COMPRESSIONS[layer](content)
    assert analyze(content, by="user,service,trace") == analyze(BASELINE(requests), by="user,service,trace")


@pytest.mark.parametrize("name", exports.FORMATS)
@pytest.mark.parametrize("compress", [bytes, *exports.COMPRESSIONS.values()], ids=["plain", *exports.COMPRESSIONS])
def test_every_format_gives_the_exact_bill(name, compress):
    report = analyze(compress(exports.FORMATS[name](agent_run())), name="no-suffix", by="user")
    assert totals(report) == (2, 3000, 300)
    assert (report.cost.failed_calls, report.cost.complete, str(report.cost.total_usd)) == (1, True, "0.0085")
    assert [group.key for group in report.groups] == [{"user": "ada"}]


@pytest.mark.parametrize("name", exports.FORMATS)
def test_every_format_carries_status_events_scope_and_resource(name):
    spans = decoded(exports.FORMATS[name](agent_run()))
    root, _, batch = spans["ask"]
    assert (root.trace_id, root.parent_id, root.end - root.start) == (f"{1:032x}", "", 100 * 10**9)
    assert spans["invoke_agent gpt-4o"][0].parent_id == root.span_id
    assert batch.scope.name == ("" if name in exports.WITHOUT_SCOPE else "app")
    assert batch.resource.attributes == ({} if name == "Phoenix rows" else {"service.name": "svc"})
    events = [(each.name, each.attributes) for each in spans["execute_tool search"][1].events()]
    assert events == ([] if name == "Langfuse downloads" else [("gen_ai.choice", {"message": "déjà vu {}"})])

    failure = chat(None, None, status={"code": 2, "message": "timed out"})
    ((failed, _, _),) = decoded(exports.FORMATS[name]([request([failure])])).values()
    assert (failed.status.is_error, failed.status.message) == (True, "timed out")


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_a_file_as_people_save_it_reads_the_same(name, saved):
    content = exports.FORMATS[name](agent_run())
    assert analyze(SAVED[saved](content)) == analyze(content)


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_real_trace_costs_the_same_in_other_formats(capture):
    """Zipkin makes every value text and lowers names. The console form has no scope."""
    requests = captured(capture)

    def cost(name):
        return analyze(exports.FORMATS[name](requests), config=RATES_FILE).cost

    expected = cost("OTLP JSON lines")
    assert cost("Collector protobuf") == cost("Zipkin v2") == expected
    if capture == "codex-traces":  # nothing that drops the scope is in reach of a Rust program
        return
    console = cost("Console output")
    assert without_scope(console) == without_scope(expected)
    assert console.low_usd <= expected.low_usd
    assert console.high_usd is None or (expected.high_usd is not None and console.high_usd >= expected.high_usd)


def without_scope(cost):
    """Only its scope tells of a failed span with no attributes, or that a count that is left out is zero."""
    by_scope = dict.fromkeys(("failed_calls", "low_usd", "high_usd", "complete"), True)
    return cost.model_dump(exclude=by_scope | {"models": {"__all__": by_scope}})


def test_the_sdks_own_three_exports_of_one_run_agree():
    folder = CAPTURED / "otelgenai-openai"
    files = ("trace.jsonl", "trace.pb", "console.json")
    first, second, console = (analyze((folder / name).read_bytes(), config=RATES_FILE).cost for name in files)
    assert first.calls > 10
    assert (second, without_scope(console)) == (first, without_scope(first))


@pytest.mark.parametrize("name", exports.FORMATS)
@pytest.mark.parametrize("one_trace", [False, True])
def test_a_file_that_is_cut_into_many_pieces_reads_the_same(name, one_trace, monkeypatch):
    requests = list(generate.requests(150, seed=3, prompts=False))
    for each in (each for part in requests for each in exports.spans_of(part) if one_trace):
        each["traceId"] = "ab" * 16
    content = exports.FORMATS[name](requests)
    expected = analyze(content, by="service,user")
    monkeypatch.setenv("OTELCOST_WORKERS", "1")
    monkeypatch.setattr(limits, "PIECE_BYTES", 3000)
    monkeypatch.setattr(splitting, "_PART_BYTES", 1500)
    assert expected.cost.calls > 30
    assert analyze(content, by="service,user") == expected


@pytest.mark.parametrize(
    "name", ["OTLP document", "Tempo download", "Jaeger download", "Zipkin v2", "to_json() under a key"]
)
def test_one_large_document_is_shared_out(name, monkeypatch):
    monkeypatch.setattr(limits, "PIECE_BYTES", 300_000)
    content = exports.FORMATS[name](list(generate.requests(1500, seed=3)))
    parts = list(splitting.split_record(content))
    assert max(map(len, parts)) < len(content) / 3


def test_documents_one_after_another_and_files_joined_with_their_boms():
    requests = agent_run()
    assert totals(analyze("".join(json.dumps(each, indent=2) for each in requests).encode())) == (2, 3000, 300)
    joined = analyze(b"".join(codecs.BOM_UTF8 + BASELINE([each]) for each in requests))
    assert (totals(joined), joined.problems) == ((2, 3000, 300), [])


def test_one_span_exported_by_two_tools_is_one_span():
    requests = agent_run()
    content = b"\n".join(
        exports.FORMATS[name](requests).strip() for name in ("OTLP snake_case lines", "Jaeger download", "Zipkin v2")
    )
    assert totals(analyze(content)) == (2, 3000, 300)
