"""The settings of `otelcost serve`. All of them take effect without a restart."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from otelcost.accounting.query import Query, conditions
from otelcost.config.rates import listed, plain_number
from otelcost.config.yaml_file import Section
from otelcost.core.errors import OtelcostError
from otelcost.dialects.names import DIMENSIONS

CHARGED_BY = ("team", "tenant.id", "customer.id", "project", "feature")
ALWAYS_KEPT = (
    *DIMENSIONS,
    "service.name",
    "service.version",
    "deployment.environment.name",
    "deployment.environment",
    "user.id",
    "session.id",
    *CHARGED_BY,
)

_CONTENT = re.compile(
    r"""gen_ai\.(?:(?:in|out)put\.messages|system_instructions|(?:prompt|completion)(?:\.\d.*)?|tool\.call\.(?:arguments|result))
      | (?:in|out)put\.value | llm\.(?:(?:in|out)put_messages|prompts).* | ai\.(?:prompt.*|response\.text)""",
    re.VERBOSE,
)
_DAYS_IN = {"day": 1, "month": 31}


def _not_content(key: str) -> str:
    if _CONTENT.fullmatch(key):
        raise ValueError(f"'{key}' holds prompts or replies, which the ledger never stores")
    return key


def _percent(level: Any) -> Decimal:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?%", str(level).strip())
    if not found or not 0 < Decimal(found[1]) < 100:
        raise ValueError(f"'{level}' is not a share of the limit below 100%: write it as 80%")
    return Decimal(found[1])


def web_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("a webhook's address must start with http:// or https:// and a host")
    return url


Key = Annotated[str, Field(min_length=1), AfterValidator(_not_content)]
Keys = Annotated[tuple[Key, ...], BeforeValidator(listed)]


class LedgerSettings(Section):
    keep: Keys = ()
    retention_days: Annotated[int, Field(ge=1, le=36500)] | None = None


class PeriodBudget(Section):
    name: Annotated[str, Field(min_length=1)]
    limit_usd: Annotated[Decimal, BeforeValidator(plain_number), Field(gt=0, lt=10**15)]
    period: Literal["day", "month"]
    by: Keys = ()  # each group has the whole limit to itself
    where: dict[Key, Annotated[tuple[str, ...], BeforeValidator(listed)]] = Field(default_factory=dict)
    warn_at: Annotated[tuple[Annotated[Decimal, BeforeValidator(_percent)], ...], BeforeValidator(listed)] = (
        Decimal(80),
    )

    @model_validator(mode="after")
    def _has_a_sound_filter(self) -> Self:
        try:
            self.query()
        except OtelcostError as error:
            raise ValueError(str(error)) from None
        return self

    def query(self) -> Query:
        return Query(self.by, conditions(self.where))


class AlertSettings(Section):
    webhook: Annotated[str, AfterValidator(web_address)] | None = None
    webhook_env: str | None = None  # names a variable, since a webhook's address is often its secret

    @model_validator(mode="after")
    def _one_webhook(self) -> Self:
        if self.webhook and self.webhook_env:
            raise ValueError("give webhook or webhook_env, not both")
        return self


def _distinct_names(budgets: tuple[PeriodBudget, ...]) -> tuple[PeriodBudget, ...]:
    names = [budget.name for budget in budgets]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two budgets are named '{twice}': rename one")
    return budgets


class ServeSettings(Section):
    ledger: LedgerSettings = Field(default_factory=LedgerSettings)
    budgets: Annotated[
        tuple[PeriodBudget, ...],
        BeforeValidator(lambda given: () if given is None else listed(given)),
        AfterValidator(_distinct_names),
    ] = ()
    alerts: AlertSettings = Field(default_factory=AlertSettings)

    @model_validator(mode="after")
    def _budgets_fit_in_the_ledger(self) -> Self:
        for budget in self.budgets:
            days = _DAYS_IN[budget.period]
            if self.ledger.retention_days and self.ledger.retention_days < days:
                raise ValueError(
                    f"ledger.retention_days would drop calls that the budget '{budget.name}' counts: "
                    f"make it at least {days}"
                )
        return self

    def kept_labels(self) -> tuple[str, ...]:
        """What the ledger stores to group by."""
        wanted = Query(self.ledger.keep).labels + tuple(key for each in self.budgets for key in each.query().labels)
        return tuple(sorted({*ALWAYS_KEPT, *wanted}))
