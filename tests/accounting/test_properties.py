"""The report depends on the spans alone: not on their order, their files, their repeats or the workers."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import otelcost
from otelcost.accounting import overlaps
from otelcost.engine import local
from tests.support.spans import RATES, agent, chat, read_spans, report, request, span, tool
from tests.support.tools import CAPTURED, RATES_FILE

CAPTURES = sorted(CAPTURED.glob("*/trace.jsonl"))
BY = "call,user,agent"


@st.composite
def tangles(draw):
    """Spans with few values between them, so that every rule gets to meet every other."""
    spans = []
    for _ in range(draw(st.integers(1, 14))):
        start = draw(st.integers(0, 3))
        place = {
            "parent": draw(st.sampled_from([None, *spans])),
            "trace": draw(st.integers(1, 3)),
            "scope": draw(st.sampled_from(["a", "b", "c", "logfire.openai"])),
            "at": (start, start + draw(st.integers(0, 3))),
        }
        make = draw(st.sampled_from([chat, chat, chat, agent, tool, span]))
        if make is span:
            spans.append(span(attributes={"user.id": draw(st.sampled_from("uv"))}, **place))
        elif make is tool:
            spans.append(tool(**place))
        else:
            usage = draw(st.sampled_from([(None, None), (100, 10), (100, 20), (200, 20), (100, None)]))
            details = {
                "id": draw(st.sampled_from([None, None, "chatcmpl-aaaaaaaaaaaa", "chatcmpl-bbbbbbbbbbbb"])),
                "status": {"code": draw(st.sampled_from([0, 0, 0, 2]))},
                "more": {"logfire.span_type": draw(st.sampled_from(["span", "log"]))},
            }
            spans.append(make(*usage, draw(st.sampled_from(["gpt-4o", "gpt-4o", "gpt-4o-mini"])), **details, **place))
    return spans


def scattered(spans, random, config):
    """The report after the spans are shuffled, some repeated, and all dealt over lines and files."""
    spans = [*spans, *random.choices(spans, k=random.randint(0, 5))]
    random.shuffle(spans)
    with tempfile.TemporaryDirectory() as folder:
        while spans:
            size = random.randint(1, 6)
            line, spans = spans[:size], spans[size:]
            with Path(folder, f"{random.randint(0, 3)}.jsonl").open("a") as file:
                print(json.dumps(request(line)), file=file)
        return otelcost.analyze(folder, config=config, by=BY).to_json()


@given(st.sampled_from(CAPTURES), st.randoms(use_true_random=True))
def test_scattering_a_capture_changes_nothing(path, random):
    assert scattered(read_spans(path), random, RATES_FILE) == otelcost.analyze(path, config=RATES_FILE, by=BY).to_json()


@given(tangles(), st.randoms(use_true_random=True))
def test_scattering_any_spans_changes_nothing(spans, random):
    assert scattered(spans, random, RATES) == report(*spans, by=BY).to_json()


@given(tangles())
def test_sharding_changes_nothing(spans):
    whole = report(*spans, by=BY).to_json()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTELCOST_WORKERS", "1")
        patch.setattr(local, "_TASKS_IN_PROCESS", 0)
        assert report(*spans, by=BY).to_json() == whole


@given(tangles(), st.sampled_from(["user", "trace,model", "class", "call"]))
def test_groups_add_up_to_the_total(spans, by):
    result = report(*spans, by=by)
    assert sum(group.cost_usd or 0 for group in result.groups) == result.cost.total_usd
    assert sum(group.calls for group in result.groups) == result.cost.calls
    assert all(group.complete for group in result.groups) == result.cost.complete


@given(
    st.lists(
        st.tuples(st.integers(1, 4), st.integers(0, 3), st.sampled_from(["nested", "beside", "apart", None])),
        min_size=1,
    )
)
def test_however_a_second_scope_records_the_calls_the_bill_is_the_same(planned):
    top = agent(sum(100 * size for size, _, _ in planned), 10 * len(planned))
    spans = [top]
    for number, (size, start, copy) in enumerate(planned):
        at = (start + number / 100, start + 2 + number / 100)
        spans.append(first := chat(100 * size, 10, parent=top, at=at))
        if copy:
            parent = {"nested": first, "beside": top, "apart": None}[copy]
            spans.append(chat(100 * size, 10, parent=parent, trace=number + 2, scope="sdk", at=at))
    cost = report(*spans).cost
    assert (cost.calls, cost.prompt_tokens, cost.complete) == (
        len(planned),
        sum(100 * each[0] for each in planned),
        True,
    )


def test_all_captures_together_cost_the_sum_of_each():
    apart = [otelcost.analyze(path, config=RATES_FILE).cost for path in CAPTURES]
    together = otelcost.analyze(CAPTURES, config=RATES_FILE).cost
    assert together.total_usd == sum(cost.total_usd for cost in apart)
    assert together.calls == sum(cost.calls for cost in apart)


@given(tangles(), st.integers(1, 3))
def test_holding_calls_needlessly_changes_nothing(spans, most):
    whole = report(*spans, by=BY).to_json()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overlaps, "_MOST_INTERVALS", most)
        patch.setattr(overlaps, "_MOST_SLOTS", most)
        assert report(*spans, by=BY).to_json() == whole
