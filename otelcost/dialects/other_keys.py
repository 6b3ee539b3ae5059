"""The names of short attributes that nothing reads, and that somebody may want to group by."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

MOST_KEYS = 512
_LONGEST = 64
_OF_NO_USE = re.compile(r"\.\d+(?:\.|$)|^(?:gen_ai|llm|ai|input|output|telemetry|otelcost)\.|token|^$")


def may_be_of_use(key: str) -> bool:
    return len(key) <= _LONGEST and not _OF_NO_USE.search(key)


def note_short(found: set[str], attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        is_short = type(value) in (int, float) or (type(value) is str and len(value) <= _LONGEST)
        if is_short and len(found) < MOST_KEYS and may_be_of_use(key):
            found.add(key)


def did_you_mean(key: str, known: Collection[str]) -> str:
    """A sentence with the names that have every word of this one, as tenant.id has, or else with a near miss."""
    others = sorted({*known, "span.name"} - {key}, key=lambda each: (len(each), each))
    meant = [each for each in others if _words(key) <= _words(each)][:3] or get_close_matches(key, others, 1, 0.8)
    return f" Did you mean {' or '.join(meant)}?" if meant else ""


def _words(key: str) -> set[str]:
    return set(re.split(r"[._-]", key.lower()))
