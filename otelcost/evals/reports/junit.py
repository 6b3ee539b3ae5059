"""The eval report as JUnit XML: a test suite for each target, and one more for what failed the run itself."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from otelcost.evals.reports import wording
from otelcost.evals.reports.model import EvalReport, Spend
from otelcost.reports.words import printable

_NOT_XML = re.compile("[\ufffe\uffff]")
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error"}


def render(report: EvalReport) -> str:
    root = Element("testsuites", name=_text(report.suite))
    for target in report.targets:
        suite = SubElement(root, "testsuite", name=_text(target.name))
        _properties(suite, target)
        for case in (case for case in report.cases if case.target == target.name):
            test = SubElement(suite, "testcase", name=_text(case.id), classname=_text(target.name))
            _properties(test, case)
            if case.status != "passed":
                _fail(test, case.status, case.reasons)
    if report.failures:
        suite = SubElement(root, "testsuite", name="run")
        for failure in report.failures:
            _fail(SubElement(suite, "testcase", name=_text(failure), classname="run"), "gate", [failure])
    said = [wording.last_line(report), *wording.spend_lines(report), *wording.held(report)]
    said += [*(f"{gap.message} {gap.fix}" for gap in report.gaps), *report.notes]
    SubElement(root[0], "system-out").text = "\n".join(map(_text, said))
    for element in (*root, root):
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTED.items()}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _fail(test: Element, kind: str, reasons: list[str]) -> None:
    lines = list(map(_text, reasons))
    SubElement(test, "failure", type=kind, message="; ".join(lines)).text = "\n".join(lines)


def _properties(element: Element, spend: Spend) -> None:
    properties = SubElement(element, "properties")
    for prefix, row in (("", spend), ("pipeline_", spend.pipeline), ("judge_", spend.judge)):
        if row.calls or not row.complete or not prefix:
            usd = {name: getattr(row, name) for name in ("cost_usd", "low_usd", "high_usd")}
            written = {name: "unknown" if each is None else f"{each:f}" for name, each in usd.items()}
            for name, value in (written | {"tokens": row.total_tokens, "complete": row.complete}).items():
                SubElement(properties, "property", name=prefix + name, value=str(value).lower())


def _text(words: str) -> str:
    return _NOT_XML.sub("\ufffd", printable(words))
