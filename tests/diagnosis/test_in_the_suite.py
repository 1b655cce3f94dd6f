"""The eight failures that the project was founded on, reproduced under the real suite and read off the cell.

pip, PyTorch, Python, make and the C++ runtime are real and print their own errors. TensorRT and the
automation's script index are stood in for by a few lines that fail in the same way.
"""

import json
import subprocess
import sys
import tarfile
import textwrap

import pytest

from tests.diagnosis.test_lab_signatures import FILER, STALE
from tests.support.rigs import require_programs

# As `cm` does it: through `os.system`, whose raw wait status ends up in the message.
AUTOMATION = """
import os, sys
if status := os.system("make --no-print-directory step"):
    sys.exit(f"CM error: Portable CM script failed (name = benchmark-program, return code = {status})")
"""


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))

    return write


@pytest.fixture
def failed_cell(conform, tmp_path, write):
    """Runs a shell line as the harness, under make and the automation, whose own errors then bury it."""
    require_programs("make")

    def run(recipe, lab=""):
        write("Makefile", f"step:\n\t@cd {tmp_path} && {recipe}\n")
        write("automation.py", AUTOMATION.replace("make ", f"make -C {tmp_path} "))
        command = json.dumps([sys.executable, str(tmp_path / "automation.py"), "{user_conf}", "{log_dir}"])
        entry = f'[impl.it]\nkind = "command"\nmodels = ["gptj"]\nscenarios = ["Offline"]\nrun = {command}\n'
        result = conform("--gpu=cpu", lab=lab + entry)
        assert result.ret == 1, result.out
        first = result.cell["stages"]["harness"]["evidence"][0]
        assert first["text"][:60] in result.log("harness").split("\n")[first["line"] - 1]
        return result.cell

    return run


def check(cell, status, category, cause, fix):
    assert (cell["status"], cell["category"]) == (status, category), cell["reason"]
    assert cause in cell["reason"]
    assert fix in cell["fix"]


