"""The live total against the exact one, and the ways in which a harness feeds a run."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

import otelcost
from otelcost.formats.pieces import decode_message
from tests.support.provider import CONFIG, GPT
from tests.support.runs import TRACE_FILE, assert_equals_analyze, run, spend

ONE_CALL = Decimal("0.00021")


def usage(calls=1, operation="chat", **more):
    counts = {"gen_ai.usage.input_tokens": 1000 * calls, "gen_ai.usage.output_tokens": 100 * calls}
    return {"gen_ai.operation.name": operation, "gen_ai.request.model": GPT, **(counts if calls else {}), **more}


class Program:
    """Makes look-alike calls, each described by one or two instrumentations."""

    def __init__(self):
        provider = TracerProvider(shutdown_on_exit=False)
        self.costs = otelcost.CostProcessor(CONFIG, by="user")
        provider.add_span_processor(self.costs)
        self.one, self.other = provider.get_tracer("one"), provider.get_tracer("other")
        self.calls = 0

    def play(self, step):
        if isinstance(step, list):
            before = self.calls
            with self.one.start_as_current_span("agent") as agent:
                for each in step:
                    with self.one.start_as_current_span("step"):
                        self.play(each)
                if self.calls > before:
                    agent.set_attributes(usage(self.calls - before, "invoke_agent"))
            return
        self.calls += 1
        named = {"gen_ai.response.id": f"resp-{self.calls:09}"} if step == "same id" else {}
        first = self.one.start_span("chat", attributes=usage(**named))
        if step == "same id":
            first.end()
        if step != "alone":
            parent = trace.set_span_in_context(first) if "nested" in step else None
            self.other.start_span("chat", parent, attributes=usage(int("blind" not in step), **named)).end()
        if step != "same id":
            first.end()


STEPS = st.recursive(
    st.sampled_from(["alone", "nested", "nested blind", "sibling", "sibling blind", "same id"]),
    lambda steps: st.lists(steps, max_size=4),
    max_leaves=10,
)


@given(st.lists(STEPS, max_size=6))
def test_the_live_total_counts_each_call_once_at_every_step(steps):
    program = Program()
    for step in steps:
        program.play(step)
        assert (program.costs.total_usd, program.costs.unpriced_calls) == (program.calls * ONE_CALL, 0)
    assert program.costs.report.cost.total_usd == program.costs.total_usd


def test_a_wrapper_that_ends_before_its_child_is_counted_once(app):
    app.provider.add_span_processor(costs := otelcost.CostProcessor(CONFIG))
    with run() as done:
        wrapper = app.tracer.start_span("agent", attributes=usage(1, "invoke_agent"))
        child = app.tracer.start_span("chat", trace.set_span_in_context(wrapper), attributes=usage())
        for each in (wrapper, child):
            each.end()
            assert done.spent_usd == costs.total_usd == ONE_CALL


def test_many_like_calls_in_flight_are_each_counted_once(app):
    tracers = app.provider.get_tracer("one"), app.provider.get_tracer("other")
    with run(budget_usd=1) as done:
        for each in [tracer.start_span("chat", attributes=usage()) for _ in range(700) for tracer in tracers]:
            each.end()
            done.check()
        assert done.spent_usd == 700 * ONE_CALL


def test_a_processor_groups_by_the_keys_that_it_was_given():
    program = Program()
    with program.one.start_as_current_span("request", attributes={"user.id": "ada"}):
        program.play("nested")
    assert [(group.key, group.cost_usd) for group in program.costs.report.groups] == [({"user": "ada"}, ONE_CALL)]
    with pytest.raises(otelcost.OtelcostError, match="by='session'"):
        program.costs.report_by("session")


def batches_of_another_process(usd):
    with otelcost.run(trace_file="other.jsonl"):
        spend(usd)
    return list(decode_message(Path("other.jsonl").read_bytes(), []))


def test_fed_spans_count_once_and_go_in_the_trace_file():
    batches = batches_of_another_process(2)
    with run() as done:
        spend(1)
        done.feed(batches, role="pipeline")
        done.feed(batches, role="pipeline")
    assert_equals_analyze(done)
    roles = {group.key["role"]: group.cost_usd for group in done.report_by("role").groups}
    assert (done.spent_usd, roles["pipeline"]) == (3, 2)


def test_a_harness_drives_several_runs_from_one_pool():
    runs = [otelcost.Run(name).start() for name in "ab"]

    def attempt(number):
        with runs[number % 2].active():
            spend(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attempt, range(100)))
    for each in runs:
        each.finish()
    assert [each.event.cost.total_usd for each in runs] == [2450, 2500]


@pytest.mark.newest
def test_the_trace_file_is_otlp_json_whatever_the_values(app):
    values = {
        "text": "line\n\ud800é",
        "n": 2**70,
        "nan": float("nan"),
        "b": b"\xff",
        "list": [1, 2],
        "map": {"k": True},
    }
    with run() as done, app.tracer.start_as_current_span("root", attributes=values) as root:
        root.add_event("note", {"k": 1})
        root.add_link(root.get_span_context())
        spend(1)
    assert_equals_analyze(done)
    spans = []
    for line in Path(TRACE_FILE).read_text(encoding="utf-8").splitlines():
        json_format.Parse(line, ExportTraceServiceRequest())
        spans += [span for scope in json.loads(line)["resourceSpans"][0]["scopeSpans"] for span in scope["spans"]]
    context = root.get_span_context()
    assert (spans[0]["kind"], spans[0]["parentSpanId"]) == (3, f"{context.span_id:016x}")
    assert {span["traceId"] for span in spans} == {f"{context.trace_id:032x}"}


def test_a_trace_file_that_cannot_be_made_is_refused_before_any_spending():
    with pytest.raises(otelcost.OtelcostError, match="cannot write the trace file"), run(trace_file="."):
        pytest.fail("the run began")


def test_a_trace_file_that_fails_later_does_not_harm_the_run(faults):
    with run(trace_file="gone/run.jsonl") as done:
        shutil.rmtree("gone")
        spend(1)
    assert done.report.cost.total_usd == 1
    assert "could not write" in faults()[0]
