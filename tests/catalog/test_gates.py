import pytest

from mlconform.catalog import gates, memory, published
from mlconform.catalog.gpus import all_gpus, identify, require_gpu
from mlconform.catalog.models import all_models
from mlconform.errors import InputError

RELEASES = ("v3.1", "v4.0", "v4.1", "v5.0", "v5.1", "v6.0")


def predict(model, gpu, count=1, *, kind="nvidia", scenario="Offline", **options):
    return gates.predict(kind, model, scenario, require_gpu(gpu), count, **options)


def assert_rules_allow(model, scenario, gpu, count, round_name):
    # A round is not a release of the code: models that a release dropped are submitted with an older one.
    same_release = round_name in RELEASES and model in gates.offered("nvidia", round_name)
    for release in [None, round_name] if same_release else [None]:
        found = predict(model, gpu, count, scenario=scenario, release=release)
        assert found.prediction == "untested", (model, scenario, gpu, release, found.reason)
        assert found.gpu_count <= count


def test_rules_alone_allow_every_pair_in_the_published_table(published_rows, no_evidence):
    rows = [row for row in published_rows if row["benchmark"] in all_models()]
    assert {row["benchmark"] for row in published_rows} - set(all_models()) == {
        *("dlrm", "ssd-mobilenet", "ssd-resnet34")  # Retired before v3.1.
    }
    for row in rows:
        assert_rules_allow(
            row["benchmark"], row["scenario"], row["gpu_slug"], int(row["gpu_count"]), row["round"]
        )


def test_every_pair_in_the_published_table_is_supported(published_rows):
    for row in published_rows:
        if row["benchmark"] in all_models():
            found = predict(
                row["benchmark"], row["gpu_slug"], int(row["gpu_count"]), scenario=row["scenario"]
            )
            assert found.prediction == "supported", (row, found.reason)


def test_rules_alone_allow_all_our_own_evidence(request):
    evidence = [
        (model, gpu.slug, result)
        for gpu in all_gpus().values()
        for model in all_models()
        for result in published.results("nvidia", gpu, model)
    ]
    assert len(evidence) > 300
    request.getfixturevalue("no_evidence")
    for model, gpu, result in evidence:
        for scenario in result.scenarios:
            assert_rules_allow(model, scenario, gpu, result.gpu_count, result.round)


def test_the_evidence_names_only_known_gpus_and_models():
    for slug, models in published._table()["nvidia"].items():
        assert slug in all_gpus()
        assert set(models) <= set(all_models())


@pytest.mark.parametrize("release", [None, "v3.1", "v4.0", "v4.1"])
def test_bert_is_refused_on_a_v100(release):
    found = predict("bert", "v100", release=release)
    assert found.prediction == "unsupported"
    assert found.reason.startswith("needs SM 72 or newer; V100 is SM 70")


@pytest.mark.parametrize("kind", ["nvidia", "builtin", "mlc-reference"])
@pytest.mark.parametrize("gpu", ["rtx3060", "rtx4070", "rtx5070"])
def test_a_70b_model_is_refused_on_a_12_gb_card(kind, gpu):
    found = predict("llama2-70b", gpu, kind=kind)
    assert found.prediction == "unsupported"
    assert "weights" in found.reason
    assert "has 12 GiB" in found.reason


