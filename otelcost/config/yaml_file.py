"""Read a YAML file into a pydantic model, with errors that name the line, the cause and the fix."""

import difflib
import re
import reprlib
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from otelcost.core.errors import OtelcostError

MAX_BYTES = 8 << 20
COMMA_FIX = "write 0.15 for 0,15, and 1000 for 1,000"
_MOST_ERRORS = 10
_HINTS = {
    "\\t": "indent with spaces, not tabs",
    "alias": 'put a name that starts with * in quotes, as in "*"',
    "'@'": "put a name that starts with @ in quotes",
    "'`'": "remove the ``` lines of the Markdown fence",
    "single document": "remove the second ---",
    "mapping values": "check the indentation, and that the line above has a colon",
    "block end": "check the indentation",
}


_HOLDS_A_SECRET = re.compile(r"_env\W+\w|\bsk-\w|(?=[\w-]*[A-Z])(?=[\w-]*\d)[\w-]{20}|[0-9a-f]{24}")


class Section(BaseModel):
    """A mapping in a user's file. An unknown key is an error that suggests the nearest one."""

    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @classmethod
    def spellings(cls) -> list[list[str]]:
        """The keys that it takes. Those in one list mean the same."""
        return [[str(field.validation_alias or name)] for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = cls.spellings()
        known = [key for spellings in fields for key in spellings]
        for key, value in given.items():
            if key not in known:
                raise PydanticCustomError("unknown_key", "{why}", {"why": _unknown(key, value, known), "key": key})
        for spellings in fields:
            if len(used := [key for key in spellings if key in given]) > 1:
                raise ValueError(f"{used[0]} and {used[1]} mean the same: keep one")
        return given


def _unknown(key: object, value: object, known: list[str]) -> str:
    if value is None and str(key).isdigit():  # YAML reads {rate: 0,15} as two entries
        return f"a comma splits the number before '{key}': {COMMA_FIX}"
    if _HOLDS_A_SECRET.search(str(key)):
        return "a key here looks like a secret, so it is not shown: write `api_key_env: NAME`, with a variable's name"
    if value is None and ":" in str(key):
        return f"'{key}' needs a space after the colon"
    if unseen := next((mark for mark in str(key) if not mark.isprintable()), None):
        return f"unknown key {key!r}: remove the invisible character U+{ord(unseen):04X}, or type a plain space"
    nearest = difflib.get_close_matches(str(key), known, n=1, cutoff=0.4)
    return f"unknown key '{key}': " + (f"did you mean '{nearest[0]}'?" if nearest else f"use {', '.join(known)}")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # YAML would silently keep the last of two entries, and with it the wrong price.
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    is_split = node.flow_style and key.value.isdigit()
                    problem = _unknown(key.value, None, []) if is_split else f"'{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> Decimal | str:
        try:
            return Decimal(node.value)
        except InvalidOperation:
            return str(node.value)

    def construct_whole_number(self, node: yaml.ScalarNode) -> int | str:
        # YAML 1.1 reads 010 as 8, and 1:30 as 90.
        return str(node.value) if re.search(r"^[-+]?0[\d_]|:", node.value) else self.construct_yaml_int(node)

    def construct_time(self, node: yaml.ScalarNode) -> object:
        try:
            return self.construct_yaml_timestamp(node)
        except ValueError:  # such as a 13th month, which the model can report with its line
            return str(node.value)


_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_whole_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_time)


class Parsed(NamedTuple):
    document: Any
    root: yaml.Node | None  # where each value is in the text
    text: str  # with its byte order mark and line endings, so that `encoding` gives the same bytes again
    encoding: str


def load[Model: BaseModel](path: Path, model: type[Model]) -> Model:
    """Numbers with a fraction reach the model as exact Decimals."""
    parsed = parse(read(path), str(path))
    return validate(parsed.document, model, str(path), parsed.root)


def read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise OtelcostError(f"{path}: {error.strerror}: check the path") from None
    if len(data) > MAX_BYTES:
        raise OtelcostError(f"{path}: the file is over the limit of {MAX_BYTES >> 20} MiB")
    return data


def parse(data: bytes, source: str) -> Parsed:
    try:
        loader = _Loader(data)
        root = loader.get_single_node()
        document = loader.construct_document(root) if root else None
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise OtelcostError(f"{source}{line}: not valid YAML: {error.problem}{_hint(error)}") from None
    except yaml.reader.ReaderError as error:
        raise OtelcostError(f"{source}: not text at byte {error.position}: save the file as UTF-8") from None
    except RecursionError:
        raise OtelcostError(f"{source}: not valid YAML: it is nested too deeply") from None
    except (ValueError, KeyError, AttributeError) as error:  # PyYAML's, for a value that does not fit its !!tag
        raise OtelcostError(f"{source}: not valid YAML: {error}") from None
    encoding = loader.encoding or "utf-8"
    return Parsed({} if document is None else document, root, data.decode(encoding), encoding)


def _hint(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    if mark and mark.buffer and "\u00a0" in "".join(mark.buffer[: mark.pointer].splitlines()[-2:]):
        return ": replace the no-break space (U+00A0) on this line or the one above with a plain space"
    said = f"{error.context} {error.problem}"
    return next((f": {fix}" for symptom, fix in _HINTS.items() if symptom in said), "")


def validate[Model: BaseModel](document: Any, model: type[Model], source: str, root: yaml.Node | None = None) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        messages = dict.fromkeys(_message(each, source, root) for each in error.errors()[:_MOST_ERRORS])
        raise OtelcostError("\n".join(messages)) from None


def _message(error: ErrorDetails, source: str, root: yaml.Node | None) -> str:
    steps: Sequence[object] = error["loc"]
    line, path = _locate(root, steps)
    if error["type"] == "unknown_key":
        line, _ = _locate(root, (*steps, error["ctx"]["key"]))
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        cause = f"'{steps[-1]}' is missing"
    elif error["type"] in ("model_type", "dict_type"):
        cause = f"expected keys with values, found {_shown(error['input'])}"
    elif error["type"] not in ("unknown_key", "value_error"):
        cause = f"{cause[0].lower()}{cause[1:]}, found {_shown(error['input'])}"
    return ": ".join(filter(None, (f"{source}:{line}" if line else source, path, cause)))


def _shown(value: object) -> str:
    if value is None:
        return "nothing"
    # Anchors can make a small file stand for a huge value, which reprlib never spells out.
    return (reprlib.repr(value) if isinstance(value, list | dict | str) else str(value))[:60]


def _locate(node: yaml.Node | None, steps: Sequence[object]) -> tuple[int, str]:
    """The line of a value, and the way to it, without the steps that pydantic adds of its own."""
    if node is None:
        return 0, ".".join(map(str, steps))
    line, path = node.start_mark.line, []
    for step in steps:
        if isinstance(node, yaml.MappingNode):
            if pair := next((pair for pair in node.value if pair[0].value == str(step)), None):
                line, node = pair[0].start_mark.line, pair[1]
                path.append(str(step))
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line = node.start_mark.line
            path.append(str(step))
    return line + 1, ".".join(path)
