"""Kinds of value that several parts of a suite share."""

import difflib
from collections.abc import Callable, Collection
from datetime import date
from typing import Annotated, Any, get_args
from urllib.parse import urlsplit

import msgspec
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from otelcost.config.yaml_file import Section

_ENCODER = msgspec.json.Encoder(decimal_format="number")
_FOR_READERS = frozenset(("name", "description", "comment", "note", "notes", "metadata"))


class Described(Section):
    """A part of a suite, which may have keys that only describe it. Any other may be meant to change a verdict."""

    @model_validator(mode="before")
    @classmethod
    def _drop_descriptions(cls, given: Any) -> Any:
        return {key: given[key] for key in given if key not in _FOR_READERS} if isinstance(given, dict) else given


def as_text(value: Any) -> str:
    """Text as it is, and anything else as compact JSON."""
    return value if isinstance(value, str) else _ENCODER.encode(value).decode()


def in_key_order(value: Any) -> Any:
    return msgspec.to_builtins(value, order="sorted")


def spellings(value: Any) -> tuple[str, ...]:
    """As `as_text`, and with sorted keys as EvalCore writes them."""
    return (value,) if isinstance(value, str) else (as_text(value), as_text(in_key_order(value)))


def quoted(value: Any, most: int = 120) -> str:
    text = as_text(value)
    short = text if len(text) <= most else text[:most] + "..."
    return f'"{short}"' if isinstance(value, str) else short


def lacking(feature: str, instead: str) -> ValueError:
    return ValueError(f"{feature} is an EvalCore feature that otelcost lacks: {instead}")


def types_of(union: Any) -> list[str]:
    """The `type` of each section in a union of them."""
    return [get_args(each.model_fields["type"].annotation)[0] for each in get_args(union)]


def typed(noun: str, known: Collection[str]) -> Callable[[Any], Any]:
    """A check of a section's `type`, with a better message than pydantic's."""

    def check(given: Any) -> Any:
        kind = given.get("type") if isinstance(given, dict) else None
        if not isinstance(kind, str):
            raise ValueError(f"a {noun} needs a `type`: one of {', '.join(known)}")
        if kind not in known:
            nearest = difflib.get_close_matches(kind, known, n=1)
            fix = f"did you mean '{nearest[0]}'?" if nearest else f"use {', '.join(known)}"
            raise ValueError(f"unknown {noun} type '{kind}': {fix}")
        return given

    return check


def _json(value: Any) -> Any:
    """YAML gives Decimals and dates, where a request or a trace has floats and text."""
    try:
        return msgspec.json.decode(_ENCODER.encode(value))
    except (TypeError, RecursionError) as error:
        raise ValueError(f"this has no JSON form: {error}") from None


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("this is read as true or false: put it in quotes")
    return value.isoformat() if isinstance(value, date) else value


def none_as_empty(given: Any) -> Any:
    """YAML reads a key with nothing under it as null."""
    return {} if given is None else given


def _url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("the url must start with http:// or https:// and a host")
    return url


Json = Annotated[Any, BeforeValidator(_json)]
JsonObject = Annotated[dict[str, Json], BeforeValidator(none_as_empty)]
Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[Text, Field(min_length=1)]
Url = Annotated[str, AfterValidator(_url)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Retries = Annotated[int, Field(ge=0, le=20)]