@pytest.mark.parametrize(
    ("model", "gpu", "release", "expected", "words"),
    [
        ("gptj", "rtx4090", None, "supported", "v4.0"),
        ("gptj", "rtx4090", "v4.0", "supported", "v4.0"),
        ("gptj", "rtx4090", "v4.1", "untested", "may need SM 87 or 90; RTX 4090 is SM 89"),
        ("gptj", "rtx4090", "v5.1", "unsupported", "it is in v3.1 to v5.0"),
        ("gptj", "rtx3090", "v3.1", "untested", "may need"),
        ("gptj", "rtx3090", "v4.1", "unsupported", "needs SM 89 or newer; RTX 3090 is SM 86 (for fp8)"),
        ("gptj", "agx-orin-64gb", "v4.1", "supported", "v4.1"),
        ("bert", "a10", None, "supported", "v2.1"),
        ("bert", "a10", "v4.1", "untested", "nearest published result is from v2.1"),
        ("bert", "rtx2080", "v4.1", "untested", "may need SM 80"),
        ("bert", "rtx5090", "v4.1", "unsupported", "needs SM 90 or older; RTX 5090 is SM 120"),
        ("bert", "rtx5090", None, "untested", "may need SM 90 or older"),
        ("bert", "h100", "v5.1", "unsupported", "not ported"),
        ("retinanet", "t4", "v3.1", "supported", "v3.1"),
        ("retinanet", "t4", "v4.1", "unsupported", "needs SM 80 or newer; T4 is SM 75"),
        ("resnet50", "v100", None, "untested", "passes the gates"),
        ("resnet50", "p100", None, "unsupported", "needs SM 70 or newer; P100 is SM 60"),
        ("resnet50", "rtx-pro-4500", None, "supported", "v6.0"),
        ("resnet50", "rtx-pro-4500", "v4.1", "untested", "predates Blackwell"),
        ("resnet50", "h200", None, "supported", "8 GPUs"),
        ("resnet50", "cpu", None, "unsupported", "needs an NVIDIA GPU"),
        ("sdxl", "rtx4090", None, "supported", "unreviewed community run"),
        ("dlrm-v2", "rtx3090", "v4.1", "untested", "host memory"),
        ("dlrm-v2", "orin-nx", None, "unsupported", "24.3 weights"),
        ("dlrm-v3", "b200", None, "supported", "`command`"),
        ("llama3.1-8b", "l40s", "v4.1", "unsupported", "it is in v5.1 to v6.0"),
        ("yolo", "h100", None, "unsupported", "have it: mlc-reference"),
    ],
)
def test_nvidia_by_release(model, gpu, release, expected, words):
    found = predict(model, gpu, release=release)
    assert (found.prediction, words in found.reason) == (expected, True), found.reason


@pytest.mark.parametrize(
    ("gpu", "available", "expected", "count"),
    [
        ("h200", 8, "supported", 1),
        ("h100", 8, "supported", 2),
        ("h100", 1, "untested", 1),
        ("l40s", 1, "unsupported", 2),
        ("l40s", 3, "untested", 2),  # It is published on eight, which proves nothing about two.
        ("l4", 3, "unsupported", 4),
        ("h100-mig-3g.40gb", 2, "unsupported", 1),
    ],
)
def test_a_large_model_takes_the_fewest_gpus_that_hold_it(gpu, available, expected, count):
    found = predict("llama2-70b", gpu, available, release="v4.1")
    assert (found.prediction, found.gpu_count) == (expected, count), found.reason


@pytest.mark.parametrize(
    ("model", "gpu", "release", "needs"),
    [
        ("gptj", "a100", "v3.1", ["SM line"]),
        ("gptj", "agx-orin-64gb", "v4.0", []),
        ("gptj", "rtx5090", "v4.0", ["SM line", "BUILD_TRTLLM=1"]),
        ("gptj", "rtx4090", "v4.1", ["SM line", "BUILD_TRTLLM=1"]),
        ("gptj", "rtx4090", "v5.0", []),
        ("gptj", "b300", "v5.0", ["BUILD_TRTLLM=1", "TRTLLM_BUILD_ARCH"]),
        ("whisper", "b300", "v5.1", ["BUILD_TRTLLM=1", "TRTLLM_BUILD_ARCH"]),
        ("whisper", "b300", "v6.0", []),
        ("whisper", "rtx5090", "v6.0", ["TRTLLM_BUILD_ARCH"]),
    ],
)
def test_what_building_tensorrt_llm_for_a_gpu_takes(no_evidence, model, gpu, release, needs):
    reason = predict(model, gpu, release=release).reason
    assert [each for each in ("SM line", "BUILD_TRTLLM=1", "TRTLLM_BUILD_ARCH") if each in reason] == needs
    assert ("`mlconform setup`" in reason) == bool(needs)


def test_the_precision_of_a_config_replaces_the_shipped_one():
    assert "needs SM 89 or newer" in predict("bert", "a100", precision="FP8").reason
    assert "needs SM 100 or newer" in predict("llama2-70b", "h200", precision="nvfp4").reason
    assert predict("bert", "a100-80gb", precision="something new").prediction == "supported"


def test_published_evidence_never_overrules_a_gate(edit_markers):
    edit_markers('[[impl.nvidia.gate]]\nmin_sm = 100\nreason = "a test"')
    assert predict("gptj", "h100").prediction == "unsupported"


def test_what_each_release_offers():
    having = {model: [r for r in RELEASES if model in gates.offered("nvidia", r)] for model in all_models()}
    assert having["rnnt"] == ["v3.1", "v4.0"]
    assert having["mixtral-8x7b"] == ["v4.1", "v5.0", "v5.1", "v6.0"]
    assert having["dlrm-v3"] == having["yolo"] == []
    assert gates.offered("nvidia", "4.1")["llama2-70b"] == ("Offline", "Server")
    assert "Interactive" in gates.offered("nvidia", "V5.0")["llama2-70b"]
    assert ["Interactive" in gates.offered("nvidia", r)["deepseek-r1"] for r in RELEASES[-2:]] == [
        False,
        True,
    ]
    with pytest.raises(InputError, match=r"does not drive it\. Choose from: v3\.1"):
        gates.offered("nvidia", "v6.1")


