"""What /metrics shows. Spend is in gauges: a late span or a new rate can lower it, which would reset a counter."""

import logging
import math
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily

from otelcost.core.money import DOLLAR
from otelcost.live.accountant import Snapshot
from otelcost.live.budgets import STATES
from otelcost.live.exports import Receipt
from otelcost.live.refusals import Cause, RefusedError
from otelcost.live.series import SERIES_KEYS, label
from otelcost.reports.words import printable

_TOKEN_TYPES = ("input", "output", "cache_read", "cache_write", "reasoning")
_QUIET_SECONDS = 10
_log = logging.getLogger(__name__)


class Metrics:
    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        self._last_logged: dict[object, float] = {}
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"otelcost_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"otelcost_{name}", meaning, registry=registry)

        self._spans = counter("received_spans", "Spans acknowledged, resends included.")
        self._rejected = counter("rejected_spans", "Spans left out of a request that was otherwise accepted.")
        self._requests = counter("requests", "Export requests, by outcome.", "outcome")
        for outcome in ("accepted", *(cause.name.lower() for cause in Cause)):
            self._requests.labels(outcome)
        self.alerts = counter("alerts", "Budget alerts raised.", "budget", "kind")
        self.undelivered = gauge("undelivered_alerts", "Alerts that the webhook has not yet taken.")
        self.in_flight = gauge("requests_in_flight", "Export requests in hand.")
        self.lag = gauge("uncounted_requests", "Stored requests that the spend and budget figures do not yet cover.")
        self.writable = gauge("ledger_writable", "0 if the last write to the ledger failed.")
        self.config_valid = gauge("config_valid", "0 if the config file is broken, and an older one is in use.")

    def acknowledged(self, spans: int, receipt: Receipt) -> None:
        self._requests.labels("accepted").inc()
        self._spans.inc(spans)
        if receipt.rejected > 0:
            self._rejected.inc(receipt.rejected)
            self._warn(Receipt, f"some spans were rejected: {receipt.message}")

    def refused(self, refusal: RefusedError) -> None:
        self._requests.labels(refusal.cause.name.lower()).inc()
        self._warn(refusal.cause, f"refused a request: {refusal}")

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if self.snapshot is not None:  # until then the spend is unknown, which is not zero
            yield from _spend(self.snapshot)
            yield from _budgets(self.snapshot)

    def _warn(self, topic: object, message: str) -> None:
        now = time.monotonic()
        if now - self._last_logged.get(topic, -_QUIET_SECONDS) >= _QUIET_SECONDS:
            self._last_logged[topic] = now
            _log.warning("%s", printable(message))


def _family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"otelcost_{name}", meaning, labels=labels)


def _spend(snapshot: Snapshot) -> list[GaugeMetricFamily]:
    cost = _family("cost_usd", "Dollars in the ledger, at the current rates.", *SERIES_KEYS)
    calls = _family("calls", "Calls in the ledger.", *SERIES_KEYS)
    tokens = _family("tokens", "Tokens. Input includes cache, and output reasoning.", *SERIES_KEYS, "type")
    low = _family("cost_low_usd", "The least that the bill can be.", *SERIES_KEYS)
    high = _family("cost_high_usd", "The most that the bill can be: +Inf if nothing bounds it.", *SERIES_KEYS)
    complete = _family("cost_complete", "0 if the bill may be above the dollars.")
    for values, total in snapshot.series.items():
        key = tuple(map(label, values))
        calls.add_metric(key, total.calls + total.failed_calls)
        if key[-1] in ("reported", "derived"):
            cost.add_metric(key, total.amount / DOLLAR)
        if key[-1] != "failed":
            least, _, most = total.bounds
            low.add_metric(key, float(least / DOLLAR))
            high.add_metric(key, math.inf if most is None else float(most / DOLLAR))
            for kind in _TOKEN_TYPES:
                tokens.add_metric((*key, kind), getattr(total.usage, kind))
    complete.add_metric((), snapshot.total.is_complete)
    return [cost, low, high, calls, tokens, complete]


def _budgets(snapshot: Snapshot) -> list[GaugeMetricFamily]:
    limit = _family("budget_limit_usd", "The limit for each group.", "budget")
    spent = _family("budget_spent_usd", "Dollars this period, for the groups that spent most.", "budget", "group")
    states = _family("budget_groups", "How many groups are in each state this period.", "budget", "state")
    for standing in snapshot.standings:
        name = standing.budget.name
        limit.add_metric((name,), float(standing.budget.limit_usd))
        shown = {",".join(map(label, each.group)): each.row.cost_usd or 0 for each in reversed(standing.top)}
        for group, usd in shown.items():
            spent.add_metric((name, group), float(usd))
        for state in STATES:
            states.add_metric((name, state), standing.groups_by_state[state])
    return [limit, spent, states]
