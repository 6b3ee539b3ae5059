"""The running totals must be what `analyze` would say at each moment."""

import random
from contextlib import closing

import pytest

import otelcost
from otelcost.config.settings import load_config
from otelcost.core.money import to_usd
from otelcost.ledger import follower as following
from otelcost.ledger.reader import LedgerReader
from otelcost.ledger.writer import LedgerWriter
from otelcost.live.series import MOST_SERIES, SERIES_KEYS, Series
from otelcost.pricing.pricer import Pricer
from tests.support.ledgers import CAPTURES, deliveries, row_of
from tests.support.spans import chat, read_spans
from tests.support.tools import RATES_FILE

CONFIG = load_config(RATES_FILE)


@pytest.fixture(autouse=True, params=[1, following.MOST_SPANS], ids=["forgetful", "roomy"])
def room(request, monkeypatch):
    monkeypatch.setattr(following, "MOST_SPANS", request.param)


def follow(path, requests):
    series = Series(Pricer(CONFIG.rates()))
    with (
        closing(LedgerWriter(path, durable=False)) as writer,
        LedgerReader(path, CONFIG.rates().teachings) as ledger,
        closing(following.Follower(ledger)) as follower,
    ):
        for spans in requests:
            writer.append([row_of(spans)])
            for change in follower.changes(writer.last_id):
                series.add(change)
    return series.sums([])


def check(path, requests):
    found = follow(path, requests)
    report = otelcost.analyze(path, config=CONFIG, by=SERIES_KEYS)
    assert {
        key: (total.calls, to_usd(total.amount), total.usage.input)
        for key, total in found.items()
        if total.calls or total.failed_calls
    } == {
        tuple(value or "" for value in group.key.values()): (group.calls, group.cost_usd or 0, group.prompt_tokens)
        for group in report.groups
    }
    return report.cost.calls


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.parent.name)
def test_every_capture_in_any_order(tmp_path, capture):
    check(tmp_path / "a.db", deliveries(read_spans(capture), random.Random(capture.parent.name)))


def test_copies_in_other_traces_are_found_however_late(tmp_path):
    requests = [[chat(trace=1, id="chatcmpl-abcdef123")], [chat(500, trace=2, scope="one", at=(10, 20))]]
    requests += [[chat(7, trace=10 + at, at=(100 + at, 101 + at))] for at in range(20)]
    requests += [
        [chat(trace=3, id="chatcmpl-abcdef123", at=(900, 901))],
        [chat(500, trace=4, scope="two", at=(11, 12))],
    ]
    assert check(tmp_path / "a.db", requests) == 22


def test_series_are_bounded_and_still_add_up(tmp_path):
    found = follow(tmp_path / "a.db", [[chat(service=f"s{at}", trace=at + 1) for at in range(MOST_SERIES + 50)]])
    assert len(found) == MOST_SERIES + 1
    assert sum(total.calls for total in found.values()) == MOST_SERIES + 50
