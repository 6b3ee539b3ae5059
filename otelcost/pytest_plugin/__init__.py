"""The pytest plugin. It is loaded with every pytest, so this file imports nothing more until it is asked to."""

import sys
from collections.abc import Generator
from typing import Any

import pytest

MARKER = "otelcost"

_ONE_OF_MANY = (
    "pytest-xdist gives each worker its own copy of this run, so none has the whole bill: "
    "use pytest --otelcost-budget-usd or --otelcost-trace-file in its place"
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("otelcost", "the cost of model calls").addoption
    add("--otelcost", action="store_true", help="Print the cost of the suite and of its dearest tests.")
    add("--otelcost-budget-usd", metavar="N", help="Skip the tests that need a model once N dollars are spent. Exit 1.")
    add("--otelcost-report", metavar="FILE", help="Write the JSON report, grouped by test.")
    add("--otelcost-trace-file", metavar="FILE", help="Write the suite's spans as OTLP JSON lines.")
    add("--otelcost-config", metavar="FILE", help="Rates. Default: $OTELCOST_CONFIG, else ./otelcost.yaml.")
    add("--otelcost-catalog", action="store_true", help="Use list prices for models with no declared rate.")
    add("--otelcost-allow-unpriced", action="store_true", help="Hold budgets against a total that is only a floor.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}(budget_usd, allow_unpriced=False): limit what this test may spend.")
    option = config.option
    asked = (option.otelcost_budget_usd, option.otelcost_report, option.otelcost_trace_file)
    if (option.otelcost or any(each is not None for each in asked)) and not option.help:
        from otelcost.pytest_plugin.suite import meter_the_suite

        meter_the_suite(config)


def pytest_collection_finish(session: pytest.Session) -> None:
    plugins = session.config.pluginmanager
    if not plugins.has_plugin("otelcost-tests") and any(item.get_closest_marker(MARKER) for item in session.items):
        from otelcost.pytest_plugin.each_test import EachTest, Pricing

        plugins.register(EachTest(Pricing.of(session.config), None), "otelcost-tests")


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, Any, Any]:
    """A run in a session's fixture looks like one wallet. Under xdist it must not pass for one."""
    if fixturedef.scope != "session" or getattr(request.config, "workerinput", {}).get("workercount", 1) == 1:
        return (yield)
    before = _open_runs()
    result = yield
    for run in _open_runs() - before:
        run.doubt_as_a_copy(_ONE_OF_MANY)
    return result


def _open_runs() -> set[Any]:
    return set(getattr(sys.modules.get("otelcost.instrumentation.forks"), "OPEN", ()))
