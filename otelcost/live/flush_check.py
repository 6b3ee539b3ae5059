"""Whether a program sent all its spans. A parent ends last, so it is the first to be lost by an exit with no flush."""

from array import array
from collections.abc import Iterable

from otelcost.core.records import ID_MARK
from otelcost.core.spans import Batch, Span
from otelcost.core.token_metrics import SERIES_MARK

_PARENT_IS_REMOTE = 0x200
_CALLED_FROM_OUTSIDE = (2, 5, "SPAN_KIND_SERVER", "SPAN_KIND_CONSUMER")


class FlushCheck:
    """Keeps only the hashes of ids, as a program may send millions of spans."""

    def __init__(self, traceparent: str) -> None:
        """`traceparent` is the variable that the program was given, and names a caller that it cannot send."""
        _, self._trace_id, self._caller, *_ = *traceparent.strip().lower().split("-"), None, None
        self._sent = array("q")
        self._parents: set[int] = set()
        self._logged_under: set[int] = set()

    def add(self, batches: Iterable[Batch]) -> None:
        for span in (span for batch in batches for span in batch.spans):
            if is_span := _is_span(span):
                self._sent.append(hash(span.span_id))
            if span.parent_id and not self._has_outside_caller(span):
                (self._parents if is_span else self._logged_under).add(hash(span.parent_id))

    def lacks_parents(self) -> bool:
        # A coding agent may export its logs alone, and they still name its spans.
        wanted = self._parents | self._logged_under if self._sent else set()
        wanted.difference_update(self._sent)
        return bool(wanted)

    def _has_outside_caller(self, span: Span) -> bool:
        if span.parent_id == self._caller:
            return True
        is_remote = span.kind in _CALLED_FROM_OUTSIDE or (type(span.flags) is int and span.flags & _PARENT_IS_REMOTE)
        # In the trace that it was given, a remote parent is in another of the program's own processes.
        return bool(is_remote) and span.trace_id != self._trace_id


def _is_span(span: Span) -> bool:
    """Log records and metric points come in the same form."""
    return span.span_id[:1] not in ("", ID_MARK) and not span.trace_id.startswith(SERIES_MARK)