def test_pip_user_in_a_virtual_environment(failed_cell, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    cell = failed_cell("venv/bin/python -m pip install --isolated --no-index --user mlperf_loadgen")
    check(cell, "error", "dependency", "inside a virtual environment", "--system-site-packages")


def test_nvidia_ammo_placeholder(failed_cell, tmp_path, write):
    write(
        "ammo/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "stub"\nbackend-path = ["."]'
    )
    write(
        "ammo/stub.py",
        'def get_requires_for_build_wheel(config_settings=None):\n    raise RuntimeError("Bad params")',
    )
    with tarfile.open(tmp_path / "nvidia-ammo-0.7.4.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "ammo", "nvidia-ammo-0.7.4")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    cell = failed_cell("venv/bin/python -m pip install --isolated --no-index -f . 'nvidia-ammo~=0.7.0'")
    check(cell, "error", "dependency", "nvidia-ammo", "nvidia-modelopt")


def test_checkpoint_shard_cut_off(failed_cell, write):
    write(
        "load.py",
        """
        import os, torch
        shards = [f"pytorch_model-0000{n}-of-00003.bin" for n in (1, 2, 3)]
        for shard in shards:
            torch.save({"weight": torch.zeros(100_000)}, shard)
        os.truncate(shards[1], 200_000)
        for shard in shards:
            print("Loading", shard)
            torch.load(shard)
        """,
    )
    pytest.importorskip("torch")
    cell = failed_cell(f"{sys.executable} load.py")
    check(cell, "error", "corrupt-artifact", "pytorch_model-00002-of-00003.bin", "fetch it again")


def test_bert_plugin_on_a_v100(failed_cell, write):
    require_programs("c++")
    write(
        "plugin/bertQKVToContextPlugin/qkv.cpp",
        r"""
        #include <cstdio>
        #include <cstdlib>
        #define REQUIRE(x) if (!(x)) { \
            std::fprintf(stderr, "[TRT] [F] Assertion failed: %s\n%s\n", #x, __FILE__); std::abort(); }
        enum { kSM_72 = 72, kSM_80 = 80, kSM_90 = 90 };
        int main() { int mSM = 70; REQUIRE((mSM == kSM_90 || mSM == kSM_80 || mSM == kSM_72)); }
        """,
    )
    cell = failed_cell("ulimit -c 0; c++ plugin/bertQKVToContextPlugin/qkv.cpp -o builder && ./builder")
    check(cell, "fail", "unsupported-arch", "accepts only SM 72, 80, 90", "V100")
    assert "bertQKVToContextPlugin" in cell["reason"]


def test_harness_bad_alloc(failed_cell, write):
    require_programs("c++")
    write(
        "harness.cpp",
        r"""
        #include <iostream>
        int main() {
            std::cerr << "gpu_batch_size : 32\n[I] [TRT] Loaded engine size: 11546 MiB\nBeam width: 4\n";
            std::cerr << static_cast<void*>(new char[1ULL << 62]);
        }
        """,
    )
    cell = failed_cell("ulimit -c 0; c++ harness.cpp -o harness && ./harness")
    check(cell, "fail", "gpu-memory", "batch size 32 and beam width 4", "Lower gpu_batch_size")


def test_config_stub_of_zeros(failed_cell, write):
    write("custom.py", "gpu_batch_size: int = 8\ngpu_res2res3_loop_count: int = 0")
    write("ResNet50.py", "from custom import *\nassert gpu_batch_size % gpu_res2res3_loop_count == 0")
    cell = failed_cell(f"{sys.executable} ResNet50.py")
    check(cell, "error", "bad-config", "gpu_res2res3_loop_count", "custom.py")


def test_results_path_never_set(failed_cell, write):
    write("cm-cached-state.json", '{"new_env": {"CM_MLPERF_INFERENCE_RESULTS_DIR": "results"}}')
    write(
        "script/get-mlperf-inference-nvidia-common-code/customize.py",
        """
        import json
        env = json.load(open("cm-cached-state.json"))["new_env"]
        print(env["CM_MLPERF_INFERENCE_RESULTS_PATH"])
        """,
    )
    cell = failed_cell(f"{sys.executable} script/get-mlperf-inference-nvidia-common-code/customize.py")
    check(
        cell, "error", "automation", "CM_MLPERF_INFERENCE_RESULTS_PATH was never set", "Update the automation"
    )


def test_tp_size_variation(failed_cell, write):
    write(
        "find_script.py",
        """
        import os
        wanted = ["nvidia", "fp8", "tp-size." + os.environ["MLC_NVIDIA_TP_SIZE"]]
        if not set(wanted) <= {"nvidia", "fp8", "fp32"}:
            raise LookupError("no scripts were found with tags: get,ml-model,gptj,_" + ",_".join(wanted))
        """,
    )
    cell = failed_cell(f"MLC_NVIDIA_TP_SIZE=2 {sys.executable} find_script.py")
    check(cell, "error", "automation", "_tp-size.2", "MLC_NVIDIA_TP_SIZE")


@pytest.mark.parametrize(
    ("recipe", "category", "cause"),
    [
        ("no-such-program", "dependency", "no-such-program is not installed"),
        ("head -c 9 /dev/zero > /dev/full", "disk-space", "disk filled up"),
        ("sh -c 'kill -9 $$$$'; exit $$?", "host-memory", "lack of RAM"),
    ],
)
def test_everyday_failures_of_any_harness(failed_cell, recipe, category, cause):
    cell = failed_cell(recipe)
    assert cell["category"] == category
    assert cause in cell["reason"]


def test_the_lab_files_signatures_fill_in_cells(failed_cell, write):
    write("ours.toml", FILER)
    cell = failed_cell(f"echo '{STALE}'; false", lab='signatures = ["ours.toml"]\n')
    check(cell, "error", "network", "The filer dropped /nfs/models.", "Remount it.")


@pytest.mark.parametrize(
    ("words", "category", "confidence"), [("", "unknown", None), (" in fp16", "bad-config", "guess")]
)
def test_a_guess_does_not_choose_the_status(failed_cell, words, category, confidence):
    cell = failed_cell(f"echo 'RuntimeError: kernel produced invalid values{words}'; false")
    assert (cell["status"], cell["category"], cell["confidence"]) == ("fail", category, confidence)
    assert cell["reason"].startswith("A guess: ") == (confidence == "guess")


@pytest.mark.parametrize(
    ("entry", "status"),
    [('category = "bad-config"', "fail"), ('category = "unknown"', "known-fail"), ("", "known-fail")],
)
def test_a_guess_neither_matches_a_known_failure_nor_spoils_a_match(conform, entry, status):
    script = "echo 'RuntimeError: kernel produced invalid values in fp16'; exit 1"
    command = json.dumps(["sh", "-c", script, "{user_conf}", "{log_dir}"])
    lab = f'[impl.it]\nkind = "command"\nmodels = ["gptj"]\nscenarios = ["Offline"]\nrun = {command}\n'
    result = conform("--gpu=cpu", lab=f'{lab}[[known_failure]]\nreason = "seen before"\n{entry}\n')
    assert (result.cell["status"], result.ret) == (status, int(status == "fail"))
