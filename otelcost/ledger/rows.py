"""The stored form of observations: zstd around MessagePack, with counts by the names of their units.

Writing names each field, so a field that a core struct gains is not stored until FORMAT says so.
Reading fills the structs by position, which tests pin.
"""

from collections.abc import Container
from hashlib import blake2b
from typing import NamedTuple
from zlib import crc32

import msgspec
import zstandard

from otelcost.accounting.duplicates import is_proof
from otelcost.core.memo import Memo
from otelcost.core.observations import Claim, Observation, Traces
from otelcost.core.teaching import IGNORE, Teachings
from otelcost.dialects.layout import is_unread
from otelcost.dialects.observer import Observer
from otelcost.dialects.reteaching import fingerprint, retaught
from otelcost.ledger import format1

FORMAT = 2
MAPPED = "units:"  # among a row's labels, starts the name of an attribute that `emitters` had it read
LATEST_TIME = 2**63 - 1  # SQLite's largest integer

DamagedRow = (zstandard.ZstdError, msgspec.DecodeError)

_TRIPLE = b"\x93"  # MessagePack's mark for the format, the teachings and the traces. Format 1 has only the traces.
_index = msgspec.msgpack.Decoder(tuple[int, str, dict[str, msgspec.Raw]]).decode
_FINGERPRINTS = Memo(fingerprint)
_MAPPINGS: Memo[Teachings, list[str]] = Memo(lambda teachings: [MAPPED + key for key in sorted(mapped_keys(teachings))])
_OBSERVERS: Memo[Teachings, Observer] = Memo(lambda teachings: Observer((), teachings), limit=4)
_decode_trace = msgspec.msgpack.Decoder(list[Observation]).decode


class Row(NamedTuple):
    digest: bytes  # equal for a request and its resend
    latest: int  # when its last span started
    spans: int
    labels: tuple[str, ...]  # the keys that were looked for
    data: bytes
    trace_keys: list[int]
    replies: dict[int, str] | None = None  # `reply_keys`, if later copies are to find this row
    request: int = 0  # the key of the request that brought it
    received: int | None = None  # in seconds, if not now. 0 for a row that was imported


def mapped_keys(teachings: Teachings) -> set[str]:
    """Those that are stored only because of these teachings. Whatever looks like usage always is."""
    return {key for each in teachings for key, unit in each.units if unit != IGNORE and not is_unread(key)}


def trace_key(trace_id: str) -> int:
    """Short, to keep the index small. A clash only costs a wasted read."""
    return crc32(trace_id.encode())


def reply_keys(traces: Traces) -> dict[int, str]:
    """The trace of each response id, under a key that its copies share. Some mocks give every reply one id."""
    return {
        int.from_bytes(blake2b(f"{claim.usage.input} {claim.response_id}".encode(), digest_size=7).digest()): trace_id
        for trace_id, observations in traces.items()
        for seen in observations
        if (claim := seen.claim) and is_proof(claim.response_id)
    }


def pack(traces: Traces, labels: tuple[str, ...], teachings: Teachings = ()) -> Row:
    stored = {
        trace_id: [
            (
                seen.span_id,
                seen.parent_id,
                seen.name,
                seen.start,
                seen.end,
                seen.is_tool,
                seen.claim and _claim(seen.claim),
                seen.labels,
                seen.threshold,
                seen.idle_model,
                seen.is_free,
                seen.residue,
            )
            for seen in observations
        ]
        for trace_id, observations in traces.items()
    }
    plain = msgspec.msgpack.encode((FORMAT, _FINGERPRINTS[teachings], stored))
    starts = [seen.start for observations in traces.values() for seen in observations]
    return Row(
        blake2b(plain, digest_size=16).digest(),
        min(max(starts, default=0), LATEST_TIME),
        len(starts),
        (*labels, *_MAPPINGS[teachings]),
        zstandard.ZstdCompressor(level=1, write_checksum=True).compress(plain),
        [trace_key(trace_id) for trace_id in traces],
    )


def _claim(claim: Claim) -> tuple[object, ...]:
    return (
        claim.scope,
        claim.resource,
        claim.traits,
        claim.model,
        claim.request_model,
        claim.provider,
        claim.usage,
        claim.response_id,
        claim.tier,
        claim.cost,
        claim.resource_labels,
        claim.unread,
        claim.parts,
    )


def unpack(data: bytes, only: Container[str] | None = None, teachings: Teachings = ()) -> Traces:
    return {
        trace_id: _decode_trace(trace) if isinstance(trace, msgspec.Raw) else trace
        for trace_id, trace in unpack_traces(data, teachings).items()
        if only is None or trace_id in only
    }


def unpack_traces(data: bytes, teachings: Teachings) -> dict[str, msgspec.Raw] | Traces:
    """Each trace's observations, still encoded if they were stored in today's format and by these teachings."""
    plain = zstandard.decompress(data)
    if not plain.startswith(_TRIPLE):
        traces = format1.traces(msgspec.msgpack.decode(plain))
        return retaught(traces, _OBSERVERS[teachings]) if _FINGERPRINTS[teachings] else traces
    _, taught, stored = _index(plain)
    if taught == _FINGERPRINTS[teachings]:
        return stored
    return retaught({trace_id: _decode_trace(trace) for trace_id, trace in stored.items()}, _OBSERVERS[teachings])
