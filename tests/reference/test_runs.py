"""Whole runs of the `reference` kind on a small checkout, with real LoadGen."""

import shutil

import pytest

from tests.reference import rig

RESNET = ("--gpu=cpu", "-m", "resnet50 and offline")


def test_every_scenario_passes_on_one_engine_and_leaves_the_checkout_alone(conform, checkout, lab):
    result = conform("--gpu=cpu", "-m", "resnet50", lab=lab())
    assert [(c["status"], c["stages"]["accuracy"]["status"]) for c in result.cells] == [("pass", "pass")] * 4
    assert sum(not cell["stages"]["build"].get("shared_with") for cell in result.cells) == 1
    assert "--backend=pytorch-native" in " ".join(result.cells[0]["stages"]["harness"]["notes"])

    versions = result.report["run"]["hosts"][0]["implementations"]["ref"]
    assert versions["commit"] == rig.git(checkout, "rev-parse", "--short=12", "HEAD").strip()
    assert versions["commit"] in (result.run_dir / "matrix.md").read_text()
    assert rig.git(checkout, "status", "--porcelain", "--ignored") == ""
    assert list(result.run_dir.rglob("left-by-the-harness")) == []

    again = conform(*RESNET, "--compliance", "--queries=100")  # More than there are samples.
    assert (again.cell["status"], again.cell["stages"]["build"]["cached"]) == ("pass", True), again.out
    audits = {proof["name"]: proof["status"] for proof in again.cell["stages"]["compliance"]["proofs"]}
    assert audits["TEST01"] == "held"


def test_a_harness_that_loses_its_weights_in_silence_fails(conform, lab):
    lose = "torch.manual_seed(1); model.bert.encoder.layer[0].output.dense.reset_parameters()"
    cell = conform("--gpu=cpu", "-m", "bert and offline", lab=lab(fault=lose)).cell
    assert [cell["stages"][name]["status"] for name in ("answers", "accuracy")] == ["pass", "fail"]
    assert cell["category"] == "accuracy"
    assert "differ from the eager" in cell["reason"]


def test_a_dropped_first_token_is_named_as_upstreams_fault(conform, lab):
    conform.folder.joinpath("lab.toml").write_text(lab(fault="tokens_dropped = 1"))
    for stage in ("answers", "accuracy"):
        cell = conform("--gpu=cpu", "-m", f"llama2-70b and server and {stage}").cell
        assert (cell["status"], cell["stages"][stage]["status"]) == ("fail", "fail")
        assert "leaves it out of the answer" in cell["reason"]
        assert "SUT.py" in cell["fix"]


def test_an_error_in_a_callback_is_named_and_a_batch_is_fitted(conform, lab):
    fault = """
def issue(samples, sound=issue):
    if min(len(samples), int(args.max_batchsize)) > 16:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    sound(samples)
"""
    result = conform(*RESNET, "--batch-size=64", "--fit-batch", lab=lab(fault=fault))
    assert (result.cell["status"], result.cell["batch_size"]) == ("pass", 16), result.out
    assert len(list(conform.engine_cache.rglob("resnet50.pth"))) == 1
    assert "SIGSEGV" not in "".join(log.read_text() for log in result.run_dir.rglob("output.log"))


def test_a_query_that_failed_in_silence_fails_the_cell(conform, lab):
    fault = "print('ERROR:main:thread: failed on contentid=[1], axis 1 is out of bounds')"
    cell = conform(*RESNET, lab=lab(fault=fault)).cell
    assert cell["stages"]["harness"]["status"] == "fail"
    assert "axis 1 is out of bounds" in cell["reason"]


def test_a_harness_cannot_download(bench, tmp_path):
    fault = """
import http.server, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
assert os.environ["HF_HUB_OFFLINE"] == "1"
urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/")
"""
    cell = bench("resnet50", {"env": {"FAULT": fault, "no_proxy": "*"}})
    with pytest.raises(Exception, match="exited with status 1"):
        cell.answer()
    assert "Connection refused" in cell.log


def test_sdxl_is_judged_without_the_accuracy_mode_that_downloads(conform, lab):
    cell = conform("--gpu=cpu", "-m", "sdxl and offline and accuracy", lab=lab()).cell
    assert cell["stages"]["accuracy"]["status"] == "pass"
    assert "those of a performance run" in cell["stages"]["accuracy"]["notes"][0]


def test_the_harness_runs_in_a_container(conform, lab, podman, modules):
    result = conform(
        *RESNET,
        lab=lab(fault="assert not Path('/var').exists()", more=podman.host_tools_keys(modules)),
        env=podman.env,
    )
    assert (result.cell["status"], result.cell["stages"]["accuracy"]["status"]) == ("pass", "pass"), (
        result.out
    )
    assert "torch" in result.report["run"]["hosts"][0]["implementations"]["ref"]


def test_odd_paths_and_local_changes(conform, checkout, modules, tmp_path):
    odd = shutil.copytree(checkout, tmp_path / "mon dépôt {model} $HOME")
    with (odd / "language/bert/run.py").open("a") as stream:
        stream.write("# changed\n")
    env = {"PYTHONPATH": str(modules), "LC_ALL": "C", "TZ": "Asia/Kolkata"}
    result = conform(*RESNET, "--impl=reference", f"--checkout={odd.name}", env=env)
    assert result.cell["status"] == "pass", result.out
    versions = result.report["run"]["hosts"][0]["implementations"]["reference"]
    assert versions["commit"].endswith(" with local changes")
