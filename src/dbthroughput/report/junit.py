"""JUnit XML: a suite for each document, and a test for each thing that can fail."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from dbthroughput.analysis.comparison import Comparison
from dbthroughput.analysis.explanation import Explanation
from dbthroughput.analysis.ranking import Sweep
from dbthroughput.analysis.watched import Watch
from dbthroughput.document import Document
from dbthroughput.masking import printable
from dbthroughput.measure.options import name_of
from dbthroughput.measure.result import Result
from dbthroughput.notices import warning_lines
from dbthroughput.report import text
from dbthroughput.report.facts import gate_outcome, rate_of
from dbthroughput.report.outlines.compare import headline

_COUNTERS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Test(NamedTuple):
    name: str
    outcome: str | None  # the element that says why it did not pass
    message: str
    seconds: float = 0
    document: Document | None = None


def render(documents: Sequence[Document]) -> str:
    root = Element("testsuites", name="dbthroughput")
    for document in documents:
        suite = SubElement(root, "testsuite", name=f"dbthroughput {document.kind}")
        suite.extend([_element(test, document.kind) for test in _tests(document)])
    for element in (root, *root):
        tests = list(element.iter("testcase"))
        element.set("tests", str(len(tests)))
        for counter, outcome in _COUNTERS.items():
            element.set(counter, str(len(list(element.iter(outcome)))))
        element.set("time", f"{sum(float(test.attrib['time']) for test in tests):.3f}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _tests(document: Document) -> Iterator[_Test]:
    match document:
        case Result():
            yield _run(name_of(document.workload), document)
        case Comparison():
            outcome = {
                "regression": "failure",
                "inconclusive": "failure"
                if document.strict or document.why_inconclusive
                else "skipped",
            }.get(document.verdict)
            sides = document.baseline, document.candidate
            yield _Test(
                " vs ".join(dict.fromkeys(name_of(side.workload) for side in sides)),
                outcome if document.complete else "error",
                headline(document) if document.complete else "the comparison was interrupted",
                sum(side.summary.seconds for side in sides),
                document,
            )
        case Explanation():
            yield _run(name_of(document.result.workload), document.result)._replace(
                document=document
            )
        case Watch():
            yield _watch(document)
        case Sweep():
            for case in document.cases:
                failed = _Test(case.name, "error", case.error or "")
                yield _run(case.name, case.result) if case.result else failed
            for skipped in document.skipped:
                yield _Test(skipped.name, "skipped", skipped.reason)


def _run(name: str, result: Result) -> _Test:
    outcome = "failure" if result.gate and not result.gate.passed else None
    message = f"{gate_outcome(result)}, at {rate_of(result)}"
    if result.why_inconclusive:
        outcome, message = "failure", f"inconclusive: {result.why_inconclusive}"
    if not result.complete:
        outcome, message = "error", "the run was interrupted"
    return _Test(name, outcome, message, result.summary.seconds, result)


def _watch(watch: Watch) -> _Test:
    outcome, message = None, ""
    if watch.exit_status:
        outcome, message = "error", f"the job ended with status {watch.exit_status}"
    elif watch.gate and watch.gate.verdict != "pass":
        outcome, message = "failure", watch.gate.reason
    elif watch.why_unknown or not watch.complete:
        outcome, message = "skipped", watch.why_unknown or "the job was not seen to its end"
    return _Test(watch.job, outcome, message, watch.summary.seconds or 0, watch)


def _element(test: _Test, kind: str) -> Element:
    element = Element("testcase", classname=f"dbthroughput.{kind}", name=printable(test.name))
    element.set("time", f"{test.seconds:.3f}")
    if test.outcome:
        message = printable(test.message)
        SubElement(element, test.outcome, message=message).text = message
    if document := test.document:
        output = text.render([document]) + warning_lines(document.warnings)
        SubElement(element, "system-out").text = f"{output}\n{printable(document.command)}\n"
    return element
