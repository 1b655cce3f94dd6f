"""What counts as a change of a host's environment."""

import pytest

from mlconform.records import HostRecord
from mlconform.report.environment import differences

PLAIN = {"b": {"kind": "builtin", "torch": "2.11"}}
VARIED = {"b": {"kind": "builtin"}, "b[bf16]": {"kind": "builtin", "torch": "2.11"}}


def changes(before, after):
    return list(differences(*(HostRecord(name="vm", implementations=each) for each in (before, after))))


@pytest.mark.parametrize(("before", "after"), [(PLAIN, VARIED), (VARIED, PLAIN)])
def test_an_entry_that_gains_or_loses_a_matrix_has_lost_no_library(before, after):
    assert changes(before, after) == []


def test_a_library_that_has_gone_is_a_change():
    assert changes(PLAIN, {"b": {"kind": "builtin"}}) == [("b torch", "2.11", None)]


def test_a_variants_own_versions_are_compared():
    newer = VARIED | {"b[bf16]": {"kind": "builtin", "torch": "2.12"}}

    assert changes(VARIED, newer) == [("b[bf16] torch", "2.11", "2.12")]
