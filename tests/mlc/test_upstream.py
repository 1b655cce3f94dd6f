"""Opt-in: the real mlcflow, the real scripts and the real reference harness, through the suite."""

import re
import shutil

import pytest

from tests.mlc.upstream import RealMlc, given, make_data
from tests.support.podman import HOST_TOOLS
from tests.support.suite import CHECKOUT

CELL = ("-m", "resnet50 and offline")
SCENARIOS = ("Offline", "Server", "SingleStream", "MultiStream")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make_data(tmp_path_factory.mktemp("data"))


@pytest.fixture
def example(tmp_path, data):
    for name in ("lab.toml", "harness.py"):
        shutil.copy(CHECKOUT / "examples" / "reference-resnet50" / name, tmp_path)
    links = {"venv": given("MLC_VENV"), "inference": given("INFERENCE"), "imagenet": data / "images"}
    for name, target in {**links, "resnet50_v1.onnx": data / "resnet50_v1.onnx"}.items():
        (tmp_path / name).symlink_to(target)
    return tmp_path


@pytest.fixture(scope="module")
def reference(tmp_path_factory, data):
    real = RealMlc(tmp_path_factory.mktemp("reference"))
    real.register()
    real.seed_labels(data / "labels.tar.gz")
    args = [
        "--pip_loadgen=yes",
        "--adr.loadgen.tags=_from-pip",
        f"--imagenet_preprocessed_path={data}/preprocessed",
    ]
    model = {"MLC_MLPERF_CUSTOM_MODEL_PATH": str(data / "resnet50_v1.onnx")}
    real.entry = lambda: real.lab(implementation="reference", args=args, env=model)
    return real


@pytest.fixture
def nvidia(tmp_path_factory, gpus, data):
    real = RealMlc(tmp_path_factory.mktemp("nvidia"))
    real.replace_leaves(data)
    real.offer_nvidia_code()
    real.register()
    [_, real.gpu] = gpus("l4", "h100").uuids
    return real


class TestTheExample:
    def test_passes_in_all_four_scenarios(self, conform, example):
        result = conform("--gpu=cpu")

        assert result.statuses == {f"reference-resnet50-{scenario}-cpu": "pass" for scenario in SCENARIOS}, (
            result.out
        )

    def test_refuses_the_cpu_on_a_gpu_cell(self, conform, example, gpus):
        gpus("h100")
        result = conform(*CELL)

        assert (result.cell["status"], result.cell["category"]) == ("error", "dependency"), result.out
        assert "no working CUDAExecutionProvider" in result.log("build")

    def test_fails_when_the_model_raises_although_loadgen_says_valid(self, conform, example, data):
        (example / "resnet50_v1.onnx").unlink()
        (example / "resnet50_v1.onnx").symlink_to(data / "one-at-a-time" / "resnet50_v1.onnx")
        result = conform(*CELL, "--gpu=cpu", "--queries=3", "--batch-size=2")

        assert result.cell["stages"]["harness"]["status"] != "pass"
        assert "Result is : VALID" in next(result.run_dir.rglob("mlperf_log_summary.txt")).read_text()


class TestTheReference:
    def test_passes_in_all_four_scenarios_and_leaves_a_home_without_findings(
        self, conform, mlconform, reference
    ):
        result = conform("-m", "resnet50", "--gpu=cpu", lab=reference.entry())

        assert result.statuses == {f"m-resnet50-{scenario}-cpu": "pass" for scenario in SCENARIOS}, result.out
        assert {cell["loadgen"]["queries"] for cell in result.cells} == {8}
        assert {cell["stages"]["answers"]["status"] for cell in result.cells} == {"pass"}
        assert all("echo max_duration" in str(cell["stages"]["harness"]["proofs"]) for cell in result.cells)
        assert mlconform("doctor", "--gpu=cpu", "--json").json["findings"] == []

    def test_does_not_pass_a_gpu_cell_on_the_cpu(self, conform, gpus, tmp_path_factory, data):
        real = RealMlc(tmp_path_factory.mktemp("fallback"))
        real.replace_leaves(data)
        real.register()
        gpus("h100")
        args = [
            "--pip_loadgen=yes",
            "--adr.loadgen.tags=_from-pip",
            f"--imagenet_preprocessed_path={data}/preprocessed",
        ]
        env = {"MLC_MLPERF_CUSTOM_MODEL_PATH": str(data / "resnet50_v1.onnx")}
        result = conform(*CELL, lab=real.lab(implementation="reference", args=args, env=env))

        assert (result.cell["status"], result.cell["category"]) == ("error", "cpu-fallback"), result.out
        assert "falls back to CPUExecutionProvider" in result.cell["reason"]


