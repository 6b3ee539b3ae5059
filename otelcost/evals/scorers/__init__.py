"""Ways to grade an answer, one to a file."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from otelcost.evals.fields import typed, types_of
from otelcost.evals.scorers.command import Command
from otelcost.evals.scorers.contains import Contains
from otelcost.evals.scorers.cost import CostLimit
from otelcost.evals.scorers.exact import Exact
from otelcost.evals.scorers.json_schema import JsonSchema
from otelcost.evals.scorers.judge import Judge
from otelcost.evals.scorers.regex import Regex
from otelcost.evals.scorers.similarity import Similarity
from otelcost.evals.scorers.trajectory import TrajectoryRules

_Scorers = TrajectoryRules | Contains | Exact | Regex | JsonSchema | Command | CostLimit | Judge | Similarity

AnyScorer = Annotated[_Scorers, Field(discriminator="type"), BeforeValidator(typed("scorer", types_of(_Scorers)))]
