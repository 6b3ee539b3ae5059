"""Each test has a run of its own, within the suite's. It gives the test's cost, and holds its marker's limit."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Self

import pytest

from otelcost.config.settings import Config, load_config
from otelcost.core.errors import OtelcostError
from otelcost.core.money import to_usd
from otelcost.instrumentation.budget import BudgetExceeded
from otelcost.instrumentation.runs import Run
from otelcost.instrumentation.scope import CURRENT, HELD, Position, Scope
from otelcost.pricing.rates import RateTable
from otelcost.pytest_plugin import MARKER

DATASET, TEST = "pytest", "test"


class Pricing(NamedTuple):
    config: Config
    rates: RateTable
    allow_unpriced: bool

    @classmethod
    def of(cls, pytest_config: pytest.Config) -> Self:
        option = pytest_config.option
        with as_usage_error():
            config = load_config(option.otelcost_config)
            return cls(config, config.rates(option.otelcost_catalog), option.otelcost_allow_unpriced)

    def run(self, budget_usd: Any = None, allow_unpriced: bool = False, **more: Any) -> Run:
        allowed = allow_unpriced or self.allow_unpriced
        return Run(DATASET, budget_usd=budget_usd, allow_unpriced=allowed, config=self.config, rates=self.rates, **more)


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except OtelcostError as error:
        raise pytest.UsageError(f"otelcost: {error}") from None


@contextmanager
def _everywhere(scope: Scope | None) -> Iterator[None]:
    """One test runs at a time, so its scope is that of any thread or event loop, whenever that was started."""
    before, CURRENT.of_the_process = CURRENT.of_the_process, scope
    try:
        yield
    finally:
        CURRENT.of_the_process = before


def _within(outer: Scope | None, name: str, run: Run | None = None) -> Scope | None:
    if not outer:
        return Scope((run,), run.cost_center, "", {TEST: name}) if run else None
    return Scope((*outer.runs, run) if run else outer.runs, outer.cost_center, outer.role, outer.labels | {TEST: name})


class EachTest:
    """With no `suite`, only the tests that have the marker are metered."""

    def __init__(self, pricing: Pricing, suite: Scope | None) -> None:
        self._pricing, self._suite = pricing, suite
        self._outer = suite or CURRENT.of_the_process
        self._run: Run | None = None
        self._fault = ""  # of the test's marker
        self._refusals = 0  # the suite's, when the test began

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        marker, self._run, self._fault = item.get_closest_marker(MARKER), None, ""
        try:
            if marker:
                self._run = self._limited(*marker.args, **marker.kwargs).start()
            elif self._suite:
                self._run = self._pricing.run().start()
        except OtelcostError as error:
            self._fault = str(error)
        except TypeError:
            self._fault = f"write the marker as @pytest.mark.{MARKER}(budget_usd=0.05)"
        self._refusals = self._suite.runs[-1].refusals if self._suite else 0
        with _everywhere(_within(self._outer, item.nodeid, self._run)):
            try:
                return (yield)
            finally:
                if self._run:
                    self._run.close()

    def _limited(self, budget_usd: Any, allow_unpriced: bool = False) -> Run:
        return self._pricing.run(budget_usd, allow_unpriced)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if self._fault:
            pytest.fail(f"otelcost: {self._fault}", pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        """What a shared fixture spends is not the cost of whichever test happens to come first."""
        if fixturedef.scope == "function":
            return (yield)
        scope, teardown = _within(self._outer, f"fixture {fixturedef.argname}"), ExitStack()
        fixturedef.addfinalizer(teardown.close)  # finalizers run last first, so these two surround its own
        try:
            with _everywhere(scope):
                return (yield)
        finally:
            fixturedef.addfinalizer(lambda: teardown.enter_context(_everywhere(scope)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        own, run = CURRENT.own.get(), self._run
        if not own or not run or run in own.runs:
            return (yield)
        leave = Position(_within(own, item.nodeid, run), None, HELD.get()).enter()  # a shared fixture's run is open
        try:
            return (yield)
        finally:
            leave()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if (run := self._run) and call.when == "teardown":
            run.close()
            item.user_properties += _properties(run)
        report = yield
        if (report.failed or call.when == "call") and (reason := self._why_refused(call)):
            report.outcome = "skipped"
            report.longrepr = (str(item.path), (item.location[1] or 0) + 1, f"Skipped: otelcost: {reason}")
            vars(report).pop("wasxfail", None)
        elif run and run.has_budget and not report.failed and (call.when == "call" or report.skipped):
            run.wait()
            # A skip or an expected failure excuses only a test that made no call.
            if (budget := run.report.budget) and budget.reason and (report.passed or run.report.cost.calls):
                report.outcome, report.longrepr = "failed", f"otelcost: {budget.reason}"
                vars(report).pop("wasxfail", None)
        return report

    def _why_refused(self, call: pytest.CallInfo[None]) -> str:
        """The suite's budget may have stopped a test that caught the error, or that had it from a worker."""
        if self._suite:
            payer = self._suite.runs[-1]
            if payer.refusals > self._refusals or (call.excinfo and call.excinfo.errisinstance(BudgetExceeded)):
                try:
                    payer.check()
                except BudgetExceeded as refusal:
                    return refusal.reason
                finally:
                    self._refusals = payer.refusals
        return ""


def _properties(run: Run) -> list[tuple[str, object]]:
    total = run.meter.total()
    cost, bounds = total.amount, total.bounds
    return [
        ("otelcost.cost_usd", f"{to_usd(cost):f}"),
        ("otelcost.high_usd", "unknown" if bounds.high is None else f"{to_usd(int(bounds.high)):f}"),
        ("otelcost.calls", total.calls),
    ]
