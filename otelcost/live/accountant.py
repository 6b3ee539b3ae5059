"""Keeps the table of calls, and the totals behind the metrics and budgets. It has a process of its own."""

import gc
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from otelcost.accounting.tally import GroupKey, Sum, total_of
from otelcost.accounting.tracker import Change
from otelcost.config.settings import Config
from otelcost.core.doubts import DAMAGED, DELETED, KEY_UNKNOWN, UNREADABLE_INPUT, Doubt, doubts_about
from otelcost.engine.rebuild import catch_up, rebuild
from otelcost.ledger.call_table import State
from otelcost.ledger.follower import ARRIVED
from otelcost.ledger.keeper import Keeper
from otelcost.ledger.losses import STRANGERS
from otelcost.ledger.monthly import monthly_bundles
from otelcost.ledger.reader import WRITABLE, LedgerReader
from otelcost.ledger.resolved import DamagedTable, Resolved, current_state, is_far_behind
from otelcost.ledger.upkeep import existing
from otelcost.live.budgets import Alert, BudgetWatch, Standing
from otelcost.live.series import SERIES, Series
from otelcost.pricing.pricer import Pricer

_POLL_SECONDS = 0.25
_REFRESH_SECONDS = 1
_SAVE_SECONDS = 5
_SUM_UP_SECONDS = 86400
_LONG_BACKLOG = 200_000  # spans, below which following them keeps the figures fresher than starting again would


class Snapshot(NamedTuple):
    position: int  # the last row of the ledger that it covers
    total: Sum
    series: dict[GroupKey, Sum]
    standings: list[Standing]
    alerts: list[Alert]  # those since the snapshot before
    missing: set[Doubt]  # what the ledger says that it lacks
    is_damaged: bool


def keep_accounts(path: Path, config: Config, catalog: bool, is_damaged: bool) -> Iterator[Snapshot]:
    """Snapshots without end. The first covers all that the ledger held, since a part would look like a saving."""
    gc.disable()  # counting makes no cycles
    pricer = Pricer(config.rates(catalog))
    with existing(path), LedgerReader(path, pricer.teachings, WRITABLE) as ledger:
        while True:
            accounts = None
            with suppress(*DamagedTable):
                if state := current_state(ledger):
                    accounts = _Accounts(ledger, state, config, pricer, is_damaged)
            yield from (accounts or _Accounts(ledger, rebuild(ledger), config, pricer, is_damaged)).follow()


def finish_accounts(path: Path, config: Config) -> Iterator[None]:
    gc.disable()
    with suppress(sqlite3.Error), LedgerReader(path, config.rates(False).teachings, WRITABLE) as ledger:
        catch_up(ledger)
    yield None


class _Accounts:
    def __init__(self, ledger: LedgerReader, state: State, config: Config, pricer: Pricer, is_damaged: bool) -> None:
        self._ledger, self._state, self._is_damaged = ledger, state, is_damaged
        self._pricer, self._series = pricer, Series(pricer)
        self._watches = [BudgetWatch(budget, pricer, time.time()) for budget in config.budgets]
        self._doubts: set[Doubt] = set()
        self._missing: set[Doubt] = set()
        self._unmappable = list(ledger.unmappable())
        stored = Resolved(ledger, state, state.position)
        for calls in stored.of_all_time(SERIES, pricer):
            self._series.add(Change(added=calls))
        for watch in self._watches:
            for calls in stored.calls(watch.own_query, [pricer]):
                watch.add_own(Change(added=calls))
            for calls in stored.calls(watch.stray_query, [pricer], having=ARRIVED):
                watch.add_strays(Change(added=calls))
            unkept = {key: each.latest for key in watch.own_query.labels if (each := ledger.unkept(key))}
            watch.add(Change(raised={Doubt(KEY_UNKNOWN, end=latest, source=key) for key, latest in unkept.items()}))
        self._apply(Change(raised=stored.doubts()))

    def follow(self) -> Iterator[Snapshot]:
        """Until so many rows are waiting that it is quicker to start again."""
        ledger, backlog = self._ledger, self._ledger.last_id()
        refresh_at, save_at, sum_up_at = 0.0, 0.0, time.monotonic() + _SUM_UP_SECONDS
        with closing(Keeper(ledger, self._state)) as keeper:
            while not is_far_behind(ledger, keeper.state, _LONG_BACKLOG):
                for change in keeper.changes():
                    self._apply(change)
                    if keeper.follower.position >= backlog:
                        yield self._snapshot(keeper)
                    if keeper.has_much_to_save:
                        break
                else:
                    if time.monotonic() >= refresh_at:  # the clock alone can end a period or settle a doubt
                        refresh_at = time.monotonic() + _REFRESH_SECONDS
                        yield self._snapshot(keeper)
                    time.sleep(_POLL_SECONDS)
                if keeper.has_much_to_save or time.monotonic() >= save_at:
                    save_at = time.monotonic() + _SAVE_SECONDS
                    with suppress(sqlite3.OperationalError):  # the disk is full, or ingest has the ledger
                        keeper.save()
                if time.monotonic() >= sum_up_at:  # so that the next start need not
                    sum_up_at = time.monotonic() + _SUM_UP_SECONDS
                    list(monthly_bundles(ledger.table, ledger.table.with_columns(), SERIES, self._pricer))

    def _apply(self, change: Change) -> None:
        self._doubts.difference_update(change.settled)
        self._doubts.update(change.raised)
        self._series.add(change)
        for watch in self._watches:
            watch.add(change)

    def _snapshot(self, keeper: Keeper) -> Snapshot:
        now, ledger = time.time(), self._ledger
        missing = doubts_about([*ledger.import_problems(), *self._unmappable]) | {
            Doubt(UNREADABLE_INPUT, "", loss.first, loss.last) for loss in ledger.losses() if loss.cause != STRANGERS
        }
        if (until := ledger.deleted_until()) is not None:
            missing.add(Doubt(DELETED, end=until))
        if is_damaged := self._is_damaged or bool(ledger.damage):
            missing.add(Doubt(DAMAGED))
        self._apply(Change(settled=self._missing - missing, raised=missing - self._missing))
        self._missing = missing
        for watch in self._watches:
            watch.advance(now)
        # The metrics are of what the ledger holds, so what it has deleted is not missing from them.
        doubts = [doubt for doubt in self._doubts if doubt.kind != DELETED]
        sums = self._series.sums(doubts)
        total = total_of(sums.values()) + Sum(unbounded=len(doubts))
        alerts = [alert for watch in self._watches for alert in watch.alerts(now)]
        standings = [watch.standing() for watch in self._watches]
        return Snapshot(keeper.follower.position, total, sums, standings, alerts, missing, is_damaged)
