"""Several variants in one run, and what keeps two runs' cells apart."""

import json
import re
import shlex

import pytest

from mlconform.errors import InputError
from mlconform.lab.labfile import load_lab
from mlconform.options import from_flags
from mlconform.records import CPU
from mlconform.report.history import read_history
from tests.support.harness import events, lab_entry
from tests.support.suite import CHECKOUT

TOO_LARGE = "batch > 100 and sys.exit('CUDA out of memory')"
LAB = lab_entry(batch_size=8, build=TOO_LARGE)
STORED = CHECKOUT / "tests" / "report" / "stored-nights"


def variants(tmp_path, text, **flags):
    (path := tmp_path / "lab.toml").write_text(text)
    return load_lab(path).implementations([], from_flags(flags))


def test_each_batch_size_has_its_own_cell_engine_rerun_and_history(conform, mlconform, tmp_path):
    plain = lab_entry("plain", build=None)
    first = conform("--batch-size=4,256", "-n2", lab=LAB + plain)
    assert first.statuses == {
        "mine-resnet50-Offline-cpu-batch_size_4": "pass",
        "mine-resnet50-Offline-cpu-batch_size_256": "fail",
        "plain-resnet50-Offline-cpu": "pass",
    }
    assert sorted(event["argv"][-1] for event in events(tmp_path, "build")) == ["256", "4"]
    assert "batch_size 256  fail" in first.out

    [failed] = [cell for cell in first.cells if cell["status"] == "fail"]
    again = conform(*shlex.split(failed["rerun"])[2:], "--baseline=run-1")
    assert (again.cell["batch_size"], again.cell["status"]) == (256, "fail")
    before, tonight = read_history(again.run_dir / "history.json")
    assert [before.points[key].status for key in tonight.points] == ["fail"]
    assert list(conform("--rerun-failed=run-1").statuses) == [failed["id"]]


def test_a_matrix_makes_a_cell_for_each_combination(conform, tmp_path):
    matrix = "[impl.mine.matrix]\nBatch-Size = [4, 256]\nanswers = ['int32', 'unchecked']\n"
    known = "[[known_failure]]\nreason = 'too large'\nvariant = {batch_size = 256}\n"
    result = conform(lab=LAB + matrix + known)
    assert {name.partition("cpu-")[2]: status for name, status in result.statuses.items()} == {
        "batch_size_4-int32": "pass",
        "batch_size_4-unchecked": "pass",
        "batch_size_256-int32": "known-fail",
        "batch_size_256-unchecked": "known-fail",
    }
    assert (result.ret, result.report["run"]["warnings"]) == (0, [])
    second = result.cells[1]
    assert second["variant"] == {"batch_size": "4", "answers": "unchecked"}
    assert conform(*shlex.split(second["rerun"])[2:]).statuses == {second["id"]: "pass"}
    assert "Did you mean 'batch_size_4-int32'?" in conform("--variant=batch_size_4-int3").out


def test_builtin_takes_its_flags_as_keys_and_a_flag_overrules_them(tmp_path):
    (tmp_path / "ckpt").mkdir()
    text = "[impl.t]\nkind = 'builtin'\nsize = 'Tiny'\nengine = 'aoti'\nqueries = 3\n"
    text += "weights = {GPT-J = 'ckpt'}\n"
    [impl] = variants(tmp_path, text + "precision = 'bf16'\nbatch_size = 2\n")
    cell = impl.cell_for("gptj", "Offline", CPU, 1)
    weights = str(tmp_path / "ckpt")
    assert impl.variant(cell) == {"size": "tiny", "precision": "bf16", "engine": "aoti", "weights": weights}
    assert (impl.cell_id(cell), cell.batch_size, impl.options.queries) == ("t-gptj-Offline-cpu", 2, 3)
    [impl] = variants(tmp_path, text, engine="export")
    assert impl.variant(cell)["engine"] == "export"


def test_a_flag_replaces_a_list_of_the_matrix_so_that_no_label_lies(tmp_path):
    text = "[impl.t]\nkind = 'builtin'\n[impl.t.matrix]\nprecision = ['fp16', 'bf16']\n"
    [impl] = variants(tmp_path, text, precision="fp32")
    assert (impl.variation.label, impl.options.precision) == ("fp32", "fp32")


def test_precisions_run_side_by_side_on_the_real_workload(conform):
    result = conform("-m", "dlrm-v2 and offline", "--precision=fp32,BF16")
    assert result.statuses == {f"builtin-dlrm-v2-Offline-cpu-{name}": "pass" for name in ("fp32", "bf16")}
    assert [cell["variant"]["precision"] for cell in result.cells] == ["fp32", "bf16"]
    assert ["--precision=bf16" in cell["rerun"] for cell in result.cells] == [False, True]
    assert not any(cell["stages"]["build"].get("shared_with") for cell in result.cells)


