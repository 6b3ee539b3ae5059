"""Keep the table of calls up with the rows."""

from collections.abc import Iterator

from otelcost.accounting.tracker import Change
from otelcost.core.errors import OtelcostError
from otelcost.ledger import schema
from otelcost.ledger.call_table import Revision, State
from otelcost.ledger.follower import Follower
from otelcost.ledger.metric_memory import MetricMemory
from otelcost.ledger.reader import LedgerReader

_CALLS_AT_ONCE = 8192


class Keeper:
    """`ledger` must be open for writing, and `state` be that of its table."""

    def __init__(self, ledger: LedgerReader, state: State) -> None:
        self.follower = Follower(ledger, state.position, has_table=True)
        self._ledger = ledger
        self.state = state  # as it was last saved
        self._unsaved = Revision()

    def close(self) -> None:
        self.follower.close()

    def changes(self) -> Iterator[Change]:
        """Take in the new rows."""
        for change in self.follower.changes(self._ledger.last_id()):
            self._unsaved.add(change)
            yield change

    @property
    def has_much_to_save(self) -> bool:
        return len(self._unsaved.gone) >= _CALLS_AT_ONCE

    def save(self) -> None:
        """A failure leaves the table as it was, and the changes for the next time."""
        table, before, position = self._ledger.table, self.state, self.follower.position
        if position == before.position:
            return
        state = State(before.rules, position, before.spans + self._ledger.spans_after(before.position, position))
        write = table.prepare(self._unsaved)
        with schema.transaction(table.db):
            if table.state() != before:
                raise OtelcostError("another program has changed the ledger's table of calls")
            write()
            MetricMemory(table.db).save(self.follower.metrics.news)
            table.db.execute("UPDATE call_state SET position = ?, spans = ?", state[1:])
        self.state, self._unsaved = state, Revision()
        self.follower.metrics.mark_saved()
        table.add_columns()
