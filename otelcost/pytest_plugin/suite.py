"""The run of the whole suite. Under xdist the controller has it, and the workers spend from there."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from otelcost.core.errors import OtelcostError, Problem
from otelcost.instrumentation import processes
from otelcost.instrumentation.scope import CURRENT
from otelcost.pytest_plugin.each_test import TEST, EachTest, Pricing, as_usage_error
from otelcost.reports import outline, terminal
from otelcost.reports.words import printable

_TICKET = "otelcost_ticket"
_DEAREST = 10


def meter_the_suite(config: pytest.Config) -> None:
    pricing, before = Pricing.of(config), CURRENT.of_the_process
    config.add_cleanup(lambda: setattr(CURRENT, "of_the_process", before))
    if ticket := getattr(config, "workerinput", {}).get(_TICKET):
        if not processes.join(ticket):
            raise pytest.UsageError("otelcost: this worker cannot reach the suite's run: use workers on one machine")
        config.pluginmanager.register(_Worker(), "otelcost-worker")
    else:
        with as_usage_error():
            config.pluginmanager.register(_Suite(config, pricing), "otelcost-suite")
    config.pluginmanager.register(EachTest(pricing, CURRENT.of_the_process), "otelcost-tests")


class _Worker:
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        processes.leave()


class _Suite:
    def __init__(self, config: pytest.Config, pricing: Pricing) -> None:
        option = config.option
        self._file = Path(option.otelcost_report).absolute() if option.otelcost_report else None
        if self._file:  # now, before any money is spent, and so that an old report cannot pass for this one
            self._write("")
        self._run = pricing.run(option.otelcost_budget_usd, trace_file=option.otelcost_trace_file, by=TEST).start()
        self._failures: list[str] = []
        CURRENT.of_the_process = self._run.scope
        config.add_cleanup(self._run.close)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_TICKET] = processes.ticket_as_text()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        if error:
            self._run.lose(Problem("pytest-xdist", "a worker crashed, so some of its calls may be missing"))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.config.option.collectonly:
            return
        CURRENT.of_the_process = None
        self._run.wait()
        self._run.finish(KeyboardInterrupt() if session.exitstatus == pytest.ExitCode.INTERRUPTED else None)
        report = self._run.report
        if report.budget and report.budget.reason:
            self._failures.append(f"gate failed: {report.budget.reason}")
        try:
            self._write(report.to_json())
        except OtelcostError as error:
            self._failures.append(f"error: {error}")
        if self._failures and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._run.event:
            terminalreporter.section("otelcost")
            width, colour = max(shutil.get_terminal_size().columns, 80), terminalreporter.hasmarkup
            terminalreporter.write(terminal.to_text(self._blocks(width), width, colour))
            for failure in self._failures:
                terminalreporter.write_line(printable(failure), red=True, bold=True)

    def _blocks(self, width: int) -> Iterator[Any]:
        by = ["role"] if any(group.key["role"] for group in self._run.report_by("role").groups) else []
        yield from terminal.blocks(report := self._run.report_by(*by), None, width)
        yield from (terminal.text(f"- {each.where}: {each.message}") for each in report.problems)
        for grid in outline.group_grids(self._run.report_by(TEST, *by), _DEAREST):
            yield from ("", terminal.table(grid, width))

    def _write(self, text: str) -> None:
        try:
            if self._file:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._file.write_text(text, "utf-8")
        except OSError as error:
            raise OtelcostError(f"cannot write {self._file}: {error.strerror}") from None
