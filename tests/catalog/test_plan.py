import subprocess
import sys

import pytest

from mlconform.catalog.models import all_models


@pytest.mark.quick
def test_it_answers_for_every_model_scenario_and_release(mlconform):
    plan = mlconform("plan", "--gpu=RTX 4090", "--json").json
    cells = {(cell["model"], cell["scenario"]): cell for cell in plan["cells"]}
    assert list(cells) == [(name, s) for name, model in all_models().items() for s in model.scenarios]
    assert all(cell["reason"] for cell in cells.values())
    gptj = cells["gptj", "Offline"]
    assert (plan["impl"], plan["gpu"]["slug"], gptj["prediction"]) == ("nvidia", "rtx4090", "supported")
    assert {release: found["prediction"] for release, found in gptj["releases"].items()} == {
        **dict.fromkeys(["v3.1", "v4.1", "v5.0"], "untested"),
        **dict.fromkeys(["v5.1", "v6.0"], "unsupported"),
        "v4.0": "supported",
    }


def test_release_model_and_count_narrow_the_answer(mlconform):
    plan = mlconform("plan", "--gpu=l40s", "--gpu-count=8", "--release=4.1", "--model=Llama2", "--json").json
    assert plan["release"] == "v4.1"
    assert [(cell["scenario"], cell["prediction"]) for cell in plan["cells"]] == [
        ("Offline", "supported"),
        ("Server", "supported"),
        ("Interactive", "unsupported"),
    ]


def test_the_table_joins_equal_scenarios_and_fits_the_terminal(mlconform):
    done = mlconform("plan", "--gpu=v100", "--model=bert,resnet50", env={"COLUMNS": "80"})
    lines = done.stdout.splitlines()
    assert done.ret == 0
    assert lines[0].startswith("V100 (SM 70, 16 GiB) with NVIDIA's implementation")
    assert lines[3].split() == ["bert", "all", "unsupported", *["no"] * 6]
    assert lines[4].startswith("    needs SM 72 or newer; V100 is SM 70")
    assert "predictions, not results" in " ".join(lines)
    assert max(map(len, lines)) <= 80


def test_it_agrees_with_the_suite(mlconform, conform, gpus):
    gpus("rtx3060")
    plan = mlconform("plan", "--gpu=rtx3060", "--impl=builtin", "--model=llama2-70b", "--json").json
    cell = conform("-m", "llama2-70b and offline").cell
    assert (cell["status"], cell["reason"]) == ("unsupported", plan["cells"][0]["reason"])


def test_an_entry_of_the_lab_file(mlconform, tmp_path):
    (tmp_path / "lab.toml").write_text(
        '[impl.mine]\nkind = "command"\nmodels = ["bert"]\nscenarios = ["Offline"]\n'
        'run = ["./run.sh", "{user_conf}", "{log_dir}"]'
    )
    [cell] = mlconform("plan", "--gpu=t4", "--impl=mine", "--json").json["cells"]
    assert (cell["model"], cell["prediction"]) == ("bert", "untested")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--gpu=rtx30600", "Did you mean 'rtx3060'"),
        ("--gpu=", "Unknown GPU"),
        ("--model=gtpj", "Did you mean 'gptj'"),
        ("--model=,", "it names nothing"),
        ("--impl=nvida", "Did you mean 'nvidia'"),
        ("--release=v9", "Choose from: v3.1"),
        ("--release=6.1", "recognises v6.1 of NVIDIA's implementation, and does not drive it"),
        ("--release=", "Choose from: v3.1"),
        ("--gpu-count=0", "not a whole number"),
    ],
)
def test_bad_input_gets_one_clear_message(mlconform, argument, message):
    done = mlconform("plan", "--gpu=h100", argument)
    assert (done.ret, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_it_imports_nothing_heavy():
    program = (
        "import sys; from mlconform.cli import main; main(['plan', '--gpu=h100']); "
        "print({'pytest', 'pynvml', 'psutil', 'rich', 'jinja2', 'docker', 'torch'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n")
