"""The one renderer behind every page. Whatever a template prints is escaped, made printable and kept short."""

from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from otelcost.core.money import dollars
from otelcost.core.version import VERSION
from otelcost.reports import outline
from otelcost.reports.words import clipped, count, printable

# The page runs no script and loads nothing, and the browser is told to hold it to that.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; base-uri 'none'"

_HERE = Path(__file__).parent
_LONGEST_TEXT = 600
_LONGEST_NAME = 120


def render(template: str, **context: Any) -> str:
    """`template` is one of templates/, or a path from the top of the package, such as `evals/cases.html`."""
    return _environment().get_template(template).render(context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader([_HERE / "templates", _HERE.parent.parent]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals |= {"version": VERSION, "policy": Markup(POLICY), "outline": outline, "zip": zip}
    environment.filters |= {
        "dollars": dollars,
        "exactly": "${:,f}".format,
        "tokens": outline.tokens,
        "counted": count,
        "number": "{:,}".format,
        "percent": outline.percent,
        "length_of": _length,
        "name": lambda words: clipped(words, _LONGEST_NAME),
        "lines": _lines,
    }
    return environment


def _as_text(value: object) -> object:
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return printable(clipped(str(value), _LONGEST_TEXT)) if is_plain else value


def _lines(words: str, most: int = 4000) -> Markup:
    """Text that keeps its line breaks, for a <pre>."""
    return Markup("\n").join(map(printable, clipped(words, most).split("\n")))


def _length(part: float | Decimal, whole: float | Decimal = 1) -> str:
    """A share as a CSS length."""
    return f"{100 * float(part) / float(whole) if whole else 0:.2f}%"
