"""Calls that are near in time, stored together: whole, and as columns for adding up."""

import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import msgspec
import zstandard
from msgspec import Raw, Struct

from otelcost.accounting.duplicates import is_proof
from otelcost.accounting.overlaps import LONGEST_STREAM, STREAM
from otelcost.accounting.query import SPAN_NAME
from otelcost.core import traits
from otelcost.core.money import PICODOLLAR, from_reported
from otelcost.core.observations import Call, Claim
from otelcost.core.times import LATEST, is_dated
from otelcost.core.units import UNIT
from otelcost.formats import columnar
from otelcost.pricing.pricer import kind_of

MOST_CALLS = 16_384
FULL = MOST_CALLS // 2  # a smaller chunk takes in the next calls, and has no columns

ID_BITS = 48

_START = attrgetter("start")
_encode = msgspec.msgpack.Encoder().encode
_decode_all = msgspec.msgpack.Decoder(tuple[Raw, list[Call]]).decode
_decode_starts = msgspec.msgpack.Decoder(tuple[list[int], list[Raw]]).decode
_decode_call = msgspec.msgpack.Decoder(Call).decode


class Extent(NamedTuple):
    """Calls with no sound time have chunks of their own, whose times are 0."""

    first: int  # start
    last: int
    reach: int  # the latest time at which a span can still join one of them
    size: int


class Outline(Struct):
    columns: list[str]
    kinds: dict[int, Claim]  # one call of each kind that is priced alike


class Chunk(NamedTuple):
    extent: Extent
    data: bytes
    columns: tuple[bytes, bytes] | None = None  # its Outline, and Parquet


def time_of(call: Call) -> int:
    return call.start if is_dated(call.start) else 0


def has_any(first: int, last: int, times: list[int]) -> bool:
    """`times` are in order."""
    at = bisect_left(times, first)
    return at < len(times) and times[at] <= last


def cut(calls: Iterable[Call]) -> list[list[Call]]:
    """In order of time, and each part full unless it is the only one of its sort."""
    ordered = sorted(calls, key=_START)
    parts = []
    for some in ([call for call in ordered if is_dated(call.start) is has_time] for has_time in (True, False)):
        number = -(-len(some) // MOST_CALLS)
        parts += [some[len(some) * at // number : len(some) * (at + 1) // number] for at in range(number)]
    return parts


def pack(calls: list[Call]) -> Chunk:
    starts = list(map(time_of, calls))
    reach = max(
        call.end + (LONGEST_STREAM if call.claim.traits & STREAM == traits.STREAM_REQUEST else 0) for call in calls
    )
    extent = Extent(starts[0], starts[-1], min(max(reach, starts[-1]), LATEST), len(calls))
    return Chunk(extent, zstandard.ZstdCompressor(level=1, write_checksum=True).compress(_encode((starts, calls))))


def unpack(data: bytes, since: int = 0, until: int = LATEST) -> list[Call]:
    plain = zstandard.decompress(data)
    if not since and until == LATEST:
        return _decode_all(plain)[1]
    starts, calls = _decode_starts(plain)
    return list(map(_decode_call, calls[bisect_left(starts, since) : bisect_left(starts, until)]))


def id_key(response_id: str) -> int:
    return int.from_bytes(blake2b(response_id.encode(errors="replace"), digest_size=ID_BITS // 8).digest())


def ids_of(calls: Iterable[Call]) -> list[tuple[int, int, int]]:
    """Each response id, with the call's input count and where to find it."""
    return [
        (id_key(each), call.claim.usage.input, time_of(call))
        for call in calls
        for each in (call.response_ids() if call.merged else (call.claim.response_id,))
        if is_proof(each)
    ]


def label_column(key: str) -> str:
    """A key is a user's text, which must not reach a query."""
    return "label_" + blake2b(key.encode(errors="replace"), digest_size=8).hexdigest()


def columns_of(calls: Sequence[Call]) -> tuple[bytes, bytes]:
    """A column of nothing but zeros or nulls is left out."""
    claims = [call.claim for call in calls]
    likenesses = list(map(kind_of, claims))
    samples = dict(zip(likenesses, claims, strict=True))
    keys = {each: int.from_bytes(blake2b(_encode(each), digest_size=7).digest()) for each in samples}
    labels = [call.labels or {} for call in calls]
    units = [unit for unit in UNIT if any(getattr(claim.usage, unit) for claim in samples.values())]
    columns: dict[str, tuple[str, Sequence[object]]] = {
        "kind": ("BIGINT", [keys[each] for each in likenesses]),
        "start": ("BIGINT", [call.start for call in calls]),
        "trace": ("VARCHAR", [call.trace_id or None for call in calls]),
        label_column(SPAN_NAME): ("VARCHAR", [call.name or None for call in calls]),
        **{unit: ("BIGINT", list(map(attrgetter(f"usage.{unit}"), claims))) for unit in units},
        **{label_column(key): ("VARCHAR", [each.get(key) for each in labels]) for key in set().union(*labels)},
    }
    if any(call.threshold for call in calls):
        columns["threshold"] = "BIGINT", [call.threshold for call in calls]
    if any(claim.traits & traits.ANY_COST for claim in samples.values()):
        columns["cost"] = "DECIMAL(38,0)", [str(from_reported(claim.cost) // PICODOLLAR) for claim in claims]
    listed, parameters = columnar.unnested(columns)
    with tempfile.TemporaryDirectory(prefix="otelcost-") as folder:
        path = Path(folder, "chunk")
        columnar.shared().execute(
            f"COPY (SELECT * REPLACE (md5_number_lower(trace) AS trace) FROM ({listed})) TO {columnar.quoted(path)} "
            "(FORMAT parquet, COMPRESSION zstd)",
            parameters,
        )
        parquet = path.read_bytes()
    return _encode(Outline(list(columns), {keys[each]: claim for each, claim in samples.items()})), parquet
