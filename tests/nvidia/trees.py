"""Small checkouts of our own writing, in both of upstream's layouts, for real make and real LoadGen."""

import json
import shutil
import sys
import textwrap
from pathlib import Path

from mlconform.catalog.gpus import require_gpu
from mlconform.implementations import registry
from mlconform.implementations.job import Cell
from mlconform.options import RunOptions

STAND_INS = Path(__file__).with_name("stand_ins")

# As upstream's, it pastes RUN_ARGS and LOG_DIR into a bash line without quotes.
_MAKEFILE = f"""\
SHELL := /bin/bash
ifneq ($(EXTERNAL_USER),1)
    $(error This would have called a host inside NVIDIA)
endif
ifeq ($(ARCH),)
    $(error uname -p says unknown)
endif
export LOG_DIR ?= build/logs/default
MAIN := PYTHONPATH=code:. {sys.executable} -B code/main.py

generate_engines run_llm_server:
\t@$(MAIN) $(RUN_ARGS) --action=$@

run_harness:
\t@mkdir -p $(LOG_DIR)
\t@set -o pipefail && $(MAIN) $(RUN_ARGS) --action=$@ 2>&1 | tee $(LOG_DIR)/stdout.txt
"""
_LOADER = """
class ConfigRegistry:
    register = staticmethod(lambda *variant: lambda config: config)
class Names:
    __getattr__ = lambda self, name: name
HarnessType = AccuracyTarget = PowerSetting = KnownSystem = Names()
"""
_SYSTEMS = """
add_systems("L4x{}", "L4x{}", KnownCPU.Some.value, KnownGPU.L4.value, [1, 2], Memory(100))
add_systems("H100_SXM_80GBx{}", "DGX-H100x{}", KnownCPU.Some, KnownGPU.H100_SXM_80GB.value, [1, 2, 8], M)
add_systems("B200_SXM_180GBx{}", "B200-SXM-180GBx{}", KnownCPU.Some, KnownGPU.B200_SXM_180GB, [1, 8], M)
add_systems("Old", "Old", KnownCPU.Some.value, KnownGPU.A10.value, [1], M, target_dict=_deprecated_systems)
"""


class Tree:
    """With `whole`, it has the files by which we take a tree to behave as upstream's does."""

    def __init__(self, folder, release="v4.1", *, whole=False, name="NVIDIA"):
        self.root = folder / name
        self.scratch = folder / "scratch"
        self.scratch.mkdir(exist_ok=True)
        self.is_legacy = release < "v5.1"
        self.write("Makefile", _MAKEFILE)
        self.write("VERSION", f"{release}\n")
        for package in ("actionhandler",) if self.is_legacy else ("ops", "fields"):
            self.write(f"code/{package}/__init__.py")
        for module in ("main.py", "harness.py", "model.py"):
            shutil.copy(STAND_INS / module, self.root / "code")
        if whole:
            self.write("code/harness/CMakeLists.txt")
            self.write("configs/configuration.py" if self.is_legacy else "code/fields/models.py", _LOADER)
            self.write("code/common/systems/system_list.py", _SYSTEMS)
            self.write("build/inference/tools/submission/checker.py")
            for binary in ("default", "bert", "llm"):
                self.write(f"build/bin/harness_{binary}", "#!/bin/sh\n").chmod(0o755)

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def before(self, action, statements):
        self.write(f"before_{action}.py", statements)

    def register(self, name="lab", gpu="NVIDIA GeForce RTX 4090", count=1):
        gpus = f'AcceleratorConfiguration(layout={{GPU(name="{gpu}", compute_sm=89): {count}}})'
        line = f"custom_systems['{name}'] = SystemConfiguration(accelerator_conf={gpus})"
        self.write("code/common/systems/custom_list.py", f"custom_systems = dict()\n{line}\n")

    def classes(
        self,
        *fields,
        model="resnet50",
        scenario="Offline",
        stock="",
        base="gpu_batch_size = UNSTATED",
        more="",
    ):
        """A legacy custom.py whose first field, after `system`, is on line 6."""
        imports = "from configs.configuration import *\n"
        self.write(f"configs/{model}/__init__.py", f"UNSTATED = object()\nclass GPUBaseConfig:\n    {base}\n")
        parent = (
            f"import importlib\nGPUBaseConfig = importlib.import_module('configs.{model}').GPUBaseConfig\n"
        )
        self.write(
            f"configs/{model}/{scenario}/__init__.py",
            f"{imports}{parent}class Base(GPUBaseConfig): pass\n{stock}",
        )
        text = "from . import *\n\n" + config_class("LAB", "lab", *fields) + more
        if model not in ("resnet50", "retinanet"):
            text = text.replace("HarnessType.LWIS", "HarnessType.Custom")
        return self.write(f"configs/{model}/{scenario}/custom.py", text)

    def exports(self, *fields, model="llama3_1-8b", scenario="Offline", system="lab", more=""):
        """A config in the new format whose first field is on line 2."""
        table = "".join(f"    fields.{field},\n" for field in fields)
        key = "C.WorkloadSetting(C.HarnessType.Custom, C.AccuracyTarget(0.99), C.PowerSetting.MaxP)"
        text = f"base = {{\n{table}}}\n{more}\nEXPORTS = {{{key}: base}}\n"
        return self.write(f"configs/{system}/{scenario}/{model}.py", text)

    def table(self, **keys):
        return {"kind": "nvidia", "checkout": str(self.root), "scratch": str(self.scratch), **keys}

    def lab(self, name="nv", **keys):
        lines = [f"[impl.{name}]"]
        for key, value in self.table(**{"server_qps": 200, **keys}).items():
            pairs = value.items() if isinstance(value, dict) else [(None, value)]
            lines += [f"{key}{f'.{inner}' if inner else ''} = {json.dumps(item)}" for inner, item in pairs]
        return "\n".join([*lines, ""])

    def implementation(self, options=None, **keys):
        return registry.create(
            "nv", self.table(**keys), options or RunOptions(), where="lab.toml", folder=self.root
        )

    def calls(self, action=None):
        path = self.root / "calls.jsonl"
        found = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
        return [call for call in found if action in (None, call["action"])]


def config_class(name, system, *fields, harness="LWIS", target="k_99", base="Base"):
    decorator = f"@ConfigRegistry.register(HarnessType.{harness}, AccuracyTarget.{target}, PowerSetting.MaxP)"
    body = "".join(f"    {field}\n" for field in (f"system = KnownSystem.{system}", *fields))
    return f"{decorator}\nclass {name}({base}):\n{body}"


def cell(model="resnet50", gpu="rtx4090", scenario="Offline", **more):
    return Cell(model, scenario, require_gpu(gpu), **more)
