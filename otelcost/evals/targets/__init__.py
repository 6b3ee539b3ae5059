"""Where answers come from, one kind to a file."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from otelcost.evals.fields import typed, types_of
from otelcost.evals.targets.chat import Anthropic, Gemini, OpenAICompatible
from otelcost.evals.targets.http import Http
from otelcost.evals.targets.shell import Shell
from otelcost.evals.targets.trace import Trace

_Targets = Trace | OpenAICompatible | Anthropic | Gemini | Shell | Http

AnyTarget = Annotated[_Targets, Field(discriminator="type"), BeforeValidator(typed("target", types_of(_Targets)))]