def test_a_kind_without_precisions_gets_no_variants_of_them(tmp_path):
    assert len(variants(tmp_path, LAB, precision="fp16,bf16")) == 1


def test_labels_are_safe_names_that_hold_no_secret(tmp_path):
    matrix = "[impl.mine.matrix]\nenv = [{HF_TOKEN = 'swordfish1'}, {HF_TOKEN = 'swordfish2', A = 'b'}]\n"
    matrix += "cwd = ['../a b/']\n"
    first, second = (impl.variation for impl in variants(tmp_path, LAB + matrix))
    assert first.values != second.values
    assert "swordfish" not in repr([first, second])
    assert re.fullmatch(r"env_\w{6}-a_b_\w{6}", first.label)
    assert variants(tmp_path, LAB + matrix.replace("swordfish1", "swordfish3"))[0].variation == first


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ("batch_size = 4", "must list its values"),
        ("batch_size = []", "must list its values"),
        ("batch_size = [4, 4]", "List each value once"),
        ("batch_sise = [4]", "Did you mean 'batch_size'"),
        ("batch_size = [4, 0]", "variant batch_size_0: Expected `int` >= 1"),
        ("kind = ['builtin']", "cannot vary `kind`"),
        (f"batch_size = {list(range(1, 258))}", "257 variants are over the limit of 256"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_matrix_is_refused(tmp_path, matrix, message):
    with pytest.raises(InputError, match=r"lab.toml \[impl.mine\]") as error:
        variants(tmp_path, f"{LAB}[impl.mine.matrix]\n{matrix}\n")
    assert message in str(error.value)


def test_plan_and_doctor_know_each_variant(mlconform, tmp_path):
    (tmp_path / "lab.toml").write_text(f"{LAB}[impl.mine.matrix]\ngpu_count = [1, 2]\n")
    cells = mlconform("plan", "--gpu=h100", "--impl=mine", "--json").json["cells"]
    assert {cell["label"]: cell["prediction"] for cell in cells} == {
        "gpu_count_1": "untested",
        "gpu_count_2": "unsupported",
    }
    assert mlconform("doctor", "--json", "--batch-size=2,3").json["checked"] == [
        f"mine-resnet50-Offline-cpu-gpu_count_1-batch_size_{size}" for size in (2, 3)
    ]


@pytest.mark.parametrize(
    ("failing", "passing"),
    [
        (["--batch-size=256"], ["--batch-size=4"]),
        (["--batch-size=256"], []),
        (["--batch-size=256"], ["--batch-size=256", "--fit-batch"]),
        (["--queries=16"], ["--queries=8"]),
    ],
    ids=str,
)
def test_an_easier_run_neither_replaces_a_failure_nor_fixes_it(conform, mlconform, failing, passing):
    lab = lab_entry(batch_size=8, build=TOO_LARGE, harness="settings.min_query_count > 8 and sys.exit(3)")
    assert (conform(*failing, lab=lab).ret, conform(*passing).ret) == (1, 0)
    merged = mlconform("report", "run-1", "run-2", "--out=both", "--check", "--json")
    assert (merged.ret, merged.json["totals"]) == (1, {"pass": 1, "fail": 1})
    assert (
        mlconform("report", "run-2", "--baseline=run-1", "--out=b", "--json").json["comparison"]["fixed"]
        == []
    )


def test_nor_does_a_smaller_batch_in_the_lab_file(conform):
    assert conform(lab=lab_entry(batch_size=256, build=TOO_LARGE)).ret == 1
    assert "1 no longer run, 1 new" in conform("--baseline=run-1", lab=LAB).out


def test_the_first_releases_runs_keep_their_batch_size_and_their_history(conform, mlconform):
    stored = STORED / "batch-256"
    assert "fixed" not in conform("--host-name=lab-1", "--batch-size=4", f"--baseline={stored}", lab=LAB).out
    assert mlconform("report", stored, "run-1", "--out=both", "--json").json["totals"] == {
        "pass": 1,
        "fail": 1,
    }
    same = conform("--host-name=lab-1", "--batch-size=256", f"--baseline={stored}")
    began = json.loads((stored / "history.json").read_text())["nights"][0]["started"]
    assert "no cell changed" in same.out
    assert f"failing since {began[:10]} {began[11:16]} UTC; no earlier pass" in same.out
    assert len({key for night in read_history(same.run_dir / "history.json") for key in night.points}) == 1


def test_their_history_carries_on_where_only_the_lab_file_has_the_batch_size(conform):
    slow = lab_entry(batch_size=8, harness="issue = lambda samples: (time.sleep(0.2), answer(samples))")
    result = conform("--host-name=lab-1", f"--baseline={STORED / 'passing'}", lab=slow)
    assert "1 slower" in result.out
    assert "in 2 runs" in " ".join(result.out.split())
    assert "no longer run" not in result.out
