"""Whether two failures have one cause, when their reasons quote logs that are never quite the same."""

import pytest

from mlconform.report.causes import by_cause, fail_alike
from tests.support.reports import cell

REJECTED = "The program rejected its command line"
NO_MEMORY = "The GPU ran out of memory. The log says: "


@pytest.mark.parametrize(
    ("category", "one", "other", "is_alike"),
    [
        (
            "bad-config",
            f'{REJECTED}. The log says: "/run-1/a.py: --x"',
            f'{REJECTED}. The log says: "/run-2/a.py: --x"',
            True,
        ),
        (
            "bad-config",
            f'{REJECTED}. The log says: "--x"',
            f'{REJECTED}. The log says: "--x" Also: "y"',
            True,
        ),
        ("bad-config", f'{REJECTED}. The log says: "--x"', f'{REJECTED}. The log says: "--y"', False),
        ("gpu-memory", f'{NO_MEMORY}"9 MiB is free"', f'{NO_MEMORY}"Process 7 has 2 GiB"', True),
    ],
)
def test_reasons_that_quote(category, one, other, is_alike):
    cells = [
        cell("fail", model, category=category, reason=reason)
        for model, reason in (("bert", one), ("gptj", other))
    ]
    assert fail_alike(*cells) == is_alike
    assert len(by_cause(cells)) == (1 if is_alike else 2)


@pytest.mark.parametrize(
    ("stored", "is_alike"), [(f"{REJECTED}: --x", True), ("A setting is invalid: --x", False)]
)
def test_a_stored_reason_that_does_not_quote(stored, is_alike):
    reasons = (stored, f'{REJECTED}. The log says: "--x"')
    assert fail_alike(*(cell("error", category="bad-config", reason=each) for each in reasons)) == is_alike
