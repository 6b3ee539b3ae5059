"""What must hold for any bytes at all. The quick seeded test and the fuzzer both use these."""

import io

import msgspec

from benchmarks import exports
from otelcost.accounting.resolve import resolve
from otelcost.core.observations import Traces
from otelcost.core.spans import Attributes
from otelcost.dialects.observer import Observer
from otelcost.formats.framing import cut
from otelcost.formats.limits import UnreadableError
from otelcost.formats.pieces import Log, decode_piece
from tests.support.formats import agent_run

SAMPLES = {name: write(agent_run()) for name, write in exports.FORMATS.items()}
SAMPLES |= {kind: compress(SAMPLES["OTLP JSON lines"]) for kind, compress in exports.COMPRESSIONS.items()}

_OBSERVER = Observer(("user", "service"))


def read(content):
    """The spans and calls in these bytes, and whether a fault was reported. Any exception is a bug."""
    log, batches = Log(), []
    try:
        for piece in cut(io.BytesIO(content)):
            batches += decode_piece(piece, log)
    except UnreadableError:
        log.fault_count += 1
    for batch in batches:
        for span, keys in zip(batch.spans, batch.keys, strict=True):
            attributes = Attributes(span, keys, batch.codec)
            attributes.events()
            for key in keys:
                attributes.get(key)
    # Observations cross between processes like this, so each field must have its declared type.
    traces = msgspec.msgpack.decode(msgspec.msgpack.encode(_OBSERVER.observe(batches)), type=Traces)
    return sum(len(batch.spans) for batch in batches), resolve(traces).calls, bool(log.fault_count or not log.records)


def ends_between_records(name, size):
    """Nothing in the bytes that are left can show such a cut."""
    content = SAMPLES[name]
    before, after = content[:size], content[size:]
    if name == "Console output":
        opening = content.rfind(b'{\n    "name"', 0, size + 11)
        return opening < 0 or opening >= size or b"\n}" in before[opening:]
    if name.endswith(("lines", "rows")):
        return before.endswith(b"\n") or after.startswith(b"\n")
    at = 0
    while at < size and "Collector" in name:
        at += 4 + int.from_bytes(content[at : at + 4])
    while at < size and name == "OTLP protobuf request":
        at += 2 + content[at + 1] if content[at + 1] < 128 else 3 + (content[at + 1] & 127) + (content[at + 2] << 7)
    return at == size
