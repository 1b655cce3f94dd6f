"""The suite against upstream's real Makefile and Python. Each release is skipped unless it is given."""

import json
from pathlib import Path

import pytest

from mlconform.catalog import gates
from mlconform.implementations.nvidia.releases import RELEASES, upstream_names
from tests.nvidia.upstream import Upstream

UNFUSED = 'run_args = ["--force_calibration"]'


@pytest.fixture(params=["v4.0", "v4.1", "v5.1", "v6.0"])
def upstream(request, tmp_path, gpus):
    tree = Upstream(request.param, tmp_path)
    gpus("rtx4090")
    return tree


def write_config(mlconform, upstream, model, scenario, gpu="rtx4090"):
    arguments = [f"--gpu={gpu}", f"--model={model}", f"--scenario={scenario}", f"--checkout={upstream.root}"]
    result = mlconform("config", *arguments, "--system=lab", "--json")
    assert result.ret == 0, result.out
    path = Path(result.json["path"])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(result.json["config"])


def system_key(upstream):
    if not upstream.is_legacy:
        return 'system_name = "lab"'
    upstream.register("lab")
    return ""


def test_printed_configs_reach_a_passing_harness_in_every_scenario(upstream, conform, mlconform):
    key = system_key(upstream)
    for scenario in ("Offline", "Server", "SingleStream", "MultiStream"):
        write_config(mlconform, upstream, "resnet50", scenario)
    keys = upstream.lab(key, UNFUSED, "server_qps = 50.5")
    run = conform(
        "-m", "resnet50", "--queries=11", "--batch-size=8", "--report-dir=my run", lab=keys, env=upstream.env
    )

    assert [cell["status"] for cell in run.cells] == ["pass"] * 4, run.out
    assert [cell["loadgen"]["queries"] for cell in run.cells] == [11] * 4
    assert all("echo max_duration" in str(cell["stages"]["harness"]["proofs"]) for cell in run.cells)
    assert {cell["stages"]["answers"]["status"] == "pass" for cell in run.cells} == {upstream.is_legacy}
    assert not [note for cell in run.cells for note in cell["loadgen"]["notes"] if "we asked" in note]
    assert len(list(upstream.root.glob("build/engines/lab/*/*/*b8*.plan"))) == 4
    assert run.report["run"]["hosts"][0]["implementations"]["up"]["tensorrt"] == "0.0.stand-in"


def test_a_written_folder_and_auto_config_both_reach_a_passing_harness(
    upstream, conform, mlconform, tmp_path
):
    flags = ("--gpu=rtx4090", "--model=resnet50", f"--checkout={upstream.root}", "--output=configs", "--json")
    written = mlconform("config", *flags).json
    name = "" if upstream.is_legacy else f'system_name = "{written["system"]}"'
    for keys, source in (
        ([f'config_dir = "{tmp_path}/configs"', name], None),
        (["auto_config = true"], "generated"),
    ):
        run = conform("-m", "resnet50 and offline", lab=upstream.lab(UNFUSED, *keys), env=upstream.env)
        assert (run.cell["status"], run.cell["variant"].get("config")) == ("pass", source), run.out


@pytest.mark.parametrize("is_recognised", [False, True])
def test_a_generated_config_gives_way_to_one_that_ships_for_the_machine(
    tmp_path, gpus, conform, is_recognised
):
    upstream = Upstream("v4.1", tmp_path)
    gpus("l4")
    smi = tmp_path / "bin/nvidia-smi"
    real = smi.rename(smi.with_name("rtx4090-smi"))
    smi.write_text(
        f'#!/bin/sh\n{real} "$@" | sed "s/2684/27B8/; s/24564/23034/; s/450/72/g; s/GeForce RTX 4090/L4/"\n'
    )
    smi.chmod(0o755)
    if is_recognised:  # Upstream's L4 system has a certain CPU and 100 GiB.
        systems = upstream.root / "code/common/systems/system_list.py"
        any_host = systems.read_text().replace("KnownCPU.AMD_EPYC_7313P.value", "MATCH_ANY")
        systems.write_text(any_host.replace("Memory(100,", "Memory(1,"))
    run = conform("-m", "resnet50 and offline", "--auto-config", lab=upstream.lab(UNFUSED), env=upstream.env)

    assert run.cell["status"] == "pass", run.out
    [note] = run.cell["stages"]["build"]["notes"]
    assert ("NVIDIA's own config for L4x1" if is_recognised else "--auto-config generated") in note
    assert bool(list(upstream.root.glob("build/engines/*/*/*/*-b64-*.plan"))) != is_recognised


