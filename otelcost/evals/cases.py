"""A case, and the keys that a line of a dataset may carry beside its own."""

import difflib
import re
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BeforeValidator

from otelcost.config.yaml_file import Section
from otelcost.evals.fields import Name

_NEAR = 0.85  # `tag` is this near to `tags`, and `score` is not to `scorers`


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


class Case(Section):
    id: Name
    input: str | None = None
    expected: Any = None
    context: Annotated[list[str] | None, BeforeValidator(_as_list)] = None
    trace: Name | None = None
    tags: Annotated[tuple[Name, ...], BeforeValidator(lambda it: () if it is None else _as_list(it))] = ()


def near_miss(key: str, known: Collection[str], given: Collection[str]) -> str | None:
    """The known key that this one was probably meant to be. Passing over it would weaken a check unseen."""
    plain = re.sub(r"[\W_]", "", key.casefold())
    if plain in known:
        return plain
    if plain.startswith("expected") and "expected" not in given:
        return "expected"
    # Too many words are one slip away from `id`.
    return next((name for name in known if name != "id" and _is_slip(plain, name)), None)


def _is_slip(typed: str, meant: str) -> bool:
    if len(typed) == len(meant) and (sorted(typed) == sorted(meant) or sum(map(str.__ne__, typed, meant)) == 1):
        return True
    return difflib.SequenceMatcher(None, typed, meant).ratio() >= _NEAR
