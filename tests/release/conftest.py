import tarfile
from pathlib import Path

import pytest


def unpack_and_enter(commit, folder, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"study-{commit}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.chdir(folder)
    if commit != "7a97cd0":  # This is the changelog's step that keeps the runs on a user's own data.
        Path("config.yaml").write_text(f"recipe: tuned\n{Path('config.yaml').read_text()}")
    return folder


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The working folder is a study that 7a97cd0 stored, through store_study.py."""
    return unpack_and_enter("7a97cd0", tmp_path, monkeypatch)


@pytest.fixture
def released_601e881(tmp_path, monkeypatch):
    """The working folder is a study that 601e881 stored, through store_whole_study.py."""
    return unpack_and_enter("601e881", tmp_path, monkeypatch)


@pytest.fixture
def released_d90e06b(tmp_path, monkeypatch):
    """The working folder is a study that d90e06b stored, through store_grouped_study.py."""
    return unpack_and_enter("d90e06b", tmp_path, monkeypatch)
