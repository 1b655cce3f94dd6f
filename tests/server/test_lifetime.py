"""A server's start, its hold on the cards, and its end."""

import json
import signal

import pytest

from tests.server.conftest import STAND_IN, entry, failed_in, recorded, started
from tests.support.processes import assert_none_left_in, wait_for, working_in

BOTH = {"models": ["llama3.1-8b", "gptj"], "scenarios": ["Offline", "Server"]}


def proof(cell, stage="harness"):
    return next(each for each in cell["stages"][stage]["proofs"] if each["name"] == "gpu")


@pytest.mark.parametrize(
    ("flags", "starts"), [([], 2), (["-n2"], 2), (["--each-gpu"], 4), (["-n2", "--each-gpu"], 4)]
)
def test_it_starts_once_for_each_model_and_card(conform, gpus, tmp_path, flags, starts):
    gpus("h100", "h100")

    result = conform("-m", "not accuracy", *flags, lab=started("gpu", **BOTH))

    assert list(result.statuses.values()) == ["pass"] * 2 * starts, result.out
    assert len(recorded(tmp_path, "started")) == starts
    for cell in result.cells:
        assert (proof(cell)["status"], cell["warnings"]) == ("held", [])
        assert [each["uuid"] for each in cell["telemetry"]] == cell["gpu_uuids"] != []
        assert cell["capabilities"]
    assert not working_in(tmp_path)


