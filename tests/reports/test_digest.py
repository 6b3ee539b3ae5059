from copy import deepcopy
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelcost.accounting.bill import Bill
from otelcost.accounting.query import Query
from otelcost.accounting.split import Priced, Split
from otelcost.accounting.tally import Tally, select
from otelcost.config.settings import load_config
from otelcost.core.money import DOLLAR, to_usd
from otelcost.engine.outcome import Question
from otelcost.engine.run import run
from otelcost.pricing.pricer import Pricer
from otelcost.reports.build import build_report
from otelcost.reports.page import charts
from otelcost.reports.page.digest import BREAKDOWNS, MOST_COLUMNS, digest, merged
from otelcost.reports.page.view import render_page
from tests.support.bills import READ, WRITE, any_call, saved
from tests.support.spans import RATES, chat, report

TABLE = load_config(RATES).rates()
DAY = 86_400


def digested(calls):
    return digest(select(calls, Pricer(TABLE), Query()), ())


def resolved(spans):
    with run([saved(spans)], Question(list, labels=BREAKDOWNS)) as outcome:
        return [call for share in outcome.summaries for call in share]


def page_of(digest):
    return render_page(build_report(Bill(digest.tally), TABLE), Bill(digest.tally), digest)


@given(st.lists(any_call(), min_size=1, max_size=12), st.randoms())
def test_the_page_does_not_depend_on_how_the_calls_were_shared_out(spans, random):
    calls = resolved(spans)
    whole = digested(calls)
    random.shuffle(calls)
    parts = [digested(calls[start::3]) for start in range(3)]
    before = deepcopy(parts)
    assert page_of(merged(parts)) == page_of(whole)
    assert parts == before


@given(st.lists(any_call(), min_size=1, max_size=12))
def test_every_view_adds_up_to_the_total(spans):
    whole = digested(resolved(spans))
    bill = Bill(whole.tally)
    cost = build_report(bill, TABLE).cost
    for split in (*whole.splits.values(), whole.traces, whole.timeline):
        assert (to_usd(sum(split.amounts.values())), split.calls.total()) == (cost.total_usd, cost.calls)
        assert split.sum(split.calls).bounds == bill.total.bounds
    columns = charts.timeline(whole, bill, {"gpt-4o": 1}).columns
    assert sum(each.usd for column in columns for each in column.slices) == cost.total_usd
    assert all(sum(each.share for each in column.slices) <= 1.000001 for column in columns)
    if (spread := charts.spread(whole.traces, bill)) and cost.total_usd:
        assert sum(each.usd for each in spread.bins) == cost.total_usd
        assert sum(each.traces for each in spread.bins) == spread.traces


@pytest.mark.parametrize(
    ("seconds", "period", "first"),
    [
        (0, "second", "2026-01-01 00:00:00"),
        (3000, "minute", "2026-01-01 00:00"),
        (DAY, "30 minutes", "2026-01-01 00:00"),
        (7 * DAY, "3 hours", "2026-01-01 00:00"),
        (45 * DAY, "day", "Thu 2026-01-01"),
        (200 * DAY, "week", "Week of 2025-12-29"),
        (1000 * DAY, "month", "January 2026"),
        (9000 * DAY, "year", "2026"),
    ],
)
def test_the_columns_suit_the_time_that_is_covered(seconds, period, first):
    calls = resolved([chat(), chat(5, at=(seconds, seconds + 1))])
    chart = charts.timeline(digested(calls), Bill(Tally()), {})
    assert (chart.period, chart.columns[0].label) == (period, first)
    assert len(chart.columns) <= MOST_COLUMNS
    assert sum(column.row.calls for column in chart.columns) == 2


def test_a_call_with_no_time_is_counted_beside_the_chart():
    calls = resolved([chat(), chat(5, startTimeUnixNano="0", endTimeUnixNano="0")])
    assert charts.timeline(digested(calls), Bill(Tally()), {}).undated_calls == 1


def test_percentiles_are_costs_of_real_traces_and_leave_out_the_unknown():
    traces = Split()
    traces.count(range(100), Priced([DOLLAR * (at + 1) for at in range(100)], [], [], [0, 0, 0, 1], []))
    traces.count(["unpriced"], Priced([], [1], [], [], [1]))
    spread = charts.spread(traces, Bill(Tally()))
    assert [usd for _, usd in spread.figures] == [50, Decimal("50.5"), 90, 99, 100]
    assert (spread.traces, spread.floors, spread.unknown) == (100, 1, 1)
    assert spread.top_tenth == pytest.approx(955 / 5050)


@pytest.mark.parametrize(
    ("read", "written", "saving"), [(1000, 0, "0.0027"), (1000, 1000, "0.00195"), (0, 1000, "-0.00075")]
)
def test_caching_saves_the_discount_on_reads_less_the_premium_on_writes(read, written, saving):
    cost = report(chat(5000, model="claude-sonnet-4-5", more={READ: read, WRITE: written})).cost
    assert cost.cache_saved_usd == Decimal(saving)
    assert cost.total_usd + cost.cache_saved_usd == report(chat(5000, model="claude-sonnet-4-5")).cost.total_usd
