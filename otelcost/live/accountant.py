"""Keeps the totals behind the metrics and budgets. Runs in a process of its own, so that ingest never waits."""

import gc
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from otelcost.accounting.tally import GroupKey, Sum, total_of
from otelcost.accounting.tracker import Change
from otelcost.config.settings import Config
from otelcost.core.doubts import UNREADABLE_INPUT, Doubt
from otelcost.core.times import SECOND
from otelcost.live.budgets import Alert, BudgetWatch, Standing
from otelcost.live.follower import Follower
from otelcost.live.series import Series
from otelcost.pricing.pricer import Pricer

_POLL_SECONDS = 0.25
_REFRESH_SECONDS = 1


class Snapshot(NamedTuple):
    position: int  # the last row of the ledger that it covers
    total: Sum
    series: dict[GroupKey, Sum]
    standings: list[Standing]
    alerts: list[Alert]  # those since the snapshot before


def keep_accounts(ledger: Path, config: Config, catalog: bool) -> Iterator[Snapshot]:
    """Snapshots without end. The first covers all that the ledger held, since a part would look like a saving."""
    gc.disable()  # counting makes no cycles
    pricer = Pricer(config.rates(catalog))
    follower = Follower(ledger)
    series = Series(pricer)
    watches = [BudgetWatch(budget, pricer, time.time()) for budget in config.budgets]
    backlog = follower.ledger.last_id()
    doubts: set[Doubt] = set()
    losses: set[Doubt] = set()

    def apply(change: Change) -> None:
        doubts.difference_update(change.settled)
        doubts.update(change.raised)
        series.add(change)
        for watch in watches:
            watch.add(change)

    def snapshot() -> Snapshot:
        nonlocal losses
        now = time.time()
        refused = {Doubt(UNREADABLE_INPUT, end=(loss.latest + 1) * SECOND - 1) for loss in follower.ledger.losses()}
        apply(Change(settled=losses - refused, raised=refused - losses))
        losses = refused
        for watch in watches:
            watch.advance(now)
        sums = series.sums(list(doubts))
        total = total_of(sums.values()) + Sum(unbounded=len(doubts))
        alerts = [alert for watch in watches for alert in watch.alerts(now)]
        return Snapshot(follower.position, total, sums, [watch.standing() for watch in watches], alerts)

    due = 0.0
    while True:
        for change in follower.changes(follower.ledger.last_id()):
            apply(change)
            if follower.position >= backlog:
                yield snapshot()
        if time.monotonic() >= due:  # the clock alone can end a period or settle a doubt
            due = time.monotonic() + _REFRESH_SECONDS
            yield snapshot()
        time.sleep(_POLL_SECONDS)
