"""The spans and calls of a run, kept by trace so that any trace can be opened afterwards."""

from collections.abc import Collection, Iterator
from itertools import chain

from otelcost.core.observations import Call, Observation, Traces
from otelcost.engine.shard_store import ShardStore
from otelcost.engine.shards import CallPacker, Shards, count_distinct, trace_key, unpack_calls, unpack_traces

CALL_SHARDS = 61


def pack_by_trace(calls: list[Call]) -> Shards:
    packer = CallPacker(CALL_SHARDS)
    packer.add_by_trace(calls)
    return packer.shards()


class KeptSpans:
    def __init__(self, traces: ShardStore, calls: ShardStore) -> None:
        self._traces, self._calls = traces, calls

    def count_traces(self, packed_ids: list[Shards]) -> int:
        return count_distinct(packed_ids)

    def traces(self, trace_ids: Collection[str]) -> Traces:
        wanted = set(trace_ids)
        found: Traces = {}
        for shard in {trace_key(trace_id) % len(self._traces) for trace_id in wanted}:
            found.update(unpack_traces(self._traces[shard], wanted))
        return found

    def calls(self, traces: Traces) -> dict[str, list[Call]]:
        found: dict[str, list[Call]] = {trace_id: [] for trace_id in traces}
        for shard in {trace_key(trace_id) % CALL_SHARDS for trace_id in traces}:
            for call in unpack_calls(self._calls[shard]):
                for trace_id in found.keys() & call.trace_ids():
                    if trace_key(trace_id) % CALL_SHARDS == shard:
                        found[trace_id].append(call)
        return found

    def every_trace(self) -> Iterator[tuple[str, list[Observation]]]:
        return chain.from_iterable(map(unpack_traces, self._traces))
