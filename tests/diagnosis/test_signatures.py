"""The signatures that ship: each is well formed, explains its own example, and is on the generated page."""

import io
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlconform.diagnosis import troubleshooting
from mlconform.diagnosis.analysis import built_in_matcher, follow
from mlconform.diagnosis.lines import lines_of
from mlconform.diagnosis.loading import built_in_signatures, check_signature
from mlconform.diagnosis.ranking import find_root
from mlconform.diagnosis.signature import HEALTHY_RANKS, cues_of
from mlconform.records import CATEGORIES
from tests.diagnosis.logs import MAKE_FAILED, VALID, diagnose

SIGNATURES = built_in_signatures()
FAILURES = [signature for signature in SIGNATURES if signature.rule.rank not in HEALTHY_RANKS]
HEALTHY = [signature for signature in SIGNATURES if signature.rule.rank in HEALTHY_RANKS]


def each(signatures):
    return pytest.mark.parametrize("signature", signatures, ids=lambda signature: signature.name)


@each(SIGNATURES)
def test_passes_the_checks_that_a_lab_signature_must(signature):
    assert check_signature(signature, signature.name) is None


@each(FAILURES)
def test_wins_its_own_example_against_all_the_others(signature):
    example = io.BufferedReader(io.BytesIO(signature.rule.example.encode()))
    story, end = follow(example, "example", built_in_matcher(), None)
    root = find_root(story, end, built_in_matcher(), has_failed=True)
    assert root.known_by.signature.name == signature.name


@each([signature for signature in FAILURES if signature.category != "unknown"])
def test_is_found_between_ordinary_lines_and_a_wrapper(signature):
    found = diagnose("Starting", "GPU 0: ready", signature.rule.example, MAKE_FAILED)
    assert found.category == signature.category
    assert not re.search(r"\{[a-z_]+\}|\(\?\)", found.cause + found.fix)
    assert found.evidence[0].text in signature.rule.example


@each([s for s in FAILURES if s.category != "unknown" and not s.rule.lasting and s.rule.rank != "lead"])
def test_is_no_alarm_once_the_run_has_succeeded(signature):
    assert diagnose("Starting", signature.rule.example, VALID).category == "none"


@each(HEALTHY)
def test_a_healthy_example_goes_to_its_own_signature(signature):
    *_, line = lines_of(signature.rule.example.encode())
    assert built_in_matcher().match(line).signature.name == signature.name
    assert diagnose(signature.rule.example).category == "none"


def test_names_are_unique_and_every_category_is_covered():
    assert len({signature.name for signature in SIGNATURES}) == len(SIGNATURES)
    assert {signature.category for signature in SIGNATURES} == set(CATEGORIES) - {"cpu-fallback"}


def test_the_troubleshooting_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "troubleshooting.md"
    assert page.read_text() == troubleshooting.render(SIGNATURES), f"Run: {troubleshooting.COMMAND}"


@pytest.mark.parametrize(
    ("pattern", "cues"),
    [
        (r"No space left", [b"no space left"]),
        (r"colou?r code", [b"r code"]),
        (r"\d+ files? (?:lost|missing)", [b" file"]),
        (r"(?:disk|volume) \w+", [b"disk", b"volume"]),
        (r"(?P<what>fell over)(?: and then some more)?", [b"fell over"]),
        (r"ok(?! but much longer)", [b"ok"]),
        (r"[(|]\[E\]\x41", [b"[e]"]),
        ("权限不够|Getötet", ["权限不够".encode(), b"get"]),
        (r"abc|\d+", [b"abc", b""]),
    ],
)
def test_cues(pattern, cues):
    assert cues_of(pattern) == cues


_PATTERNS = st.recursive(
    st.sampled_from(["a", "bc", "Def", r"\.", r"\d", "[)|x]", ".", r"\(", "é", "空"]),
    lambda inner: st.one_of(
        st.tuples(inner, inner).map("".join),
        st.tuples(inner, inner).map("|".join),
        st.tuples(inner, st.sampled_from(["", "?", "*", "+", "{0,2}", "{2}", "??"])).map(
            "(?:{0[0]}){0[1]}".format
        ),
        st.tuples(inner, st.sampled_from(["g?", "g*", "g+", "g{,2}"])).map("".join),
    ),
    max_leaves=6,
)


@given(st.data())
def test_no_match_can_slip_past_the_prefilter(data):
    pattern = data.draw(_PATTERNS)
    text = data.draw(st.from_regex(pattern, fullmatch=True, alphabet=st.characters(codec="utf-8")))
    assert any(cue in text.encode().lower() for cue in cues_of(pattern))
