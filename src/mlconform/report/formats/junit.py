"""`junit.xml`: a suite per implementation and GPU, and a test per cell."""

from collections import Counter, defaultdict
from xml.etree.ElementTree import Element, SubElement, tostring

from mlconform.records import CellRecord, Check
from mlconform.report.identity import distinct_names
from mlconform.report.outcome import DISCLAIMER, seconds_of
from mlconform.report.text import one_line, parse_time, place
from mlconform.report.view import View

# CI servers count a skip as green, so a cell that should have run and did not is an error.
_ELEMENTS = {
    "fail": "failure",
    "error": "error",
    "absent": "error",
    "not-run": "error",
    "known-fail": "skipped",
    "unsupported": "skipped",
    "skipped": "skipped",
}


def render_junit(view: View) -> str:
    root = Element("testsuites", name="mlconform")
    groups: dict[tuple[str, str], list[tuple[CellRecord, str]]] = defaultdict(list)
    for cell, name in zip(view.report.cells, distinct_names(view.report.cells), strict=True):
        groups[cell.impl, place(cell)].append((cell, name))
    for (impl, where), cells in groups.items():
        suite = _suite(root, view, f"{impl} on {where}", cells[0][0])
        for cell, name in cells:
            _add_case(suite, view, cell, name)
    if view.report.run.checks:
        suite = _suite(root, view, "added tests", None)
        for check in view.report.run.checks:
            _add_check(suite, check)
    elif not groups:
        case = SubElement(
            _suite(root, view, "mlconform", None), "testcase", classname="mlconform", name="run"
        )
        SubElement(case, "error", message="The run has no cells.")
    for element in (*root, root):
        _count(element)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(root: Element, view: View, name: str, first: CellRecord | None) -> Element:
    suite = SubElement(root, "testsuite", name=one_line(name))
    suite.tail = "\n"
    if started := parse_time(view.report.run.started):
        suite.set("timestamp", started.replace(tzinfo=None).isoformat(timespec="seconds"))
    facts = {"disclaimer": DISCLAIMER}
    if first:
        suite.set("hostname", one_line(first.host))
        facts["implementation"] = f"{first.impl} {view.about[first.impl]}".strip()
        if host := view.hosts.get(first.host):
            facts = {**host.environment, **host.implementations.get(first.impl, {}), **facts}
    properties = SubElement(suite, "properties")
    for key, value in facts.items():
        SubElement(properties, "property", name=one_line(key), value=one_line(value))
    return suite


def _add_case(suite: Element, view: View, cell: CellRecord, name: str) -> None:
    case = SubElement(suite, "testcase", classname=one_line(f"{cell.impl}.{cell.model}"), name=one_line(name))
    case.set("time", f"{seconds_of(cell):.3f}")
    case.tail = "\n"
    tag = _ELEMENTS.get(cell.status)
    if cell.unexpected_pass or (tag in (None, "skipped") and view.change(cell)[0] == "regressed"):
        tag = "failure"
    if tag:
        kind = (
            "unexpected-pass" if cell.unexpected_pass else "slower" if cell.status == "pass" else cell.status
        )
        outcome = SubElement(case, tag, type=kind, message=one_line(view.message(cell)))
        outcome.text = view.details(cell)
    elif details := view.details(cell):
        SubElement(case, "system-out").text = details


def _add_check(suite: Element, check: Check) -> None:
    case = SubElement(suite, "testcase", classname=one_line(f"added.{check.host}"), name=one_line(check.id))
    if tag := _ELEMENTS.get(check.status):
        SubElement(case, tag, type=check.status, message=one_line(check.reason))


def _count(element: Element) -> None:
    tags = Counter(child.tag for child in element.iter())
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in counted.items():
        element.set(attribute, str(tags[tag]))
    element.set("time", f"{sum(float(case.get('time', 0)) for case in element.iter('testcase')):.3f}")
