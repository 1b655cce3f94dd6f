"""Every printed command for models and data, against upstream's real trees. Nothing runs but `make -n`.

Each release is skipped unless it is given, as docs/nvidia.md says. No Python of its own is needed.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from mlconform.implementations.nvidia.releases import BENCHMARKS, RELEASES
from tests.nvidia.supply_steps import Supply
from tests.nvidia.test_supplies import models_of, variants
from tests.support.rigs import require_programs

NEVER_RUN = ("curl", "wget", "git", "docker", "pip", "pip3", "sudo", "rclone", "nvidia-smi")
CLONED_LATER = ("build/", "3rdparty/")
SCRIPT = re.compile(r"\b(?:bash|python[\d.]*) +(-m +code\.[\w.-]+|[\w./-]+\.(?:py|sh))\b([^&\n)]*)")
IMPORT = re.compile(r'(?:^from \.?|import_module\(")(\w[\w.-]*)', re.MULTILINE)
WORD = re.compile(r"(?:[\w.+-]|\{[\w.]+\})+")
NOT_READERS = re.compile(r"preprocess|create_.*onnx|infer|modelopt/|ammo/|utils/")
# TensorRT-LLM's converter reads the first. Only Jetson does without the second, which comes with its data.
READ_ELSEWHERE = ("large-v3.pt", "mlperf_gptj_openorca_calibration_1k")
# Submitters' copies of v4.0 have other names than NVIDIA's own tree, in which these were read.
RENAMED_IN_COPIES = {
    "GPTJ-FP8-quantized-02072024": "GPTJ-FP8-quantized",
    "llama2-70b-tp2pp1-fp8": "llama2-70b-chat-hf-tp2pp1-fp8",
}


class RealTree:
    def __init__(self, release, source, folder):
        self.release = release
        self.root = shutil.copytree(source, folder / "NVIDIA", symlinks=True)
        for name in ("bin", "scratch"):
            (folder / name).mkdir()
        for name in NEVER_RUN:  # Even under -n, make runs `$(shell)` and lines that hold `$(MAKE)`.
            (folder / "bin" / name).write_text("#!/bin/sh\nexit 1\n")
            (folder / "bin" / name).chmod(0o755)
        self._env = {
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
            "MLPERF_SCRATCH_PATH": folder / "scratch",
        }
        self._dry_runs = {}

    def problems(self, model, steps):
        found, texts = [], []
        for step in steps:
            texts.append(self._all_that_runs(step.command, found))
            own_files = re.findall(r"(?<![\w/.])(?:code|docker)/[\w./-]*\w", f"{step.command} {step.note}")
            found += [f"{path} does not exist" for path in own_files if not (self.root / path).exists()]
        readers = self._readers(BENCHMARKS[model].name)
        for index, step in enumerate(steps):
            # MLCommons' downloader takes its files' names from a list on its server.
            filled = re.findall(r"\) -d (\S+)", step.command)
            for path in step.makes:
                if step.command and str(Path(path).parent) not in filled and not names(texts[index], path):
                    found.append(f"`{step.command}` does not make {path}")
                is_read = names("\n".join([readers, *texts[index + 1 :]]), path)
                if not is_read and Path(path).name not in READ_ELSEWHERE:
                    found.append(f"nothing reads {path}")
        return found

    def _all_that_runs(self, command, found):
        """The command, and the text of each script that it leads to."""
        folder = self.root / "".join(re.findall(r"\(cd (\S+)", command))
        pending = [command, *(self._dry_run(call, found) for call in re.findall(r"\bmake ([^&)]*)", command))]
        texts = [command]
        while pending:
            for name, arguments in SCRIPT.findall(pending.pop().replace("\\\n", " ")):
                if (script := self._script(folder, name, arguments, found)) is None:
                    continue
                texts.append(text := without_remarks(script.read_text()))
                if script.suffix == ".sh":
                    pending.append(text)
                else:
                    texts += self._imported(script, text)
        return "\n".join(texts)

    def _dry_run(self, call, found):
        if call not in self._dry_runs:
            argv = ["make", "-n", *shlex.split(call), "EXTERNAL_USER=1", "ARCH=x86_64", "SKIP_DRIVER_CHECK=1"]
            self._dry_runs[call] = subprocess.run(
                argv, cwd=self.root, env=self._env, capture_output=True, text=True, timeout=60
            )
        if (done := self._dry_runs[call]).returncode:
            found.append(f"`make {call}` fails: {done.stderr}")
        return done.stdout

    def _script(self, folder, name, arguments, found):
        is_module = name.startswith("-m")
        relative = name.split()[-1].replace(".", "/") + ".py" if is_module else name.removeprefix("/work/")
        script = (self.root if "/" in relative else folder) / relative
        if not script.is_file():
            # A bare name follows a `cd` into a repository that is cloned later.
            if "/" in relative and not relative.startswith(CLONED_LATER):
                found.append(f"{relative} does not exist")
            return None
        text = script.read_text()
        flags = re.findall(r"(?<!\S)--[\w-]+", arguments)
        found += [f"{relative} has no {flag}" for flag in flags if not re.search(f"['\"]{flag}['\"]", text)]
        if script.suffix == ".py" and not is_module and re.search(r"^from code\.", text, re.MULTILINE):
            found.append(f"{relative} runs only as a module")
        return script

    def _imported(self, script, text):
        modules = [name.replace(".", "/") + ".py" for name in IMPORT.findall(text)]
        paths = (folder / module for module in modules for folder in (script.parent, self.root))
        return [without_remarks(path.read_text()) for path in paths if path.is_file()]

    def _readers(self, name):
        code = (self.root / "code" / name).rglob("*.py")
        configs = [*self.root.glob(f"configs/{name}/**/*.py"), *self.root.glob(f"configs/*/*/{name}.py")]
        paths = [path for path in code if not NOT_READERS.search(str(path.relative_to(self.root)))] + configs
        if not configs:  # Only a config names a run's data, but the model's own test script has the same.
            paths += self.root.glob(f"code/{name}/*/infer.py")
        text = "\n".join(without_remarks(path.read_text()) for path in paths)
        for theirs, official in RENAMED_IN_COPIES.items() if self.release == "v4.0" else ():
            text = text.replace(theirs, official)
        return text


def without_remarks(text):
    """A script that only mentions a file, in a comment or a notice, does not make it."""
    return re.sub(r"^\s*(#|echo ).*", "", text, flags=re.MULTILINE)


def names(text, path):
    """Whether the text has each part of the path. Scripts join the parts, and fill blanks in some."""
    words = set(WORD.findall(text))
    templates = [re.split(r"\{.*?\}", word) for word in words if "{" in word]
    patterns = [".+".join(map(re.escape, pieces)) for pieces in templates if len("".join(pieces)) > 5]
    return all(
        {part, part.removesuffix(".npy")} & words or any(re.fullmatch(pattern, part) for pattern in patterns)
        for part in Path(path).parts[2:]
    )


@pytest.fixture(scope="module")
def real_tree(tmp_path_factory):
    copies = {}

    def of(release):
        variable = f"MLCONFORM_TEST_NVIDIA_{release.replace('.', '_').upper()}"
        if not os.environ.get(variable):
            pytest.skip(f"set {variable} to a closed/NVIDIA folder")
        require_programs("make", "bash")
        if release not in copies:
            copies[release] = RealTree(release, os.environ[variable], tmp_path_factory.mktemp("upstream"))
        return copies[release]

    return of


@pytest.mark.parametrize(("release", "model"), [(r, model) for r in RELEASES for model in models_of(r)])
def test_every_command_makes_what_upstream_reads(real_tree, release, model):
    tree = real_tree(release)
    distinct = {tuple(steps) for _, steps in variants(model, release)}
    assert distinct
    assert sorted({problem for steps in distinct for problem in tree.problems(model, steps)}) == []


@pytest.mark.parametrize(
    ("release", "model", "path", "problem"),
    [
        ("v5.1", "llama3.1-8b", "Llama3.1-8B/Meta-Llama-3.1-8B-Instruct", "download_model.sh does not exist"),
        ("v4.1", "gptj", "GPTJ-6B/fp8-quantized-ammo/GPTJ-FP8-quantized", "does not make"),
        ("v4.1", "mixtral-8x7b", "Mixtral/Mixtral-8x7B-Instruct-v0.1", "does not make"),
        ("v4.1", "llama2-70b", "Llama2/fp8-quantized-ammo/llama2-70b-chat-hf-tp4pp1-fp8", "nothing reads"),
    ],
)
def test_a_fix_that_cannot_work_is_caught(real_tree, release, model, path, problem):
    command = f"make download_model BENCHMARKS={BENCHMARKS[model].name} EXTERNAL_USER=1"
    wrong = Supply("model", "Download it", command, "", None, (f"build/models/{path}",))
    assert problem in "\n".join(real_tree(release).problems(model, [wrong]))


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("make prepreocess_data EXTERNAL_USER=1", "No rule to make target"),
        ("python3 -m code.gptj.tensorrt.preprocess_data --data=x", "has no --data"),
        ("python3 code/gptj/tensorrt/preprocess_data.py", "runs only as a module"),
    ],
)
def test_a_wrong_target_flag_or_way_to_start_is_caught(real_tree, command, problem):
    wrong = Supply("data", "Preprocess it", command, "", None, ())
    assert problem in "\n".join(real_tree("v4.1").problems("gptj", [wrong]))