class TestNvidiaWithARecorderForMake:
    @pytest.mark.parametrize(
        ("version", "model", "release", "batch"),
        [
            ("r4.1-dev", "resnet50", "v4.0", "4"),
            ("r4.1", "resnet50", "v4.1", "4"),
            ("r5.0-dev", "resnet50", "v4.0", "4"),
            ("r5.0", "resnet50", "v5.0", "resnet50:4"),
            ("r5.1-dev", "resnet50", "v5.0", "resnet50:4"),
            ("r6.0-dev", "resnet50", "v5.0", "resnet50:4"),
            ("r6.0", "resnet50", "v6.0", "resnet50:4"),
            ("r5.1", "sdxl", "v5.1", "clip1:8,clip2:8,unet:8,vae:4"),
        ],
    )
    def test_each_run_builds_once_and_then_runs_once(self, conform, nvidia, version, model, release, batch):
        lab = nvidia.lab(implementation="nvidia", version=version)
        for number, more in enumerate([(), ("--batch-size=4",), ("--batch-size=4",)], start=1):
            result = conform("-m", f"{model} and offline", "--gpu=h100", *more, lab=lab)
            assert result.ret == 0, result.out
            assert len(nvidia.made("generate_engines")) == len(nvidia.made("run_harness")) == number
            assert "make generate_engines" not in result.log("harness")
            assert "echo max_duration" in str(result.cell["stages"]["harness"]["proofs"])
            assert (result.cell["stages"]["answers"]["status"] == "pass") == (release < "v5.1")

        for call in (nvidia.made("generate_engines")[-1], nvidia.made("run_harness")[-1]):
            assert (call["CUDA_VISIBLE_DEVICES"], call["EXTERNAL_USER"]) == (nvidia.gpu, "1")
            assert call["flags"]["gpu_batch_size"] == batch
            assert call["release"] == release

    def test_sdxl_single_stream_gets_round_mlcs_broken_preset(self, conform, nvidia):
        lab = nvidia.lab(implementation="nvidia", version="r5.0")
        result = conform("-m", "sdxl and singlestream", "--gpu=h100", lab=lab)

        assert result.ret == 0, result.out
        assert nvidia.made("run_harness")[0]["flags"]["gpu_batch_size"] == "clip1:2,clip2:2,unet:2,vae:1"

    def test_in_docker_both_stages_use_one_container(self, conform, nvidia, gpu_podman):
        gpu_podman.client.images.get(HOST_TOOLS).tag("localhost/local/frame", "base-latest")
        # MLC's own home is not the container's. This stands for the one that building the image would make.
        nvidia.home, host_home = nvidia.folder / "inner-home", nvidia.home
        nvidia.register()
        inner = {
            "MLC_REPOS": nvidia.home,
            "PATH": f"{nvidia.bin}:/usr/bin:/bin",
            "HOME": "/root",
            **nvidia.env,
        }
        nvidia.home = host_home
        shared = [
            *gpu_podman.host_tools_mounts(),
            f"{nvidia.bin.parent}:ro",
            f"{given('INFERENCE')}:ro",
            str(nvidia.folder),
        ]
        docker_args = ["--network=none", *(f"--env={name}={value}" for name, value in inner.items())]
        docker_args += [f"--volume={mount.removesuffix(':ro')}:{mount}" for mount in shared]
        args = ["--docker_image_name=frame", "--docker_base_image=base"]
        lab = nvidia.lab(
            implementation="nvidia", version="r6.0-dev", docker=True, docker_args=docker_args, args=args
        )
        result = conform(*CELL, "--gpu=h100", lab=lab, env=gpu_podman.env)

        assert result.ret == 0, result.out
        [build], [run] = nvidia.made("generate_engines"), nvidia.made("run_harness")
        assert build["MLCONFORM_CONTAINER"] == run["MLCONFORM_CONTAINER"] is not None
        assert run["CUDA_VISIBLE_DEVICES"] == nvidia.gpu
        launch = re.search(r"docker run -dt .* --rm ", result.log("build"))[0]
        assert re.findall(r"--gpus\S+|--privileged|--dns|--cap-add", launch) == [
            f"""--gpus="device={nvidia.gpu}"'"""
        ]
        assert not gpu_podman.ours()

    @pytest.mark.parametrize(
        ("version", "script", "old", "new", "words"),
        [
            ("r4.0", None, "", "", "ctuning"),
            ("r6.1-dev", None, "", "", "v6.1-dev"),
            ("r5.0", "app-mlperf-inference-nvidia", "  v5.0:", "  v5.0-renamed:", "v5.0"),
        ],
    )
    def test_what_preflight_calls_certain_does_stop_the_real_mlcr(
        self, conform, nvidia, version, script, old, new, words
    ):
        if script:
            meta = nvidia.scripts / "script" / script / "meta.yaml"
            meta.write_text(meta.read_text().replace(f"\n{old}\n", f"\n{new}\n"))
        lab = nvidia.lab(implementation="nvidia", version=version)
        foreseen = conform(*CELL, "--gpu=h100", lab=lab)
        happened = conform(*CELL, "--gpu=h100", "--ignore-preflight", lab=lab)

        assert foreseen.cell["stages"]["preflight"]["category"] == "automation"
        assert happened.cell["stages"]["build"]["category"] == "automation", happened.out
        assert words in foreseen.cell["reason"]
        assert re.search(f"variation tags .*{words}.* are not matching", happened.log("build"))
