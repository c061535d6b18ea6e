import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The working folder is a study that 7a97cd0 stored, through store_study.py."""
    with tarfile.open(Path(__file__).with_name("study-7a97cd0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path
