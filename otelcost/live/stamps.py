"""Stamp each request with the change that it makes to the bill, so that a plain sum downstream is the bill.

A span that has gone on cannot be changed. When a later one shows that its stamp was too high or too low, the later one
carries the difference. A row's stamps depend only on it and on earlier rows, so a resend is stamped as it was.
"""

from dataclasses import dataclass, field
from pathlib import Path

from otelcost.accounting.tally import add_up
from otelcost.accounting.tracker import Change
from otelcost.core.doubts import LOST_SPANS, Doubt
from otelcost.core.money import DOLLAR, Money
from otelcost.core.observations import Call, SpanKey, Traces
from otelcost.core.records import ID_MARK
from otelcost.core.token_metrics import without_metrics
from otelcost.ledger.follower import Follower
from otelcost.ledger.reader import LedgerReader
from otelcost.live import stamp_attributes as names
from otelcost.live.stamp_attributes import Stamp
from otelcost.pricing.pricer import CostClass, Pricer

_PRICED = (CostClass.REPORTED, CostClass.DERIVED)
_ROWS_BEFORE_A_START = 32  # copies with no id in common are found by their time, which the ledger has no index of
_UNSTAMPED: Stamp = {}


class Stamper:
    """For one thread at a time."""

    def __init__(self, ledger: Path, last_row: int, pricer: Pricer) -> None:
        self._follower = Follower(LedgerReader(ledger), max(last_row - _ROWS_BEFORE_A_START, 0))
        self._book = _Book()
        self.pricer = pricer

    def close(self) -> None:
        self._follower.close()
        self._follower.ledger.close()

    def stamps(self, traces: Traces, row: int) -> dict[SpanKey, Stamp]:
        """For the spans of a row of the ledger."""
        follower = self._follower
        follower.ledger.teachings = self.pricer.teachings
        if follower.make_room():
            self._book = _Book()
        while follower.position < row - 1 and (extent := follower.ledger.next_extent(follower.position, row - 1, 1)):
            self._enter(follower.read(extent.last, extent.last), extent.last)
        self._enter(traces, row)
        known = self._book.stamps
        keys = ((trace_id, seen.span_id) for trace_id, observations in traces.items() for seen in observations)
        return {key: stamp for key in keys if (stamp := known.get(key))}

    def _enter(self, traces: Traces, row: int) -> None:
        for earlier, change in self._follower.recall(traces):
            self._book.enter(earlier, change, self.pricer)
        if row > self._follower.position:
            self._book.enter(traces, self._follower.take(traces, row), self.pricer)


@dataclass
class _Prepaid:
    """A wrapper that came before its calls was stamped as a call. They are paid out of that stamp."""

    wrapper: str  # its span id
    left: Money = 0


