"""The end of a run, told to listeners, to OpenTelemetry and to the webhook."""

import asyncio
import inspect
import os
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from pydantic import Field

from otelcost.config.runs import Webhook
from otelcost.core.version import VERSION
from otelcost.dialects import names
from otelcost.instrumentation import providers
from otelcost.instrumentation.faults import contained
from otelcost.reports.model import Budget, Cost, Group, Part

EVENT = "otelcost.run.costed"

Status = Literal["finished", "failed", "halted"]


class RunCosted(Part):
    version: Literal["otelcost.run.v1"] = Field(default="otelcost.run.v1", alias="schema")
    run_id: str
    dataset: str
    cost_center: str
    status: Status
    halted: bool
    error: str | None = None  # the type of the exception that ended a failed run
    rows: int
    executions: int
    cost: Cost
    roles: list[Group]
    budget: Budget | None = None


_listeners: list[Callable[[RunCosted], Any]] = []


class _Listeners:
    def __call__[Listener: Callable[[RunCosted], Any]](self, listener: Listener) -> Listener:
        """Call `listener(event)` at the end of every run. Also a decorator."""
        if listener not in _listeners:
            _listeners.append(listener)
        return listener

    def remove(self, listener: Callable[[RunCosted], Any]) -> None:
        _listeners.remove(listener)


on_run_costed = _Listeners()


def publish(event: RunCosted, webhook: Webhook | None) -> None:
    for listener in list(_listeners):
        with contained(f"tell the listener {getattr(listener, '__qualname__', type(listener).__name__)}"):
            if inspect.iscoroutine(result := listener(event)):
                with ThreadPoolExecutor(1) as pool:  # this thread may already be running a loop
                    pool.submit(asyncio.run, result).result()
    providers.emit(EVENT, _attributes(event))
    if webhook:
        with contained("post to the webhook"):
            _post(webhook, event)


def _attributes(event: RunCosted) -> dict[str, Any]:
    cost, budget = event.cost, event.budget
    return {
        names.COST_CENTER: event.cost_center,
        "otelcost.run.id": event.run_id,
        "otelcost.run.dataset": event.dataset,
        "otelcost.run.status": event.status,
        "otelcost.run.halted": event.halted,
        "otelcost.run.rows": event.rows,
        "otelcost.run.executions": event.executions,
        "otelcost.cost.total_usd": float(cost.total_usd),
        "otelcost.cost.low_usd": float(cost.low_usd),
        "otelcost.cost.high_usd": None if cost.high_usd is None else float(cost.high_usd),
        "otelcost.cost.complete": cost.complete,
        "otelcost.cost.calls": cost.calls,
        "otelcost.cost.unpriced_calls": cost.unpriced_calls,
        "otelcost.budget.limit_usd": float(budget.limit_usd) if budget else None,
        "otelcost.budget.reason": budget.reason if budget else None,
        names.ERROR_TYPE: event.error,
    }


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the body, and take the token to an address that the user never named."""

    def redirect_request(self, *args: Any) -> None:
        return None


def _post(webhook: Webhook, event: RunCosted) -> None:
    headers = {"Content-Type": "application/json", "User-Agent": f"otelcost/{VERSION}"}
    if webhook.token_env:
        token = os.environ.get(webhook.token_env, "").strip()
        if not token or not token.isprintable():  # http.client would quote a bad one in its error
            raise ValueError(f"set {webhook.token_env} to the token")
        headers["Authorization"] = f"Bearer {token}"
    request = urllib.request.Request(webhook.url, event.to_json().encode(), headers)
    urllib.request.build_opener(_NoRedirects).open(request, timeout=webhook.timeout_seconds).close()
