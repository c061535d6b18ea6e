import re
from argparse import Namespace
from pathlib import Path

import pytest

from pacsmooth.bundle import BUNDLE
from pacsmooth.cli import init
from pacsmooth.runtime.errors import InputError


def test_a_new_folder_gets_a_short_config_that_leaves_the_papers_targets(tmp_path, command, monkeypatch):
    assert command("init", tmp_path / "study").endswith(" run -c all")
    monkeypatch.chdir(tmp_path / "study")
    assert len(Path("config.yaml").read_text().splitlines()) < 20
    assert re.findall(r"\b(?:run|figure)/(\w+)-", command("plan")) == ["digits"]
    assert "figure/fig1-" in command("plan", "--config", "preset=demo", "--", "figures/fig1.pdf")


def test_one_option_gives_the_papers_study(tmp_path, command):
    command("init", "--paper", folder := tmp_path / "deep/study")
    for name in ("config.yaml", "slurm/config.yaml"):
        assert (folder / name).read_bytes() == (BUNDLE / name).read_bytes()
    assert "/results/" in (folder / ".gitignore").read_text()


def test_a_folder_with_a_config_is_refused_and_left_alone(tmp_path):
    (config := tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match="already has a config"):
        init.run(Namespace(folder=tmp_path, paper=False))
    assert list(tmp_path.iterdir()) == [config]
    assert config.read_text() == "mine"


def test_other_files_are_kept(tmp_path, capsys):
    (tmp_path / "slurm").mkdir()
    for path in (kept := [tmp_path / ".gitignore", tmp_path / "slurm/config.yaml"]):
        path.write_text("mine")
    init.run(Namespace(folder=tmp_path, paper=False))
    assert [path.read_text() for path in kept] == ["mine", "mine"]
    assert capsys.readouterr().out.count("Kept") == 2
    assert (tmp_path / "config.yaml").exists()


def test_a_file_is_refused(tmp_path):
    (file := tmp_path / "study").touch()
    with pytest.raises(InputError, match="is a file"):
        init.run(Namespace(folder=file, paper=False))