@dataclass
class _Book:
    stamps: dict[SpanKey, Stamp] = field(default_factory=dict)  # of every span so far
    unsent: set[SpanKey] = field(default_factory=set)  # calls that only logs have shown, with no span to stamp
    prepaid: dict[str, _Prepaid] = field(default_factory=dict)  # by trace
    awaiting: dict[str, set[Doubt]] = field(default_factory=dict)  # the traces whose wrappers claim more than has come

    def enter(self, traces: Traces, change: Change, pricer: Pricer) -> None:
        keys = ((trace_id, seen.span_id) for trace_id, spans in without_metrics(traces).items() for seen in spans)
        new = {key: _UNSTAMPED for key in keys if key not in self.stamps and key[1][:1] not in ("", ID_MARK)}
        last_of_trace = {key[0]: key for key in new}
        corrections: dict[SpanKey, Money] = {}

        def near(spans: list[SpanKey]) -> SpanKey | None:
            places = [key for key in spans if key in new] + [last_of_trace.get(key[0]) for key in spans]
            return next(filter(None, places), None) or next(reversed(new), None)

        def correct(spans: list[SpanKey], amount: Money) -> None:
            if amount and (place := near(spans)):
                corrections[place] = corrections.get(place, 0) + amount

        earlier, gone = _predecessors(change)
        for call in gone:
            self.prepaid.setdefault(call.trace_id, _Prepaid(call.span_id)).left += pricer.cost(call) or 0
        for call, known in zip(change.added, earlier, strict=True):
            spans, before = call.spans(), [each for each in known if each.key not in self.unsent]
            if not new and not before:
                self.unsent.add(call.key)
            else:
                self.unsent.discard(call.key)
            # A call is stamped again only when it had no price, and now has one.
            paid = [amount for each in before if (amount := pricer.cost(each)) is not None]
            is_news = not before or (not paid and pricer.cost(call) is not None)
            if is_news and (place := next((key for key in spans if key in new), None)):
                new[place] = _stamp(call, pricer, self.prepaid.get(call.trace_id))
            else:
                correct(spans, (pricer.cost(call) or 0) - sum(paid))
                if (
                    _is_open(call, pricer)
                    and not any(_is_open(each, pricer) for each in before)
                    and (place := near(spans))
                ):
                    new[place] = new[place] | {names.COMPLETE: False}

        for doubt in change.settled:
            self.awaiting.get(doubt.trace_id, set()).discard(doubt)
        for doubt in change.raised:
            if doubt.kind == LOST_SPANS:
                self.awaiting.setdefault(doubt.trace_id, set()).add(doubt)
                if (wrapper := (doubt.trace_id, doubt.source)) in new:
                    new[wrapper] = new[wrapper] | {names.COMPLETE: False}
        for trace_id in {*traces, *(call.trace_id for call in gone), *(doubt.trace_id for doubt in change.settled)}:
            if trace_id in self.prepaid and not self.awaiting.get(trace_id):
                correct([(trace_id, "")], -self.prepaid.pop(trace_id).left)

        for place, amount in corrections.items():
            if amount:
                cost = float(new[place].get(names.COST, 0)) + amount / DOLLAR
                new[place] = new[place] | {names.COST: cost, names.CORRECTION: amount / DOLLAR}
        self.stamps |= new


def _is_open(call: Call, pricer: Pricer) -> bool:
    """Whether it may cost more than its stamps come to."""
    return not add_up([call], pricer.tariff(call)).is_complete


def _predecessors(change: Change) -> tuple[list[list[Call]], list[Call]]:
    """The withdrawn calls that each added call takes the place of, and those that no call does."""
    if not change.withdrawn:
        return [[]] * len(change.added), []
    left = dict(enumerate(change.withdrawn))
    position = {key: at for at, call in left.items() for key in call.spans()}
    earlier = [[left.pop(position[key]) for key in call.spans() if position.get(key) in left] for call in change.added]
    return earlier, list(left.values())


def _stamp(call: Call, pricer: Pricer, prepaid: _Prepaid | None) -> Stamp:
    tariff = pricer.tariff(call)
    stamp: Stamp = {names.CLASS: tariff.cost_class.value}
    if tariff.cost_class in _PRICED:
        line = add_up([call], tariff)
        paid = min(line.amount, prepaid.left) if prepaid else 0
        if prepaid and paid:
            prepaid.left -= paid
            stamp[names.CHARGED_TO] = prepaid.wrapper
        if not paid or paid < line.amount:
            stamp[names.COST] = (line.amount - paid) / DOLLAR
        if line.below:
            stamp[names.LOW] = (line.amount - line.below) / DOLLAR
        if not line.is_complete:
            stamp[names.COMPLETE] = False
        if line.above and not line.unbounded:
            stamp[names.HIGH] = (line.amount + line.above) / DOLLAR
        if call.threshold:
            stamp[names.COMPLETE] = False
    if tariff.cost_class is CostClass.DERIVED:
        stamp[names.RATE] = tariff.rate
    elif tariff.cost_class is CostClass.UNPRICED and tariff.reason:
        stamp[names.REASON] = tariff.reason.value
    elif tariff.is_estimate:
        stamp[names.ESTIMATE] = True
    return stamp
