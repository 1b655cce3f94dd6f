"""A small checkout with our stand-in in every harness's place, and a way to drive single stages."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from mlconform.implementations.reference import ReferenceHarnesses
from mlconform.implementations.reference.harnesses import harnesses
from mlconform.implementations.reference.settings import ReferenceSettings
from mlconform.loadgen.logs import ACCURACY
from mlconform.options import RunOptions
from tests.support.builtin_rig import Bench

_SCORER = """
import json, struct, sys
log, listing = (argument.partition("=")[2] for argument in sys.argv[1:])
labels = [line.split()[1] for line in open(listing)]
given = {a["qsl_idx"]: struct.unpack("f", bytes.fromhex(a["data"]))[0] for a in json.load(open(log))}
right = [label == int(labels[index]) for index, label in given.items()]
print(f"accuracy={100 * sum(right) / len(right):.3f}%")
"""
# Only upstream's harnesses import these, so preflight is shown empty modules.
_UNUSED_MODULES = ("absl", "cv2", "datasets", "open_clip", "pycocotools", "scipy", "six")


def make_checkout(root):
    for harness in harnesses().values():
        script = root / harness.folder / harness.script
        script.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(__file__).with_name("stand_in.py"), script)
    others = {
        "language/gpt-j/dataset.py": "PROMPT_DICT = {'prompt_input': '{instruction} {input} In short:'}",
        "vision/medical_imaging/3d-unet-kits19/meta/inference_cases.json": "[]",
        "vision/classification_and_detection/tools/accuracy-imagenet.py": _SCORER,
    }
    for name, text in others.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    git(root, "init")
    git(root, "add", ".")
    git(root, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Start")
    return root


def make_modules(folder):
    """For PYTHONPATH. Only preflight's `python -c` sees them, or transformers would use the empty SciPy."""
    (empty := folder / "empty").mkdir()
    for name in _UNUSED_MODULES:
        (empty / f"{name}.py").touch()
    (folder / "sitecustomize.py").write_text(
        f"import sys\nif sys.orig_argv[1] == '-c': sys.path.append({str(empty)!r})"
    )
    return folder


def git(root, *arguments):
    return subprocess.run(["git", "-C", root, *arguments], check=True, capture_output=True, text=True).stdout


def entry(checkout, *, fault="", env=None, more="", **keys):
    table = {"kind": "reference", "checkout": str(checkout), **keys}
    variables = ", ".join(f"{k} = {json.dumps(str(v))}" for k, v in {"FAULT": fault, **(env or {})}.items())
    lines = [f"{key} = {json.dumps(value, default=os.fspath)}" for key, value in table.items()]
    return "\n".join(["[impl.ref]", *lines, f"env = {{{variables}}}", more])


class ReferenceBench(Bench):
    def __init__(self, folder, model, launcher, settings, **options):
        super().__init__(folder, model)
        self.impl = ReferenceHarnesses("ref", ReferenceSettings(**settings), RunOptions(**options), folder)
        self.impl._launcher = launcher

    def answer(self):
        """Builds, and runs the harness as the accuracy stage does. Returns LoadGen's folder."""
        self.run("build")
        queries = self.impl.default_queries(self.cell)
        if self.impl.proof_terms(self.cell).accuracy_mode_avoided:
            return self.run("harness", queries=queries, logged_answers=queries)
        return self.run("accuracy", queries=queries)

    def judge(self, results, change=lambda answers: answers):
        """The note on the answers, after `change` has had its way with the list of their bytes."""
        entries = json.loads((results / ACCURACY).read_text())
        for each, data in zip(entries, change([bytes.fromhex(e["data"]) for e in entries]), strict=True):
            each["data"] = data.hex()
        (changed := self.folder / "changed").mkdir(exist_ok=True)
        (changed / ACCURACY).write_text(json.dumps(entries))
        self.impl.judged = lambda job: self.impl.judge_accuracy(job, changed)
        self.run("judged")
        return self.notes
