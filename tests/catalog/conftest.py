import csv
import os
from pathlib import Path

import pytest

from mlconform.catalog import markers, published
from tests.support.suite import CHECKOUT


@pytest.fixture(scope="session")
def published_rows():
    if not (path := os.environ.get("MLCONFORM_PUBLISHED_TABLE")):
        pytest.skip("set MLCONFORM_PUBLISHED_TABLE to a tab-separated table of published results")
    with Path(path).open(newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


@pytest.fixture
def no_evidence(monkeypatch):
    monkeypatch.setattr(published, "results", lambda kind, gpu, model: [])


@pytest.fixture
def edit_markers(tmp_path, monkeypatch):
    """Makes the catalog read a copy of markers.toml, with more text at its end and `old` replaced."""

    def edit(more="", old="", new=""):
        text = (CHECKOUT / "markers.toml").read_text()
        assert old in text
        (tmp_path / "markers.toml").write_text(text.replace(old, new, 1) + "\n" + more)
        monkeypatch.setattr(markers, "data_root", lambda: tmp_path)
        markers.markers.cache_clear()
        return tmp_path / "markers.toml"

    yield edit
    markers.markers.cache_clear()
