"""Whether a file that was not read as a trace may hold spend all the same."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from otelcost.formats.limits import NotATraceError

_SPANS = re.compile(rb"(?i)(?:trace|span)[_. ]?id\W|gen_ai\.usage|token_count|(?:input|prompt)[_ ]?tokens")
_OUR_OWN = re.compile(rb'"schema":\s*"otelcost\.')
_NEVER_TRACES = frozenset(
    """md rst adoc html htm pdf ipynb py pyc js mjs ts sh sql go rs java yaml yml toml
    png jpg jpeg gif webp svg ico mp3 wav mp4 mov webm ttf woff2 docx xlsx pptx whl jar""".split()  # noqa: SIM905
)
_CALL_COLUMNS = ("trace_id", "span_id", "response_id", "start")
_CALL_COSTS = frozenset(("cost_usd", "low_usd", "high_usd"))


class ExportedCallsError(NotATraceError):
    """What `otelcost export` wrote. It has the words of spans, and no spend that its traces do not have."""

    def __str__(self) -> str:
        return "this is a table of calls that `otelcost export` wrote, and no trace: name the traces that it came from"


def are_exported_calls(columns: Sequence[str]) -> bool:
    return tuple(columns[: len(_CALL_COLUMNS)]) == _CALL_COLUMNS and _CALL_COSTS.issubset(columns)


def is_csv_of_calls(head: bytes) -> bool:
    """A spreadsheet may have saved it again, with quotes or another separator."""
    header = head.partition(b"\n")[0].decode(errors="replace")
    return header.lstrip('"').startswith(_CALL_COLUMNS[0]) and are_exported_calls(re.findall(r'[^",;\s]+', header))


def shows_spans(text: bytes) -> bool:
    """For sound data of some other kind: whether it has the words of spans, as another tool's export does."""
    return _SPANS.search(text) is not None and _OUR_OWN.search(text) is None


def is_beyond_suspicion(name: str) -> bool:
    """Whether the name is that of a document, a program or a picture, which may well talk about spans."""
    path = PurePath(name.lower())
    return path.suffix[1:] in _NEVER_TRACES or path.name.startswith(("readme", "thumbs.db", "desktop.ini"))
