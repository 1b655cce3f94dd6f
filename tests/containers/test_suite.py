"""Whole runs of the `command` kind in containers, with real LoadGen."""

import signal

import pytest

from tests.containers.conftest import sleepers
from tests.support import harness
from tests.support.podman import HOST_TOOLS
from tests.support.processes import wait_for

HANG = "note('hang'), os.execvp('sleep', ['sleep', '{nap}'])"


def in_image(rig, **entry):
    return harness.lab_entry(**entry) + rig.host_tools_keys()


def test_a_gpu_cell_builds_and_runs_in_one_container(conform, gpus, gpu_podman, tmp_path):
    uuids = gpus("l4", "h100").uuids
    gpu_podman.offer_gpus(*uuids)
    build = "Path('/etc/installed').touch()"
    check = "assert Path('/etc/installed').exists() and os.listdir('/dev').count('nvidia0') == 0"
    result = conform("--gpu=h100", lab=in_image(gpu_podman, build=build, harness=check), env=gpu_podman.env)
    assert (result.ret, result.cell["status"]) == (0, "pass"), result.out
    assert harness.events(tmp_path, "end")[0]["gpus"] == [uuids[1]]
    assert result.report["run"]["hosts"][0]["implementations"]["mine"]["image"] == HOST_TOOLS
    wait_for(lambda: gpu_podman.ours() == [], "our containers to go")


def test_a_container_is_seen_on_its_card_and_cannot_fall_back(conform, gpus, gpu_podman):
    gpu_podman.offer_gpus(*gpus("h100").uuids)
    lab = in_image(gpu_podman, name="sound") + in_image(gpu_podman, name="cpu", harness="gpus = []")
    sound, on_cpu = conform(lab=lab, env=gpu_podman.env).cells
    assert (sound["status"], sound["unproven"]) == ("pass", [])
    assert (on_cpu["status"], on_cpu["category"]) == ("error", "cpu-fallback")


@pytest.mark.parametrize(
    ("minors", "names", "outcome"),
    [
        pytest.param([0, 1], ["0", "1"], ["nvidia1"], id="by index"),
        pytest.param([1, 0], ["1", "0"], ["nvidia0"], id="an index is not a device file's number"),
        pytest.param([0], ["other"], ["nvidia0"], id="all, of one"),
        pytest.param([None], ["other"], ["nvidia0"], id="all, of one without a device file"),
        pytest.param([0, 1], ["1", "0"], "gave /dev/nvidia0 in place of /dev/nvidia1", id="a stale index"),
        pytest.param(
            [1], ["a", "b"], "gave /dev/nvidia0, /dev/nvidia1 in place of", id="all, with one hidden"
        ),
        pytest.param([0, 1], ["a", "b"], "unresolvable CDI devices nvidia.com/gpu=GPU-", id="all, of two"),
        pytest.param([None, None], ["0", "1"], "unresolvable CDI", id="an index that cannot be checked"),
    ],
)
def test_where_cdi_knows_no_uuid_a_cell_gets_its_own_card_or_none(
    conform, gpus, gpu_podman, tmp_path, minors, names, outcome
):
    cards = gpus(*["l4", "h100"][-len(minors) :])
    for index, minor in enumerate(minors):
        cards.set(index, **{} if minor is None else {"minor": minor})
    gpu_podman.offer_gpus(*names)
    check = f"assert [name for name in os.listdir('/dev') if 'nvidia' in name] == {outcome!r}"
    cell = conform("--gpu=h100", lab=in_image(gpu_podman, harness=check), env=gpu_podman.env).cell
    if isinstance(outcome, list):
        assert (cell["status"], cell["unproven"]) == ("pass", []), cell["reason"]
    else:
        assert (cell["status"], cell["category"], harness.events(tmp_path)) == ("error", "container", [])
        assert outcome in cell["reason"]
    wait_for(lambda: gpu_podman.ours() == [], "our containers to go")


def test_a_mig_slice_never_gets_its_whole_card(conform, gpus, gpu_podman):
    cards = gpus("a100")
    cards.set(0, minor=0)
    cards.split(0, "1g.10gb", 9728, 1)
    gpu_podman.offer_gpus("0")
    cell = conform(lab=in_image(gpu_podman), env=gpu_podman.env).cell
    assert (cell["status"], "nvidia.com/gpu=MIG-" in cell["reason"]) == ("error", True)


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
@pytest.mark.parametrize("habit", ["", "settings.max_duration_ms = 0"])
def test_a_container_keeps_utc_whatever_the_hosts_zone(conform, engine, zone, habit):
    lab = in_image(engine, build=None, harness=f"assert time.timezone == 0; {habit}")
    assert conform(lab=lab, env={**engine.env, "TZ": zone}).cell["status"] == "pass"


def test_a_timeout_in_the_users_container_costs_one_cell(conform, engine, tmp_path, nap):
    mounts = (*engine.host_tools_mounts(), f"{tmp_path}:/mnt/lab")
    with engine.users_container(*mounts, image=HOST_TOOLS) as container:
        hanging = harness.lab_entry(
            "hangs", harness=HANG.format(nap=nap), container=container.name, run_timeout=3
        )
        result = conform(lab=hanging + harness.lab_entry("works", container=container.name), env=engine.env)
        container.reload()
        assert (container.status, sleepers(nap)) == ("running", 0)
    outcomes = {cell["impl"]: (cell["status"], cell["category"]) for cell in result.cells}
    assert outcomes == {"hangs": ("fail", "timeout"), "works": ("pass", "none")}, result.out
    assert harness.events(tmp_path, "end")[0]["argv"][-1].startswith("/mnt/lab/")


def test_an_interrupt_removes_the_container_and_reports(conform, engine, nap):
    run = conform.start(lab=in_image(engine, build=None, harness=HANG.format(nap=nap)), env=engine.env)
    wait_for(lambda: sleepers(nap), "the command to start")
    run.process.send_signal(signal.SIGTERM)
    assert (run.wait().cell["status"], sleepers(nap)) == ("not-run", 0)
    wait_for(lambda: engine.ours() == [], "our containers to go")


def test_no_daemon_is_an_error_of_the_host(conform):
    lab = harness.lab_entry(image="any:1", scenarios=["Offline", "Server"])
    result = conform(lab=lab, env={"DOCKER_HOST": f"unix://{conform.folder}/s"})
    assert result.ret == 1
    assert [(cell["status"], cell["category"]) for cell in result.cells] == [("error", "container")] * 2
    assert "systemctl start docker" in result.out
