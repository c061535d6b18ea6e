"""`archive` and `init` replace nothing that is in their way."""

from pathlib import Path

import pytest

from pacsmooth.runtime.files import create_new_file, hash_file


def test_archive_leaves_a_dangling_link_alone(sweep, command):
    Path("archive.tar.gz").symlink_to("unmounted.tar.gz")
    assert "is there already" in command("archive", fails=True)
    assert Path("archive.tar.gz").is_symlink()
    assert not Path("unmounted.tar.gz").exists()


def test_archive_keeps_a_file_that_appears_while_it_works(sweep, command, monkeypatch):
    def hash_and_intrude(path):
        Path("archive.tar.gz").write_text("mine")
        return hash_file(path)

    monkeypatch.setattr("pacsmooth.runs.archive.hash_file", hash_and_intrude)
    assert "is there already" in command("archive", fails=True)
    assert Path("archive.tar.gz").read_text() == "mine"


def test_init_keeps_a_dangling_link_and_a_file_that_appears_while_it_works(tmp_path, command, monkeypatch):
    make_folder = Path.mkdir

    def make_and_intrude(path, **options):
        make_folder(path, **options)
        (tmp_path / "config.yaml").write_text("mine")

    (tmp_path / ".gitignore").symlink_to("unmounted")
    monkeypatch.setattr(Path, "mkdir", make_and_intrude)
    assert command("init", tmp_path).count("Kept") == 2
    assert (tmp_path / "config.yaml").read_text() == "mine"
    assert (tmp_path / ".gitignore").is_symlink()
    assert not (tmp_path / "unmounted").exists()


def test_a_new_file_that_fails_leaves_nothing_in_the_way(tmp_path):
    with pytest.raises(KeyboardInterrupt), create_new_file(tmp_path / "half"):
        raise KeyboardInterrupt
    assert not (tmp_path / "half").exists()
