"""One trace whose spans are still arriving. Only the spans that an arrival affects are judged again."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from otelcost.accounting.siblings import Siblings
from otelcost.accounting.traces import (
    IN_START_ORDER,
    MOST_ADOPTERS,
    START,
    TraceCalls,
    adopter,
    as_call,
    calls_in_trace,
    in_parts,
    is_agent,
    is_orphan,
)
from otelcost.accounting.tree import Tree, fuller, model_passed_on
from otelcost.accounting.wrappers import Child, Judgement, judge
from otelcost.core.observations import Call, Labels, Observation

Revision = tuple[list[TraceCalls], list[TraceCalls]]  # what some part of the trace gave before, and gives now

SMALL_TRACE = 32  # spans: it is quicker to judge so few afresh than to keep their structure

_NOTHING = TraceCalls([])


class GrowingTrace:
    __slots__ = ("_id", "_is_tangled", "_long", "_whole", "observations")

    def __init__(self, trace_id: str) -> None:
        self._id = trace_id
        self.observations: list[Observation] = []
        self._whole = _NOTHING
        self._long: _LongTrace | None = None
        self._is_tangled = False  # by a cycle, or a span with two parents

    def add(self, observations: list[Observation]) -> Revision:
        self.observations += observations
        before = [self._whole]
        if len(self.observations) > SMALL_TRACE and not self._is_tangled:
            if self._long is None or self._long.siblings.learn(observations):  # as happens a few times at most
                before += self._long.given.values() if self._long else ()
                self._long, observations = _LongTrace(self._id), self.observations
                self._long.siblings.learn(observations)
            if self._long.link(observations):
                self._whole = _NOTHING
                withdrawn, added = self._long.judge_again()
                return before + withdrawn, added
            before += self._long.given.values()
            self._long, self._is_tangled = None, True
        self._whole = calls_in_trace(self._id, self.observations)
        return before, [self._whole]


class _Place(NamedTuple):
    """What a span takes from those above it."""

    owner: str = ""  # the nearest span that has a claim
    is_behind_tool: bool = False
    labels: Labels | None = None
    model: str = ""


_TOP = _Place()


class _LongTrace:
    def __init__(self, trace_id: str) -> None:
        self.given: dict[str, TraceCalls] = {}  # the calls that became final at each span
        self._id = trace_id
        self.siblings = Siblings()
        self._delivered: Tree = {}
        self._tree: Tree = {}  # as the siblings amend it
        self._nameless = 0
        self._children: dict[str, list[str]] = {}  # by parent id, whether or not the parent has come
        self._tops: dict[str, str] = {}  # some ancestor of each span, to find cycles
        self._arrived: list[Observation] = []
        self._passed_on: dict[str, _Place] = {}  # the place of each span's children
        # The rest is about spans with a claim.
        self._places: dict[str, _Place] = {}
        self._owners: dict[str, str] = {}  # as in `_places`, but with orphans adopted
        self._owned: dict[str, set[str]] = {}
        self._agents: list[Observation] = []  # the roots among them, in start order
        self._agent_by_id: dict[str, Observation] = {}
        self._orphans: list[Observation] = []  # in start order; some may have ceased to be
        self._judgements: dict[str, Judgement] = {}
        self._stale: set[str] = set()

    def link(self, observations: list[Observation]) -> bool:
        """False if the spans are no longer a forest."""
        for seen in observations:
            if not seen.span_id:
                self._nameless += 1
                seen = replace(seen, span_id=f"#{self._nameless}")
            if (known := self._delivered.get(seen.span_id)) is None:
                if seen.parent_id:
                    if (top := self._top(seen.parent_id)) == seen.span_id:
                        return False
                    self._tops[seen.span_id] = top
                    self._children.setdefault(seen.parent_id, []).append(seen.span_id)
            elif known == seen or fuller(known, seen) is known:
                continue
            elif known.parent_id != seen.parent_id or (
                self._tree[seen.span_id].claim and not self.siblings.amended(seen).claim
            ):
                return False
            self._delivered[seen.span_id] = seen
            self._tree[seen.span_id] = seen = self.siblings.amended(seen)
            self._arrived.append(seen)
        return True

    def judge_again(self) -> Revision:
        moved = self._place(self._arrived)
        self._arrived = []
        self._attach(moved)
        withdrawn, added = [], []
        stale, self._stale = self._stale, set()
        for span_id in self._leaves_first(stale):
            if span_id not in stale:
                continue
            before = self._judgements.get(span_id)
            withdrawn.append(self.given.get(span_id, _NOTHING))
            added.append(self._judge(span_id))
            after = self._judgements.get(span_id)
            if not (before and after and (before.call, before.settled) == (after.call, after.settled)):
                stale.add(self._owners[span_id])
        return withdrawn, added

    def _top(self, span_id: str) -> str:
        tops = self._tops
        while (above := tops.get(span_id)) is not None:
            tops[span_id] = further = tops.get(above, above)
            span_id = further
        return span_id

    def _place(self, arrived: list[Observation]) -> dict[str, Observation]:
        """Pass each new span's place down as far as it changes anything. Gives the spans with a claim on the way."""
        moved = {}
        waiting = {seen.span_id for seen in arrived}
        for first in arrived:
            path = []
            while first.span_id in waiting:  # a parent is placed before its child, so that no path is walked twice
                waiting.remove(first.span_id)
                path.append(first.span_id)
                first = self._tree.get(first.parent_id, first)
            while path:
                seen = self._tree[path.pop()]
                owner, is_behind_tool, labels, model = self._passed_on.get(seen.parent_id, _TOP)
                if seen.labels:
                    labels = labels | seen.labels if labels else seen.labels
                is_behind_tool = is_behind_tool or seen.is_tool
                if seen.claim:
                    moved[seen.span_id], self._places[seen.span_id] = seen, _Place(owner, is_behind_tool, labels, model)
                    owner, is_behind_tool = seen.span_id, False
                place = _Place(owner, is_behind_tool, labels, model_passed_on(seen, model))
                if self._passed_on.get(seen.span_id) != place:
                    self._passed_on[seen.span_id] = place
                    path += [child for child in self._children.get(seen.span_id, ()) if child in self._passed_on]
        return moved

    def _attach(self, moved: dict[str, Observation]) -> None:
        """Put these spans below their owners, with the orphans that a change among the agents may affect."""
        changed = sorted(self._agents_among(moved))
        for span_id, seen in moved.items():
            if is_orphan(seen, self._tree):
                insort(self._orphans, seen, key=START)
            self._attach_one(span_id)
            self._stale |= {span_id, self._owners[span_id]}
        reached = 0
        for start in changed:
            last = bisect_left(self._agents, start + 1, key=START) + MOST_ADOPTERS
            end = (
                bisect_left(self._orphans, self._agents[last].start + 1, key=START)
                if last < len(self._agents)
                else None
            )
            reached = max(reached, bisect_left(self._orphans, start, key=START))
            self._orphans[reached:end] = kept = [seen for seen in self._orphans[reached:end] if self._is_orphan(seen)]
            reached += len(kept)
            for seen in kept:
                self._attach_one(seen.span_id)

    def _agents_among(self, moved: dict[str, Observation]) -> Iterator[int]:
        """Bring the list of agents up to date. Gives the start of each one that entered or left it."""
        for span_id, seen in moved.items():
            known = self._agent_by_id.pop(span_id, None)
            agent = seen if is_agent(seen) and not self._places[span_id].owner else None
            if known and known is not agent:
                del self._agents[bisect_left(self._agents, IN_START_ORDER(known), key=IN_START_ORDER)]
                yield known.start
            if agent:
                self._agent_by_id[span_id] = agent
                if agent is not known:
                    insort(self._agents, agent, key=IN_START_ORDER)
                    yield agent.start

    def _is_orphan(self, seen: Observation) -> bool:
        return self._tree[seen.span_id] is seen and is_orphan(seen, self._tree)

    def _attach_one(self, span_id: str) -> None:
        seen, owner = self._tree[span_id], self._places[span_id].owner
        if self._agents and is_orphan(seen, self._tree) and (agent := adopter(seen, self._agents)):
            owner = agent.span_id
        if (before := self._owners.get(span_id, "")) != owner:
            self._owned.get(before, set()).discard(span_id)
            self._stale |= {span_id, before, owner}
            if owner:
                self._owned.setdefault(owner, set()).add(span_id)
        self._owners[span_id] = owner

    def _leaves_first(self, stale: Iterable[str]) -> Iterator[str]:
        """These spans and all that own them, each after those that it owns."""
        below: dict[str, int] = {"": 1}  # how many of them each one owns
        for span_id in stale:
            if span_id in below:
                continue
            below[span_id] = 0
            while (span_id := self._owners[span_id]) not in below:
                below[span_id] = 1
            below[span_id] += 1
        ready = [span_id for span_id, number in below.items() if not number]
        for span_id in ready:  # grows as it goes
            yield span_id
            below[owner := self._owners[span_id]] -= 1
            if not below[owner]:
                ready.append(owner)

    def _judge(self, span_id: str) -> TraceCalls:
        call: Call | None = self._call(span_id)
        given = TraceCalls([])
        self._judgements.pop(span_id, None)
        if call and (owned := self._owned.get(span_id)):
            children = sorted(map(self._tree.__getitem__, owned), key=IN_START_ORDER)
            self._judgements[span_id] = judgement = judge(call, map(self._child, children))
            call = judgement.call
            given = TraceCalls(judgement.final.copy(), [judgement.shortfall] if judgement.shortfall else ())
        if call and not self._owners[span_id]:
            given.calls.append(call)
        in_parts(given.calls)
        self.given[span_id] = given
        return given

    def _call(self, span_id: str) -> Call:
        place = self._places[span_id]
        return as_call(self._id, self._tree[span_id], place.labels, place.model)

    def _child(self, seen: Observation) -> Child:
        place, judgement = self._places[seen.span_id], self._judgements.get(seen.span_id)
        is_behind_tool = place.is_behind_tool and bool(place.owner)
        if judgement is None:
            return self._call(seen.span_id), is_behind_tool
        return replace(judgement, call=judgement.call and judgement.call.copy()), is_behind_tool
