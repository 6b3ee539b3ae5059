"""Whether a file that was not read as a trace may hold spend all the same."""

import re
from pathlib import PurePath

_SPANS = re.compile(rb"(?i)(?:trace|span)[_. ]?id\W|gen_ai\.usage|token_count|(?:input|prompt)[_ ]?tokens")
_OUR_OWN = re.compile(rb'"schema":\s*"otelcost\.')
_NEVER_TRACES = frozenset(
    """md rst adoc html htm pdf ipynb py pyc js mjs ts sh sql go rs java yaml yml toml
    png jpg jpeg gif webp svg ico mp3 wav mp4 mov webm ttf woff2 docx xlsx pptx whl jar""".split()  # noqa: SIM905
)


def shows_spans(text: bytes) -> bool:
    """For sound data of some other kind: whether it has the words of spans, as another tool's export does."""
    return _SPANS.search(text) is not None and _OUR_OWN.search(text) is None


def is_beyond_suspicion(name: str) -> bool:
    """Whether the name is that of a document, a program or a picture, which may well talk about spans."""
    path = PurePath(name.lower())
    return path.suffix[1:] in _NEVER_TRACES or path.name.startswith(("readme", "thumbs.db", "desktop.ini"))
