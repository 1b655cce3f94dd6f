"""No false reds on published results. MLCONFORM_RESULTS names clones of inference_results_*, as in PATH."""

import json
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from mlconform.answers import agreement, sketches
from mlconform.catalog.models import find_model
from mlconform.errors import InputError
from mlconform.loadgen import logs
from mlconform.loadgen.verdict import judge
from mlconform.runner.gpu_errors import first_swallowed

ROOTS = [Path(root) for root in os.environ.get("MLCONFORM_RESULTS", "").split(os.pathsep) if root]
pytestmark = pytest.mark.skipif(not ROOTS, reason="MLCONFORM_RESULTS is not set")

_WHOLE_ENTRY = re.compile(r'\{ "seq_id" : \d+, "qsl_idx" : \d+, "data" : "\w*"[^{}.]*\}')
# It reports its first tokens as floats, which TEST06 forbids.
_AT_FAULT = "NeuralMagic"


def published(pattern):
    return [path for root in ROOTS for path in sorted(root.glob(pattern))]


def model_of(path):
    for part in reversed(path.parts):
        with suppress(InputError):
            return find_model(part)
    return None


def whole_answers(path):
    """Submitters must cut the middle out of most logs."""
    for entry in map(json.loads, _WHOLE_ENTRY.findall(path.read_text(errors="replace"))):
        first = bytes.fromhex(entry["token_data"]) if "token_data" in entry else None
        yield logs.LoggedAnswer(
            entry["qsl_idx"], bytes.fromhex(entry["data"]), entry.get("token_count"), first
        )


def test_published_answers_are_sound():
    flaws, by_system, count = {}, defaultdict(list), 0
    for path in published(f"closed/**/{logs.ACCURACY}"):
        if not (model := model_of(path)) or not (answers := list(whole_answers(path))):
            continue
        # What is left of a log may be sorted by length, and so all of one.
        form, count = replace(model.answers, padded_length={}), count + 1
        reading = sketches.read(answers, form)
        if flaw := reading.flaw or next(agreement.flaws_within(reading.sketches, form), None):
            flaws[path] = flaw
        elif "results" in path.parts[-7:]:
            by_system[path.parents[2]].append((path, form, reading.sketches))
    for (_, form, first), *others in by_system.values():
        for path, _, later in others:
            if flaw := next(agreement.flaws_between(first, later, form, ("there", "here")), None):
                flaws[path] = flaw
    print(f"{count} logs, of which {len(flaws)} have a flaw")
    assert count
    assert {path: flaw for path, flaw in flaws.items() if _AT_FAULT not in path.parts} == {}


def test_published_compliance_runs_are_known_for_what_they_are():
    paths = published(f"closed/*/compliance/**/TEST0*/performance/run_1/{logs.DETAIL}")
    audits = {path: judge(path.parent).audit for path in paths}
    wrong = {path: audit for path, audit in audits.items() if audit and audit != path.parents[2].name}
    print(f"{len(paths)} runs, of which {sum(map(bool, audits.values()))} are known, {len(wrong)} wrongly")
    assert sum(map(bool, audits.values())) > 0.95 * len(paths)
    assert len(wrong) < 0.01 * len(paths)


def test_published_consoles_show_no_gpu_error():
    consoles = [path for name in ("*.out", "*.log") for path in published(f"**/{name}") if path.is_file()]
    print(f"{len(consoles)} logs")
    assert consoles
    assert {path: error for path in consoles if (error := first_swallowed(path))} == {}
