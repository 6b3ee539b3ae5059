from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelcost.comparison.compare import compare
from otelcost.comparison.runs import Compared
from tests.support.bills import COST, READ, WRITE, any_call, calls
from tests.support.spans import RATES, report, span

DEARER = {"models": {"gpt-4o": {"input_per_million": 3, "output_per_million": 10, "cache_read_per_million": 2}}}


def diff(base, head, config=RATES, **options):
    return compare(
        Compared("base", report(span(), *base)), Compared("head", report(span(), *head, config=config)), **options
    )


def causes(*args, **options):
    return {each.kind: f"{each.change_usd:f}" for each in diff(*args, **options).causes if each.change_usd}


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        (calls(2), calls(2), {}),
        (calls(2), calls(5), {"calls": "0.009"}),
        ([], calls(2), {"calls": "0.006"}),
        (calls(2), [], {"calls": "-0.006"}),
        (calls(2), calls(2, 1500, 300), {"tokens_per_call": "0.006"}),
        (calls(2), calls(2, model="gpt-4o-mini"), {"model_mix": "-0.0032"}),
        (calls(2), calls(1) + calls(1, model="gpt-4o-mini"), {"model_mix": "-0.0016"}),
        (calls(2, more={READ: 800}), calls(2, more={READ: 300}), {"caching": "0.001"}),
        (calls(2, more={READ: 800}), calls(2), {"caching": "0.0016"}),
        (calls(2, more={COST: 0.5}), calls(2, more={COST: 0.75}), {"rates": "0.5"}),
        (calls(2, more={COST: 0.5}), calls(2, 2000, 200, more={COST: 1.0}), {"tokens_per_call": "1"}),
        (calls(1, None, None, more={COST: 0.5}), calls(3, None, None, more={COST: 0.5}), {"calls": "1"}),
    ],
)
def test_one_change_has_one_cause(base, head, expected):
    assert causes(base, head) == expected


def test_a_new_cache_rate_is_a_rate_and_not_less_caching():
    spans = calls(2, more={READ: 500})
    assert causes(spans, spans, DEARER) == {"rates": "0.002"}


def test_writes_that_are_never_read_are_worse_caching():
    model = {"model": "claude-sonnet-4-5"}
    assert causes(calls(1, **model), calls(1, more={WRITE: 1000}, **model)) == {"caching": "0.00075"}


def test_longer_prompts_for_one_model_are_not_a_change_of_mix():
    others = calls(3, model="gpt-4o-mini")
    assert causes(others + calls(1), others + calls(1, 9000)) == {"tokens_per_call": "0.016"}


def test_longer_prompts_do_not_hide_behind_a_cheaper_model():
    assert causes(calls(1), calls(1, 5000, 100, "gpt-4o-mini")) == {"model_mix": "-0.0016", "tokens_per_call": "0.004"}


def test_a_model_that_lost_its_rate_is_set_apart():
    spans = calls(2) + calls(3, model="gpt-4o-mini")
    config = {"models": {"gpt-4o": RATES["models"]["gpt-4o"]}}
    assert causes(spans, spans, config) == {"unpriced": "-0.0042"}


def test_a_move_to_a_model_with_no_rate_is_not_fewer_calls():
    assert causes(calls(3), calls(1) + calls(2, model="mystery")) == {"unpriced": "-0.006"}


def test_per_trace_a_larger_run_of_the_same_work_is_no_change():
    assert causes(calls(3), calls(7), per="trace") == {}
    assert causes(calls(3), calls(7) + calls(7), per="trace") == {"calls": "0.003"}


@given(st.lists(any_call(), max_size=8), st.lists(any_call(), max_size=8), st.sampled_from(["run", "trace"]))
def test_causes_and_groups_add_up_to_the_change(base, head, per):
    result = diff(base, head, per=per, top=2)
    assert sum(each.change_usd for each in result.causes) == result.change_usd
    assert abs(sum(each.change_usd for each in result.groups) - result.change_usd) <= (per == "trace") * Decimal(
        "1e-16"
    )
    assert all(each.detail for each in result.causes if each.change_usd)
    assert diff(head, base, per=per).change_usd == -result.change_usd


@given(st.lists(any_call(models=("gpt-4o", "gpt-4o-mini")), max_size=8), st.lists(any_call(), max_size=8))
def test_rates_that_did_not_change_are_never_blamed(base, head):
    base, head = ([each for each in side if COST not in str(each)] for side in (base, head))
    assert "rates" not in causes(base, head)