def test_a_scenario_that_the_model_or_release_lacks():
    assert "only Offline, SingleStream" in predict("3d-unet", "h100", scenario="Server").reason
    assert "it is in v5.0" in predict("llama2-70b", "h200", scenario="Interactive", release="v4.1").reason


@pytest.mark.parametrize(
    ("model", "gpu", "options", "words"),
    [
        ("gptj", "rtx4090", {}, None),
        ("gptj", "rtx3070", {}, "11.3 weights"),
        ("gptj", "rtx4080", {"precision": "fp32"}, "22.5 weights"),
        ("gptj", "v100-32gb", {"precision": "bf16"}, "needs SM 80 or newer; V100 is SM 70"),
        ("gptj", "v100-32gb", {"precision": "bf16", "size": "tiny"}, "needs SM 80"),
        ("mixtral-8x7b", "h100", {}, "H100 has 80 GiB"),
        ("llama3.1-405b", "rtx2060", {"size": "tiny"}, None),
        ("llama3.1-405b", "cpu", {"precision": "bf16"}, None),
        ("llama3.1-405b", "cpu", {"size": "full"}, "at fp32 (1512 weights"),
        ("rgat", "h100", {"size": "tiny"}, "have it: nvidia, mlc-reference"),
    ],
)
def test_builtin_on_one_gpu(model, gpu, options, words, monkeypatch):
    monkeypatch.setattr(memory, "host_memory_gib", lambda: 64.0)
    found = predict(model, gpu, 8, kind="builtin", **options)
    assert (found.prediction == "unsupported", found.gpu_count) == (bool(words), 1), found.reason
    assert (words or "") in found.reason


@pytest.mark.parametrize(
    ("model", "peak_gib"),
    [
        *(("resnet50", 1.0), ("bert", 1.5), ("retinanet", 6.0), ("3d-unet", 3.8), ("dlrm-v2", 50.2)),
        *(("gptj", 16.7), ("sdxl", 17.2), ("whisper", 5.5), ("llama3.1-8b", 19.0)),
    ],
)
def test_builtin_gates_bracket_the_peaks_measured_on_an_h100(model, peak_gib):
    def reason(gib):
        return gates.predict("builtin", model, "Offline", identify("H100", 90, gib), 1).reason

    assert reason(peak_gib).startswith("passes the gates")
    assert "of memory" in reason(0.7 * peak_gib)


def test_the_builtin_offers_are_the_workloads_and_probes_that_exist():
    from mlconform.workloads.registry import PROBES, WORKLOADS

    assert set(gates.offered("builtin")) == set(WORKLOADS)
    assert gates.offered("probes") == dict.fromkeys(PROBES, ("Probe",))


@pytest.mark.parametrize(
    ("gpu", "refused"),
    [("p100", "bf16 tf32 int8 fp8"), ("t4", "bf16 tf32 fp8"), ("a100", "fp8"), ("l4", ""), ("cpu", "tf32")],
)
def test_probes_follow_the_precision_table(gpu, refused):
    answers = {name: predict(name, gpu, kind="probes", scenario="Probe") for name in gates.offered("probes")}
    assert [name for name, found in answers.items() if found.prediction == "unsupported"] == refused.split()


def test_a_gpu_of_unknown_sm_is_not_skipped_for_it():
    found = gates.predict("nvidia", "bert", "Offline", identify("NVIDIA Z900", None, 24.0), 1)
    assert found.prediction == "untested"


@pytest.mark.parametrize("gpu", ["p100", "t4", "rtx3060", "l4", "h100", "b200", "orin-nano"])
def test_more_gpus_or_more_releases_never_make_an_answer_worse(gpu):
    rank = ["unsupported", "untested", "supported"].index
    for model in all_models().values():
        scenario = model.scenarios[0]
        by_count = [rank(predict(model.name, gpu, n, scenario=scenario).prediction) for n in (1, 2, 3, 8, 72)]
        assert by_count == sorted(by_count), model.name
        for release in RELEASES:
            assert (
                rank(predict(model.name, gpu, scenario=scenario, release=release).prediction) <= by_count[0]
            )


def test_a_published_result_is_no_evidence_for_a_precision_that_does_not_ship():
    assert predict("bert", "rtx4090").prediction == "supported"
    assert predict("bert", "rtx4090", precision="fp32").prediction == "untested"