def test_a_worker_on_the_gpu_counts_and_does_not_outlive_the_model(conform, gpus, tmp_path):
    """Or the second model would find the card in use."""
    gpus("h100")

    result = conform("--gpu-wait=0", "-m", "harness", lab=started("worker", **BOTH))

    assert list(result.statuses.values()) == ["pass"] * 4, result.out
    assert not working_in(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_a_run_that_is_ended(conform, tmp_path, number):
    run = conform.start(lab=started("worker", "hangs"))
    wait_for(lambda: list(run.run_dir.glob("logs/*/harness/request.json")), "the harness")

    run.process.send_signal(number)
    run.wait()

    assert_none_left_in(tmp_path)


def test_a_failure_gives_the_next_cell_and_a_retry_a_new_server(conform, tmp_path):
    result = conform("--retries=1", lab=started("500", scenarios=["Offline", "Server"]))

    assert [(cell["status"], failed_in(cell)) for cell in result.cells] == [("fail", "harness")] * 2
    assert len(recorded(tmp_path, "started")) == 4


def test_a_server_that_cannot_start_is_tried_once(conform, tmp_path):
    result = conform(lab=started("dies-at-start", scenarios=None))

    assert [cell["category"] for cell in result.cells] == ["gpu-memory"] * 4
    assert len(recorded(tmp_path, "started")) == 1


def test_an_open_port_is_not_readiness(conform):
    result = conform("-m", "build", lab=started("loading=5"))

    assert result.cell["status"] == "pass"
    assert result.cell["stages"]["build"]["seconds"] > 5


def test_a_script_that_returns_is_told_to_stay_in_the_foreground(conform):
    cell = conform(lab=entry(start=["sh", "-c", "true", "{port}"])).cell

    assert (cell["status"], failed_in(cell)) == ("fail", "build")
    assert "foreground" in cell["fix"]


def test_another_server_on_its_port_is_never_asked(conform, running, tmp_path):
    run = conform.start(lab=entry(start=["sh", "-c", "echo {port} > port; exec sleep 600"]))
    running(
        port=int(wait_for(lambda: (tmp_path / "port").exists() and (tmp_path / "port").read_text(), "it"))
    )

    cell = run.wait().cell

    assert (cell["status"], cell["category"]) == ("error", "network")
    assert f"(pid {running.servers[0].pid}), which this cell did not start" in cell["reason"]
    assert recorded(tmp_path, "model") == []


def test_a_server_on_the_cpu_fails_before_its_run(conform, gpus, tmp_path):
    gpus("h100")

    cell = conform(lab=started()).cell

    assert (cell["status"], cell["category"], failed_in(cell)) == ("error", "cpu-fallback", "build")
    assert len(recorded(tmp_path, "model")) == 1


@pytest.mark.parametrize(("mib", "status"), [(600, "error"), (4000, "pass"), (-1, "pass")])
def test_a_context_without_the_weights_is_no_use_of_the_gpu(conform, gpus, tmp_path, mib, status):
    gpus("h100").set(0, process_mib=mib)
    with (tmp_path / "weights.gguf").open("wb") as weights:
        weights.write(b"GGUF" + bytes(1000))
        weights.truncate(15 * 2**30)

    cell = conform("-m", "build", lab=started("gpu", weights="weights.gguf")).cell

    assert cell["status"] == status
    assert ("600 MiB, which is too little to hold the weights" in cell["reason"]) == (status == "error")


@pytest.mark.parametrize(("xid", "status"), [(43, "pass"), (79, "error")])
def test_a_kernel_that_a_probe_crashes_is_no_fault_of_the_card(conform, gpus, xid, status):
    gpus("h100")

    cell = conform("-m", "harness", lab=started("gpu", "dies-of-long", f"xid={xid}", context=4096)).cell

    assert (cell["status"], f"Xid {xid}" in cell["reason"]) == (status, status == "error")


def test_a_running_server_is_found_on_its_card_and_left_alone(conform, gpus, running):
    cards = gpus("h100", "h100")
    url = running("worker", "names=llama", gpu=cards.uuids[1])

    result = conform("--gpu-wait=0", lab=entry(url=f"{url}/v1/", scenarios=["Offline", "Server"]))

    for cell in result.cells:
        assert (cell["status"], cell["warnings"], cell["unproven"]) == ("pass", [], []), result.out
        assert (cell["gpu_uuids"], proof(cell)["status"]) == (cards.uuids[1:], "held")
    assert running.servers[0].poll() is None


def test_a_running_server_on_the_cpu_is_no_pass_of_the_gpu(conform, gpus, running):
    gpus("h100")

    cell = conform(lab=entry(url=running())).cell

    assert (cell["status"], cell["category"]) == ("error", "cpu-fallback")


@pytest.mark.parametrize(("flag", "category"), [("--gpu-wait=0", "driver"), ("--share-gpu", "cpu-fallback")])
def test_a_stranger_on_the_card_is_not_taken_for_the_server(conform, gpus, running, flag, category):
    running("gpu", gpu=gpus("h100").uuids[0])

    cell = conform(flag, lab=entry(url=running())).cell

    assert (cell["status"], cell["category"]) == ("error", category)


def test_a_process_that_cannot_be_traced_proves_nothing_and_blocks_nothing(conform, gpus, running):
    gpus("h100").set(0, holder_pid=2**22 + 5)

    cell = conform("--gpu-wait=0", lab=entry(url=running())).cell

    assert (cell["status"], proof(cell)["status"]) == ("pass", "unproven")
    assert "cannot be traced to the server" in cell["unproven"][0]


def test_our_own_server_under_the_hosts_pid_is_not_taken_for_one_on_the_cpu(conform, gpus):
    """As when the suite is in a container. From the second stage on, that process is no newcomer."""
    listed = gpus("h100").folder / "0/holder_pid"
    start = ["sh", "-c", f'echo {2**22 + 5} > {listed}; exec "$@"', "sh", *STAND_IN, "{port}"]

    result = conform("-m", "harness", lab=entry(start=start, scenarios=["Offline", "Server"]))

    assert [(cell["status"], proof(cell)["status"]) for cell in result.cells] == [("pass", "unproven")] * 2


@pytest.mark.parametrize(("used_mib", "status"), [(20000, "pass"), (500, "error")])
def test_where_nvml_hides_processes_memory_in_use_is_a_doubt(conform, gpus, running, used_mib, status):
    gpus("h100").set(0, hides_processes=1, used_mib=used_mib)

    cell = conform("-m", "harness", lab=entry(url=running())).cell

    assert cell["status"] == status
    assert proof(cell, "build")["status"] == ("unproven" if status == "pass" else "broken")


def test_a_start_that_fails_on_one_card_is_still_tried_on_the_next(conform, gpus, running):
    url = running("gpu", gpu=gpus("h100", "h100").uuids[1])

    result = conform("--each-gpu", "-m", "harness", lab=entry(url=url))

    assert [cell["category"] for cell in result.cells] == ["cpu-fallback", "none"]


def test_nobody_at_the_url_is_an_error_at_once(conform, running):
    url = running()
    running.servers[0].kill()

    cell = conform(lab=entry(url=url)).cell

    assert (cell["status"], cell["category"]) == ("error", "network")
    assert (failed_in(cell), cell["reason"]) == ("preflight", f"Nothing listens at {url}.")


@pytest.mark.parametrize(
    ("names", "asked", "status", "words"),
    [
        ("a,b", "b", "pass", "serves b."),
        ("a,b", None, "error", "several models: a, b"),
        ("a", "b", "error", "404"),
    ],
)
def test_the_name_in_requests(conform, running, names, asked, status, words):
    cell = conform("-m", "build", lab=entry(url=running(f"names={names}"), served_model=asked)).cell

    assert cell["status"] == status
    assert words in json.dumps(cell)


@pytest.mark.parametrize(
    ("traits", "key", "outcome"),
    [
        (["key=LAB_PASS_WORD"], "Zq8unusual4keyValue", ("pass", "none")),
        (["key=OTHER"], 'Ab"cd\\Zq8unusual4keyValue', ("error", "permission")),
        (["echoes-key"], "Zq8unusual4keyValue", ("fail", "invalid-run")),
        ([], "", ("error", "bad-config")),
    ],
)
def test_a_key_is_sent_and_never_written(conform, traits, key, outcome):
    env = {"LAB_PASS_WORD": key, "OTHER": "another", "http_proxy": "http://127.0.0.1:9", "no_proxy": ""}

    result = conform(lab=started(*traits, api_key_env="LAB_PASS_WORD"), env=env)

    assert (result.cell["status"], result.cell["category"]) == outcome
    files = [path for path in result.run_dir.rglob("*") if path.is_file()]
    assert [path for path in files if b"Zq8un" in path.read_bytes()] == []
    assert "Zq8un" not in result.out


def test_in_a_container(conform, podman, tmp_path):
    lab = started("worker", scenarios=["Offline", "Server"]) + podman.host_tools_keys()

    result = conform(lab=lab, env=podman.env)

    assert list(result.statuses.values()) == ["pass"] * 2, result.out
    assert "In container" in (result.run_dir / result.cells[0]["stages"]["build"]["log"]).read_text()
    assert len(recorded(tmp_path, "started")) == 2  # The server, and its worker.
    assert podman.ours() == []
    assert not working_in(tmp_path)


def test_a_container_with_its_own_network_is_refused_before_the_wait(conform, podman, tmp_path):
    with podman.users_container(tmp_path) as container:
        cell = conform(lab=started(container=container.name), env=podman.env).cell

    assert (cell["category"], failed_in(cell)) == ("container", "preflight")
    assert "--network host" in cell["fix"]
