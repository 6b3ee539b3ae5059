"""Rules about which tools ran, with what, how often, and in which order."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from otelcost.config.yaml_file import Section
from otelcost.dialects.trajectory.model import Step, Trajectory
from otelcost.evals.attempt import Attempt, Score
from otelcost.evals.fields import Described, Json, Name, Text, none_as_empty, quoted, spellings
from otelcost.evals.scorers.base import Scorer
from otelcost.reports.words import count, listed

_MOST_NAMED = 5


class Fault(NamedTuple):
    reason: str
    steps: Sequence[int] = ()  # the positions of those that show it


class Matcher(Section):
    contains: Text | None = None
    equals: Json = None

    def matches(self, value: Any) -> bool:
        if self.contains is not None and not any(self.contains in text for text in spellings(value)):
            return False
        return "equals" not in self.model_fields_set or _same(value, self.equals)


class MustCall(Described):
    must_call: Name
    arguments: Annotated[dict[Name, Matcher], BeforeValidator(none_as_empty)] = Field(
        default_factory=dict, validation_alias="with"
    )
    after: Name | None = None
    times: int | None = Field(None, ge=0)
    at_least: int | None = Field(None, ge=0)
    at_most: int | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _can_hold_and_can_fail(self) -> Self:
        if self.times is not None and (self.at_least, self.at_most) != (None, None):
            raise ValueError("give `times`, or `at_least` and `at_most`, not both")
        least, most = self._range()
        if most is not None and least > most:
            raise ValueError(f"at_least ({least}) is over at_most ({most}): lower it, or use must_not_call")
        if not least and most is None:
            raise ValueError("at_least: 0 always holds: add at_most")
        return self

    @field_validator("times", "at_least", "at_most", mode="before")
    @classmethod
    def _is_a_count(cls, value: object) -> object:
        if value is None or isinstance(value, bool):
            raise ValueError("give a whole number, or leave the key out")
        return value

    def _range(self) -> tuple[int, int | None]:
        if self.times is not None:
            return self.times, self.times
        return 1 if self.at_least is None else self.at_least, self.at_most

    def fault(self, steps: list[Step], how_to_record: str) -> Fault | None:
        rule = f"must_call {self.must_call}" + (f" after {self.after}" if self.after else "")
        least, most = self._range()
        start = _first(steps, self.after) + 1 if self.after else 0
        if start > len(steps) and least:
            return Fault(f"{rule}: {self.after} was never called")
        every = [at for at, step in enumerate(steps) if step.tool == self.must_call]
        calls = [at for at in every if at >= start]
        if not calls and least:
            if self.after:
                return Fault(f"{rule}: not called after it", every[:_MOST_NAMED])
            return Fault(f"{rule}: never called ({listed(step.tool for step in steps) or 'no tool'} ran)")
        matching = [at for at in calls if self._matches(steps[at])]
        # A call whose arguments were not recorded may match, or may not.
        possible = len(matching) + sum(steps[at].input is None for at in calls if self.arguments)
        called = f"called {count(len(matching), 'time')}" + (" with these arguments" if self.arguments else "")
        if most is not None and len(matching) > most:
            return Fault(f"{rule}: {called}, and the most allowed is {most}", matching[most:][:_MOST_NAMED])
        if len(matching) >= least and (most is None or possible <= most):
            return None
        if possible >= least:
            return Fault(f"{rule}: cannot be checked: the trace does not record its arguments; {how_to_record}")
        others = sorted({*calls} - {*matching})[:_MOST_NAMED]
        if least == 1:
            return Fault(f"{rule}: no call matches `with`; the first had {quoted(steps[calls[0]].input)}", others)
        return Fault(f"{rule}: {called}, and the least allowed is {least}", others)

    def _matches(self, step: Step) -> bool:
        given = step.input if isinstance(step.input, dict) else {}
        return all(name in given and matcher.matches(given[name]) for name, matcher in self.arguments.items())


class MustNotCall(Described):
    must_not_call: Name
    before: Name | None = None

    def fault(self, steps: list[Step], how_to_record: str) -> Fault | None:
        at = _first(steps, self.must_not_call)
        if at >= (_first(steps, self.before) if self.before else len(steps)):
            return None
        before = f" before {self.before}" if self.before else ""
        return Fault(f"must_not_call {self.must_not_call}{before}: called at step {at + 1}", [at])


class MaxSteps(Described):
    max_steps: int = Field(ge=0)

    def fault(self, steps: list[Step], how_to_record: str) -> Fault | None:
        if len(steps) <= self.max_steps:
            return None
        return Fault(f"max_steps {self.max_steps}: there were {count(len(steps), 'step')}", [self.max_steps])


def _kind(rule: Any) -> str | None:
    keys = rule if isinstance(rule, dict) else getattr(rule, "model_fields_set", ())
    return next((key for key in ("must_call", "must_not_call", "max_steps") if key in keys), "") + " rule"


Rule = Annotated[
    Annotated[MustCall, Tag("must_call rule")]
    | Annotated[MustNotCall, Tag("must_not_call rule")]
    | Annotated[MaxSteps, Tag("max_steps rule")],
    Discriminator(
        _kind, custom_error_type="rule", custom_error_message="a rule needs must_call, must_not_call or max_steps"
    ),
]


class TrajectoryRules(Scorer):
    type: Literal["trajectory"]
    rules: list[Rule] = Field(min_length=1)

    def score(self, answer: Trajectory, attempt: Attempt) -> Score:
        if answer.steps is None:
            return self.verdict(f"cannot be checked: the tool calls were not recorded; {answer.how_to_record}")
        faults = [fault for rule in self.rules if (fault := rule.fault(answer.steps, answer.how_to_record))]
        numbers = tuple(sorted({at + 1 for fault in faults for at in fault.steps}))
        return self.verdict("; ".join(fault.reason for fault in faults)).model_copy(update={"steps_at_fault": numbers})


def _first(steps: list[Step], tool: str) -> int:
    """The position of a tool's first call, or the end when it never ran."""
    return next((at for at, step in enumerate(steps) if step.tool == tool), len(steps))


def _same(one: Any, other: Any) -> bool:
    """JSON equality. In Python, true equals 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and one == other
