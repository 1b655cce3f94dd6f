"""Models whose harness is the client of an LLM server."""

import socket

import psutil
import pytest

SECRET = "hunter2-hunter2"
SELECTION = ("-m", "llama3.1-8b and offline")


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def lab(tree, port, **keys):
    return tree.lab(run_args=["--core_type=trtllm_endpoint"], server_port=port, **keys)


@pytest.mark.parametrize("detach", [False, True], ids=["foreground", "left behind make"])
def test_the_server_is_started_awaited_and_stopped(new, conform, port, detach):
    new.before("run_llm_server", f"detach = {detach}")
    run = conform(*SELECTION, lab=lab(new, port, env={"HF_TOKEN": SECRET}))

    assert run.cell["status"] == "pass", run.out
    assert list(run.cell["stages"]) == ["preflight", "harness", "answers"]
    assert [call["action"] for call in new.calls()] == ["generate_engines", "run_llm_server", "run_harness"]
    assert not psutil.pid_exists(int((new.root / "server.pid").read_text()))
    assert "Launch ENV" in run.log("harness")
    assert SECRET not in run.log("harness")


def test_a_server_that_dies_is_explained_from_its_own_log(new, conform, port):
    log = "Path(os.environ['LOG_DIR'], 'trtllm_serve_0.log')"
    new.before(
        "run_llm_server", f"{log}.write_text('torch.OutOfMemoryError: CUDA out of memory.'); sys.exit(1)"
    )
    cell = conform(*SELECTION, lab=lab(new, port)).cell

    assert (cell["status"], cell["category"]) == ("fail", "gpu-memory")
    assert not new.calls("run_harness")


def test_make_returning_0_without_a_server_does_not_wait_for_the_timeout(new, conform, port):
    new.before("run_llm_server", "sys.exit(0)")
    cell = conform(*SELECTION, lab=lab(new, port)).cell

    assert (cell["status"], cell["category"]) == ("fail", "unknown")
    assert "no server listens" in cell["reason"]


def test_another_server_on_the_port_is_not_measured(new, conform):
    with socket.create_server(("127.0.0.1", 0)) as other:
        cell = conform(*SELECTION, lab=lab(new, other.getsockname()[1])).cell

    assert (cell["status"], cell["category"]) == ("error", "network")
    assert not new.calls("run_harness")


def test_a_server_that_would_take_another_gpu_is_not_started(new, conform, gpus, port):
    gpus("h200", "h100")
    cell = conform(*SELECTION, "--gpu=h100", lab=lab(new, port)).cell

    assert (cell["status"], cell["category"]) == ("error", "bad-config")
    assert "first GPUs" in cell["reason"]
    assert not new.calls()
