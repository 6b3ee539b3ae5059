"""Answers that were saved earlier, for `--outputs`."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from otelcost.config.yaml_file import Section, validate
from otelcost.core.errors import OtelcostError
from otelcost.dialects.trajectory.model import Trajectory
from otelcost.evals.attempt import Attempt
from otelcost.evals.cases import Case
from otelcost.evals.errors import AttemptError
from otelcost.evals.fields import Name, as_text
from otelcost.evals.readings import from_text
from otelcost.evals.targets.base import Target
from otelcost.evals.text_files import json_lines


class _Line(Section):
    id: Name
    output: Any


class Saved(Target):
    outputs: dict[str, str] = Field(exclude=True)  # each is part of its own case's fingerprint
    needs: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def load(cls, path: Path, cases: list[Case]) -> Saved:
        ids = {case.id for case in cases}
        seen: dict[str, Any] = {}
        for number, given in json_lines(path):
            line = validate({key: given[key] for key in _Line.model_fields if key in given}, _Line, f"{path}:{number}")
            if line.id in seen or line.id not in ids:
                fault = "is given twice" if line.id in seen else "is not that of any case"
                raise OtelcostError(f"{path}:{number}: the id '{line.id}' {fault}")
            seen[line.id] = line.output
        return cls(type="saved", outputs={key: as_text(value) for key, value in seen.items() if value is not None})

    def source_of(self, case: Case) -> str | None:
        return self.outputs.get(case.id)

    def answer(self, attempt: Attempt) -> Trajectory:
        attempt.untraced = "saved"
        if attempt.case.id not in self.outputs:
            raise AttemptError("--outputs has no answer for this case")
        return from_text(self.outputs[attempt.case.id])
