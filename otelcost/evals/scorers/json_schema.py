"""The answer is JSON that fits a schema."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
from pydantic import Field, PrivateAttr

from otelcost.core.errors import OtelcostError
from otelcost.evals.attempt import Attempt, Score
from otelcost.evals.errors import AttemptError
from otelcost.evals.fields import Name, quoted
from otelcost.evals.scorers.base import TextScorer
from otelcost.evals.text_files import read_text


class JsonSchema(TextScorer):
    type: Literal["json-schema"]
    file: Name = Field(validation_alias="schema")
    _validator: Any = PrivateAttr(None)

    def named_in(self, folder: str) -> Self:
        return self.model_copy(update={"file": os.path.join(folder, self.file)})

    def files(self, folder: Path) -> list[Path]:
        return [folder / self.file]

    def check(self, folder: Path) -> None:
        from jsonschema import Draft202012Validator, SchemaError, validators  # slow to import
        from referencing import Registry

        path = folder / self.file
        try:
            schema: Any = msgspec.json.decode(read_text(path), type=dict[str, Any] | bool)
            dialect = validators.validator_for(schema, default=Draft202012Validator)
            dialect.check_schema(schema)
        except (ValueError, TypeError, RecursionError, SchemaError) as error:
            raise OtelcostError(f"{path}: not a JSON Schema: {getattr(error, 'message', error)}") from None
        own = set(_values(schema, "$id"))
        if outer := [ref for ref in _values(schema, "$ref") if ref.partition("#")[0] not in {"", *own}]:
            raise OtelcostError(f"{path}: the $ref to {outer[0]} is never fetched: copy that schema into $defs")
        self._validator = dialect(schema, registry=Registry())  # an empty registry fetches nothing

    def score_text(self, output: str, attempt: Attempt) -> Score:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        try:
            value = msgspec.json.decode(output)
        except ValueError, RecursionError:
            return self.verdict(f"the answer is not JSON: {quoted(output)}")
        try:
            fault = best_match(self._validator.iter_errors(value))
        except (Unresolvable, RecursionError) as error:
            raise AttemptError(f"{self.file} could not be applied: {error!s:.200}") from None
        return self.verdict(f"{fault.json_path}: {fault.message:.200}" if fault else None)


def _values(schema: Any, keyword: str) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(schema.get(keyword), str):
        yield schema[keyword]
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from _values(part, keyword)
