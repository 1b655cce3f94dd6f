"""Every model, tiny, through real engines and the real LoadGen."""

import json
import re
import zipfile

import pytest

from mlconform.catalog.models import all_models
from mlconform.errors import StageFailure
from mlconform.workloads.registry import WORKLOADS
from tests.support.builtin_rig import change_weight, detail_log, rewrite_archive, run_python
from tests.support.rigs import require_programs


def test_the_suite_passes_every_model_in_every_scenario(conform):
    result = conform("--gpu=cpu")

    assert result.ret == 0, result.out
    cells = {(cell["model"], cell["scenario"]): cell for cell in result.cells}
    assert set(cells) == {(name, s) for name, model in all_models().items() for s in model.scenarios}
    for (model, _), cell in cells.items():
        if model not in WORKLOADS:
            assert cell["status"] == "unsupported"
            assert re.search("these implementations have it|`command`", cell["reason"])
            continue
        assert cell["status"] == "pass"
        assert list(cell["stages"]) == ["preflight", "build", "harness", "answers", "accuracy"]
        assert cell["variant"] == {
            "size": "tiny",
            "precision": "fp32",
            "engine": "export",
            "weights": "seeded",
        }
        assert (result.run_dir / cell["loadgen_dir"] / "mlperf_log_summary.txt").stat().st_size
        notes = " ".join(cell["stages"]["accuracy"]["notes"])
        assert "Ran on the CPU" in notes
        assert 0 < float(re.search(r"Relative error (\S+) against eager fp64", notes)[1]) < 1e-5
    assert len(list(conform.engine_cache.glob("*/engine/weights.bin"))) == len(WORKLOADS)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("model", ["resnet50", "bert", "gptj", "mixtral-8x7b"])
def test_half_precisions_are_really_used_and_pass(built, model, precision):
    cell = built(model, precision=precision)
    cell.run("accuracy")

    error = float(re.search(r"Relative error (\S+) against eager fp32", cell.notes)[1])
    assert error > {"fp16": 5e-5, "bf16": 1e-3}[precision]


@pytest.mark.parametrize("scenario", ["Server", "SingleStream"])
def test_gptj_reports_first_tokens_and_counts_the_rest(built, scenario):
    log = detail_log(built("gptj").run("harness", scenario, queries=5, latency_ms=20000))

    assert log["result_query_count"] == 5
    assert 0 < log["result_first_token_max_latency_ns"] < log["result_max_latency_ns"]
    assert log["result_time_to_output_token_min"] > 0
    assert not any(key.startswith("error") for key in log)


@pytest.mark.parametrize(("model", "batch_size"), [("bert", 1), ("bert", 5), ("gptj", 1), ("gptj", 3)])
def test_answers_are_right_whatever_the_batch_and_the_count(built, model, batch_size):
    cell = built(model, batch_size=batch_size)
    logs = cell.run("accuracy", queries=13)

    assert len(json.loads((logs / "mlperf_log_accuracy.json").read_text())) == 13
    buffers = json.loads((cell.engine_dir / "manifest.json").read_text())["buffers"]
    assert buffers["keys0" if model == "gptj" else "input_ids"]["shape"][0] == batch_size


def test_a_huge_batch_is_really_allocated(conform):
    result = conform("-m", "resnet50 and offline", "--gpu=cpu", f"--batch-size={2**31}")

    assert result.cell["category"] == "host-memory", result.out


def test_full_sizes_are_the_real_ones():
    """Built on the meta device, and held against the published counts and our own table."""
    counts = run_python(
        """
        import json, torch
        from mlconform.workloads import contract, registry, stage, weights
        counts = {}
        for model in registry.WORKLOADS:
            recipe = contract.Recipe(model=model, size="full", precision="fp16", batch_size=1)
            workload = stage.workload_class(model)(recipe, torch.device("meta"))
            sizes = {n: p.numel() for n, p in weights.skeleton(workload.architecture).named_parameters()}
            counts[model] = [sum(sizes.values()), sum(v for n, v in sizes.items() if workload.is_stored(n))]
        print(json.dumps(counts))
        """
    )

    assert counts["resnet50"][0] == 25_557_032
    assert counts["gptj"][0] == 6_050_882_784
    assert counts["llama3.1-8b"][0] == 8_030_261_248
    for model, (total, stored) in counts.items():
        assert total == pytest.approx(all_models()[model].parameters, rel=0.05), model
        assert stored / 1e6 == pytest.approx(WORKLOADS[model].stored_millions, abs=1), model


@pytest.mark.parametrize("model", ["bert", "gptj"])
def test_programs_are_ordinary_torch_export_archives(built, model):
    """Without its generated source, an archive goes through `torch.export.load`, and must still be right."""
    cell = built(model)
    for program in cell.engine_dir.glob("*.pt2"):
        assert rewrite_archive(program, lambda name, data: None if name.endswith("forward.py") else data)
    cell.run("accuracy")

    assert "Relative error" in cell.notes


def test_aoti_compiles_a_library_that_passes_and_can_fail(built):
    require_programs("g++")
    cell = built("3d-unet", engine="aoti")
    cell.run("accuracy")

    with zipfile.ZipFile(cell.engine_dir / "forward.pt2") as archive:
        assert any(name.endswith(".so") for name in archive.namelist())
    change_weight(cell.engine_dir, "bottleneck.conv1.conv.weight", lambda values: -values)
    with pytest.raises(StageFailure, match="differ from the eager reference"):
        cell.run("accuracy")
