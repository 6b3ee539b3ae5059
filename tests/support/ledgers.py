"""Ledgers written without a server."""

from contextlib import closing

from otelcost.config.settings import load_config
from otelcost.dialects.observer import Observer
from otelcost.formats.otlp_proto import decode_request
from otelcost.ledger import rows
from otelcost.ledger.writer import LedgerWriter
from tests.support.serving import encoded
from tests.support.tools import CAPTURED

CAPTURES = sorted(CAPTURED.glob("*/trace.jsonl"))


def row_of(spans, keep=()):
    labels = load_config({"ledger": {"keep": keep}}).kept_labels()
    return rows.pack(Observer(labels).observe(decode_request(encoded(*spans))), labels)


def observed(spans, keep=()):
    return rows.unpack(row_of(spans, keep).data)


def write_ledger(path, requests, keep=()):
    with closing(LedgerWriter(path, durable=False)) as writer:
        writer.append([row_of(spans, keep) for spans in requests])
    return path


def deliveries(spans, shuffler):
    """The spans in requests of any size and order, with some of them sent again."""
    left = spans + shuffler.sample(spans, len(spans) // 3)
    shuffler.shuffle(left)
    while left:
        size = shuffler.randint(1, 5)
        yield left[:size]
        del left[:size]
