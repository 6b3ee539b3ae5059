"""Ledgers written without a server."""

import sqlite3
from contextlib import closing

from otelcost.config.settings import load_config
from otelcost.dialects.observer import Observer
from otelcost.formats.otlp_proto import decode_request
from otelcost.ledger import rows
from otelcost.ledger.writer import LedgerWriter
from tests.support.serving import encoded
from tests.support.tools import CAPTURED

PAGE = 4096
CAPTURES = sorted(CAPTURED.glob("*/trace.jsonl"))


def row_of(spans, keep=()):
    labels = load_config({"ledger": {"keep": keep}}).kept_labels()
    return rows.pack(Observer(labels, to_store=True).observe(decode_request(encoded(*spans))), labels)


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


def zero_a_page(path, table):
    with closing(sqlite3.connect(path)) as db:
        (root,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone()
    with path.open("r+b") as file:
        file.seek((root - 1) * PAGE)
        page = file.read(PAGE)
        is_a_leaf = page[0] in (10, 13)
        first_child = page[int.from_bytes(page[12:14]) :][:4]
        file.seek(((root if is_a_leaf else int.from_bytes(first_child)) - 1) * PAGE)
        file.write(bytes(PAGE))
