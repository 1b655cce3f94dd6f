"""A lab file and a signature file with every key of the first release, which every later one must read."""

import shutil
from pathlib import Path

import msgspec
import pytest

from mlconform.diagnosis import explain
from mlconform.diagnosis.loading import load_signature_files
from mlconform.files import read_toml
from mlconform.lab.labfile import load_lab
from mlconform.options import RunOptions
from tests.nvidia.trees import Tree

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def lab(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    Tree(tmp_path, "v4.1")
    Tree(tmp_path, "v5.1", name="NVIDIA-v5.1").write("configs/__init__.py")
    return load_lab(tmp_path / "lab.toml")


def assert_holds(record, table, folder):
    """Paths are compared as they were written, from the file's folder."""

    def plain(value):
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=lambda p: str(p.relative_to(folder))))

    assert plain({key: getattr(record, key) for key in table}) == plain(table)


def test_every_value_of_the_lab_file_arrives(lab, tmp_path):
    written = read_toml(STORED / "lab.toml")
    implementations = lab.implementations([], RunOptions())
    for impl, (name, table) in zip(implementations, written["impl"].items(), strict=True):
        assert (impl.name, impl.kind) == (name, table.pop("kind"))
        assert_holds(impl.settings, table, tmp_path)
    assert_holds(lab.hosts["lab-3"], written["host"]["lab-3"], tmp_path)
    assert_holds(lab.slurm, written["slurm"], tmp_path)
    assert_holds(lab.known_failures[0], written["known_failure"][0], tmp_path)


def test_every_value_of_the_signature_file_arrives(lab, tmp_path):
    written = read_toml(STORED / "signatures.toml")["signature"]
    for signature, table in zip(load_signature_files(lab.signatures), written.values(), strict=True):
        assert_holds(signature.rule, table, tmp_path)
    (tmp_path / "job.log").write_text(written["cause"]["example"])
    found = explain(tmp_path / "job.log", extra_signatures=lab.signatures)
    assert found.category == "missing-artifact"
    assert found.cause == "The file system /scratch is not mounted on lab3."
