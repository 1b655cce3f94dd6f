"""Containers that we make: what they are given, and that they go."""

import os
import shutil

import pytest

from mlconform.errors import StageFailure
from mlconform.execution.container import Mount, path_for
from tests.containers.conftest import Bench
from tests.support.podman import BUSYBOX, serving_podman
from tests.support.processes import wait_for

INTERFACE_UP = 1
NOBODY = 65534
SYS_ADMIN = 1 << 21
CAPABILITIES = "sed -n 's/^CapBnd:.//p' /proc/self/status"


def test_one_container_serves_every_stage_and_is_then_removed(engine, bench):
    containers = bench.containers()
    build, harness = (containers.executor(gpu_uuids=[], mounts=[Mount(bench.folder)]) for _ in range(2))
    assert engine.ours() == []
    assert bench.run(build, "echo installed >/tmp/package") == 0
    assert bench.run(harness, "cat /tmp/package") == 0
    assert bench.lines == ["installed"]
    assert len(engine.ours()) == 1
    containers.close()
    wait_for(lambda: engine.ours() == [], "our containers to go")


def test_by_default_it_has_no_privilege_network_or_gpu(engine, bench):
    engine.add_image(
        "localhost/cuda-like:1",
        files={f"bin/{name}": shutil.which("busybox") for name in ("sh", "sed", "ls", "cat")},
        changes=["ENV NVIDIA_VISIBLE_DEVICES=all", 'ENTRYPOINT ["/banner"]', 'CMD ["bash"]'],
    )
    script = f"{CAPABILITIES}; echo $NVIDIA_VISIBLE_DEVICES; cd /sys/class/net; cat lo/flags; ls"
    assert bench.run(bench.executor(image="localhost/cuda-like:1"), script) == 0
    capabilities, gpus, loopback, *interfaces = bench.lines
    assert not int(capabilities, 16) & SYS_ADMIN
    assert gpus == "void"
    assert int(loopback, 16) & INTERFACE_UP
    assert not any(name.startswith("e") for name in interfaces)


def test_the_lab_files_keys_take_effect(engine, bench):
    (bench.folder / "data").mkdir()
    executor = bench.executor(
        mounts=["data:/data:ro"],
        shm_size="96m",
        ulimits={"nofile": 777, "nproc": 1000},
        capabilities=["SYS_ADMIN"],
        security_options=["seccomp=unconfined", "no-new-privileges"],
        devices=["/dev/null:/dev/given"],
        user="1234:5678",
    )
    bench.folder.chmod(0o755)
    script = f"""{CAPABILITIES}; echo $(id -u):$(id -g); ulimit -n; df -m /dev/shm | awk 'END {{print $2}}'
        ls /dev/given; awk '$2 == "/data" {{print substr($4, 1, 2)}}' /proc/mounts
        awk '/^(NoNewPrivs|Seccomp):/ {{print $2}}' /proc/self/status"""
    assert bench.run(executor, script) == 0
    assert int(bench.lines[0], 16) & SYS_ADMIN
    assert bench.lines[1:] == ["1234:5678", "777", "96", "/dev/given", "ro", "1", "0"]


def test_files_belong_to_the_caller(engine, bench, monkeypatch):
    os.chown(bench.folder, 4321, 4322)
    with monkeypatch.context() as caller:
        for name, value in {"getuid": 4321, "getgid": 4322, "getgroups": [4323]}.items():
            caller.setattr(os, name, lambda value=value: value)
        assert bench.run(bench.executor(), 'touch made "$HOME/.cache" && id -G') == 0
    made = (bench.folder / "made").stat()
    assert (made.st_uid, made.st_gid, bench.lines) == (4321, 4322, ["4322 4323"])


@pytest.mark.slow
def test_under_a_rootless_engine_files_belong_to_the_caller_too(monkeypatch):
    with serving_podman(rootless_user=NOBODY) as rig:
        monkeypatch.setenv("DOCKER_HOST", rig.env["DOCKER_HOST"])
        (rig.folder / "home").mkdir()
        os.chown(rig.folder / "home", NOBODY, NOBODY)
        bench = Bench(rig.folder / "home")
        with monkeypatch.context() as caller:
            caller.setattr(os, "getuid", lambda: NOBODY)
            assert bench.run(bench.executor(), "touch made") == 0
        bench.close()
        assert (bench.folder / "made").stat().st_uid == NOBODY


def test_a_folder_mounted_elsewhere_is_named_by_its_new_path(engine, bench):
    logs = bench.folder / "a log, folder"
    logs.mkdir()
    executor = bench.executor(needs=[Mount(bench.folder, bench.folder.parent / "work"), Mount(logs)])
    work = bench.folder.parent / "work"
    script = 'pwd; echo "$1 $CONF"; touch "$2/written"'
    assert (
        bench.run(executor, script, f"--x={bench.folder}/y", str(logs), env={"CONF": f"{bench.folder}/z"})
        == 0
    )
    assert bench.lines == [str(work), f"--x={work}/y {work}/z"]
    assert (logs / "written").exists()
    assert path_for(executor, bench.folder / "user.conf") == work / "user.conf"


def test_only_the_cells_gpus_are_exposed(gpu_podman, bench, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", gpu_podman.env["DOCKER_HOST"])
    gpu_podman.offer_gpus("GPU-aa", "GPU-bb", "GPU-cc")
    containers = bench.containers()
    assert containers.check(needs_gpu=True) == []
    for uuids in (["GPU-bb"], ["GPU-aa", "GPU-cc"]):
        executor = containers.executor(gpu_uuids=uuids, mounts=[Mount(bench.folder)])
        assert bench.run(executor, "echo /dev/nvidia* $NVIDIA_VISIBLE_DEVICES") == 0
    assert bench.lines == ["/dev/nvidia1 GPU-bb", "/dev/nvidia0 /dev/nvidia2 GPU-aa,GPU-cc"]


def test_a_runtime_that_adds_no_gpu_is_caught_before_the_command(gpu_podman, bench, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", gpu_podman.env["DOCKER_HOST"])
    with pytest.raises(StageFailure, match="started without any GPU device"):
        bench.run(bench.executor(gpu_uuids=["GPU-aa"], runtime="nvidia"), "touch ran")
    assert not (bench.folder / "ran").exists()
    wait_for(lambda: gpu_podman.ours() == [], "our containers to go")


def test_versions_name_the_image_by_its_id(engine, bench):
    versions = bench.containers().versions()
    assert (versions["image"], versions["image_id"]) == (BUSYBOX, engine.client.images.get(BUSYBOX).id)
    assert versions["container_engine"].endswith(engine.client.version()["Version"])