@pytest.mark.parametrize("flags", [[], ["--ignore-preflight"]], ids=["before", "after"])
def test_an_unknown_system_never_passes(upstream, conform, flags):
    run = conform("-m", "resnet50 and offline", *flags, lab=upstream.lab(UNFUSED), env=upstream.env)

    assert (run.ret, run.cell["status"]) == (1, "error"), run.out
    assert run.cell["category"] == ("unknown-system" if upstream.is_legacy else "bad-config")
    assert run.cell["stages"]["build" if flags else "preflight"]["status"] == "error"


def test_a_registered_system_without_a_config_never_passes(upstream, conform):
    keys = upstream.lab(system_key(upstream), UNFUSED)
    run = conform("-m", "resnet50 and offline", "--ignore-preflight", lab=keys, env=upstream.env)

    assert (run.cell["stages"]["build"]["status"], run.cell["category"]) == ("error", "bad-config"), run.out
    assert "no config for resnet50 in Offline on lab" in run.cell["reason"]


def test_the_generators_own_stubs_are_caught_and_do_fail(upstream, conform):
    if not upstream.is_legacy:
        pytest.skip("the new layout has no generator")
    upstream.register("lab", stubs=True)
    caught = conform("-m", "resnet50 and offline", lab=upstream.lab(), env=upstream.env)
    ignored = conform("-m", "resnet50 and offline", "--ignore-preflight", env=upstream.env)

    assert caught.cell["stages"]["preflight"]["category"] == "bad-config", caught.out
    ours, theirs = {
        "v4.0": ("gpu_res2res3_loop_count = 0", "ZeroDivisionError"),
        "v4.1": ("`Dict`", "NameError"),
    }[upstream.release]
    assert ours in caught.log("preflight")
    assert ignored.cell["stages"]["build"]["status"] != "pass"
    assert theirs in ignored.log("build")


_LOAD_CLASSES = """
import json, sys
from code.common.constants import *
from code.common.fields import get_effective_values
from code.common.systems.system_list import DETECTED_SYSTEM
from configs.configuration import ConfigRegistry
for name, scenario in json.loads(sys.argv[1]):
    benchmark, scenario = Benchmark.get_match(name), Scenario.get_match(scenario)
    assert ConfigRegistry.load_configs(benchmark, scenario)
    setting = WorkloadSetting(harness_type=G_DEFAULT_HARNESS_TYPES[benchmark])
    config = ConfigRegistry.get(benchmark, scenario, DETECTED_SYSTEM, **setting.as_dict()).as_dict()
    if "v4.0" not in open("VERSION").read():  # Types are checked from v4.1.
        for action in (Action.GenerateEngines, Action.RunHarness):
            get_effective_values({**config, "system": DETECTED_SYSTEM}, action, setting)
    print("accepted", name)
"""
_LOAD_EXPORTS = """
import importlib.machinery, json, runpy, sys
from unittest.mock import MagicMock
import code.common.constants as C
from nvmitten.configurator import Field

class Libraries:  # The fields are upstream's own, but their packages import the model libraries.
    def find_spec(self, name, path=None, target=None):
        if name in ("code.llmlib", "code.whisper.tensorrt", "code.dlrm-v2.tensorrt"):
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [name.replace(".", "/")]
            return spec
sys.meta_path.insert(0, Libraries())

for name, scenario in json.loads(sys.argv[1]):
    exports = runpy.run_path(f"configs/lab/{scenario}/{name}.py")["EXPORTS"]
    config = exports[C.WorkloadSetting(harness_type=C.Benchmark.get_match(name).default_harness_type)]
    for field, value in config.items():
        assert isinstance(field, Field), field
        if isinstance(value, str) and field.from_string:
            assert field.from_string(value) is not None, (field, value)
    print("accepted", name)
"""


def test_the_real_loader_accepts_a_printed_config_for_every_cell(upstream, mlconform):
    system_key(upstream)
    pairs = []
    for model, scenarios in gates.offered("nvidia", upstream.release).items():
        for scenario in scenarios if model not in ("wan-2.2-t2v-a14b", "qwen3-vl-235b-a22b") else ():
            write_config(mlconform, upstream, model, scenario, "h200" if upstream.is_legacy else "b200")
            pairs.append(upstream_names(model, scenario, RELEASES[upstream.release]))

    output = upstream.run(
        "python3", "-c", _LOAD_CLASSES if upstream.is_legacy else _LOAD_EXPORTS, json.dumps(pairs)
    )
    assert output.count("accepted") == len(pairs) > 20
