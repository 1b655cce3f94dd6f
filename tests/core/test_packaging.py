import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.harness import lab_entry
from tests.support.suite import CHECKOUT


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel, built from the source distribution as a release would be, and unpacked."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--no-isolation", f"--outdir={folder}", CHECKOUT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package_and_the_suites(installed):
    def files(root):
        return {p.relative_to(root) for p in root.rglob("*") if p.is_file() and "__pycache__" not in p.parts}

    assert files(CHECKOUT / "src/mlconform") <= files(installed / "mlconform")
    assert files(CHECKOUT / "suites") == files(installed / "mlconform/suites")


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_the_installed_suite_runs_in_any_folder(installed, mlconform, tmp_path, workers):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --a-flag-of-another-project")
    (tmp_path / "conftest.py").write_text("raise SystemExit('the conftest of another project')")
    (tmp_path / "lab.toml").write_text(lab_entry(models=["gptj"]))
    result = mlconform("run", "-m", "gptj", workers, env={"PYTHONPATH": os.fspath(installed)})
    assert result.ret == 0, result.out
    assert f"rootdir: {installed / 'mlconform'}" in result.out
    assert (tmp_path / "reports/latest/report.json").exists()
