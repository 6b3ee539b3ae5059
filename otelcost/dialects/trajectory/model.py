"""A trajectory, and the span tree that it is read from."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from otelcost.core.observations import Observation
from otelcost.core.spans import Attributes


class Step(Struct):
    tool: str
    input: Any = None  # None when the arguments were not recorded


class Trajectory(Struct):
    steps: list[Step] | None  # None when the spans cannot show whether a tool was called
    final_output: str | None = None
    how_to_record: str = ""  # what turns content on, for these emitters
    steps_json: str | None = None  # what text scorers grade in a native trajectory of steps alone


class Node(Struct, eq=False):
    seen: Observation
    attributes: Attributes
    scope: str
    is_tool: bool
    parent: Node | None = None

    def ancestors(self) -> Iterator[Node]:
        node = self.parent
        while node:
            yield node
            node = node.parent
