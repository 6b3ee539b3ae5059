"""Observations and calls packed as bytes, and split into shards that can be worked on apart.

Objects are packed soon after they are made and unpacked just before they are used. Holding a shard's worth
of them costs more in cache misses and page faults than all the packing does.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from zlib import crc32

import msgspec
from msgspec import Raw

from otelcost.core.observations import Call, Observation, Traces

Packable = Traces | dict[str, Raw]  # by trace, its observations or their encoded form
Shards = list[bytes]  # one part of each shard, empty where it has nothing

_ID_SHARDS = 31
_ARRAY_32 = b"\xdd"  # MessagePack's mark for an array with a four-byte length

_encoder = msgspec.msgpack.Encoder()
_decode_runs = msgspec.msgpack.Decoder(list[tuple[str, Raw]]).decode
_decode_observations = msgspec.msgpack.Decoder(list[Observation]).decode
_decode_calls = msgspec.msgpack.Decoder(list[Call]).decode


class _Packer:
    def __init__(self, shards: int) -> None:
        self._parts = [bytearray() for _ in range(shards)]
        self._lengths = [0] * shards

    def _add(self, items: Iterable[object], keys: Iterable[int]) -> None:
        parts, lengths, shards, append = self._parts, self._lengths, len(self._parts), _encoder.encode_into
        for item, key in zip(items, keys, strict=True):
            key %= shards
            append(item, parts[key], -1)
            lengths[key] += 1

    def shards(self) -> Shards:
        pairs = zip(self._lengths, self._parts, strict=True)
        return [b"".join((_ARRAY_32, length.to_bytes(4), part)) if length else b"" for length, part in pairs]


class TracePacker(_Packer):
    def add(self, traces: Packable) -> None:
        """Any run of a trace's spans. The rest may come later, or from another packer."""
        self._add(traces.items(), map(trace_key, traces))


class CallPacker(_Packer):
    def add_by_input(self, calls: list[Call]) -> None:
        self._add(calls, [call.claim.usage.input for call in calls])

    def add_by_resource(self, calls: list[Call]) -> None:
        self._add(calls, [call.claim.resource for call in calls])

    def add_by_trace(self, calls: list[Call]) -> None:
        """A call goes once to each shard that holds a trace with one of its spans."""
        shards = len(self._parts)
        self._add(calls, [trace_key(call.trace_id) for call in calls])
        for call in calls:
            if call.merged and (others := {each.trace_id for each in call.merged} - {call.trace_id}):
                keys = {trace_key(each) % shards for each in others} - {trace_key(call.trace_id) % shards}
                self._add([call] * len(keys), keys)


def trace_key(trace_id: str) -> int:
    """A trace is in the shard `trace_key(trace_id) % shards`."""
    return crc32(trace_id.encode())


def unpack_traces(parts: Iterable[bytes], only: set[str] | None = None) -> Iterator[tuple[str, list[Observation]]]:
    """The whole traces of one shard, one at a time."""
    runs: dict[str, list[Raw]] = {}
    for trace_id, run in chain.from_iterable(map(_decode_runs, filter(None, parts))):
        if trace_id in runs:
            runs[trace_id].append(run)
        elif only is None or trace_id in only:
            runs[trace_id] = [run]
    for trace_id, packed in runs.items():
        if len(packed) == 1:
            yield trace_id, _decode_observations(packed[0])
        else:
            yield trace_id, list(chain.from_iterable(map(_decode_observations, packed)))


def unpack_calls(parts: Iterable[bytes]) -> list[Call]:
    return list(chain.from_iterable(map(_decode_calls, filter(None, parts))))


def pack_ids(ids: set[str]) -> Shards:
    parts: list[list[str]] = [[] for _ in range(_ID_SHARDS)]
    for each in ids:
        parts[trace_key(each) % _ID_SHARDS].append(each)
    return list(map(_encoder.encode, parts))


def count_distinct(packed: list[Shards]) -> int:
    """How many different ids there are, with only one shard of them unpacked at a time."""
    return sum(len(set().union(*map(msgspec.msgpack.decode, shard))) for shard in zip(*packed, strict=True))
