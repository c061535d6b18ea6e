"""Fingerprints that are remembered are those of the library as it is now."""

import shutil

import pytest

from pacsmooth.bundle import BUNDLE, PACKAGE
from pacsmooth.planning import code

STEP = code.step_part("bound")


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(PACKAGE, tmp_path / "pacsmooth", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(BUNDLE / "workflow/scripts", tmp_path / "workflow/scripts")
    monkeypatch.setattr(code, "PACKAGE", tmp_path / "pacsmooth")
    monkeypatch.setattr(code, "BUNDLE", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def as_in_a_new_job(monkeypatch):
    monkeypatch.setattr(code, "_found", {})
    code.load_fingerprints()
    return code.Code().fingerprint(STEP)


def test_a_job_takes_what_its_workflow_found(clone, monkeypatch):
    planned = code.Code().fingerprint(STEP)
    code.save_fingerprints()
    monkeypatch.delattr(code, "fingerprint")
    assert as_in_a_new_job(monkeypatch) == planned


@pytest.mark.parametrize("file", ["pacsmooth/stats/claim.py", "workflow/scripts/bound.py"])
def test_a_job_sees_a_later_edit(clone, monkeypatch, file):
    planned = code.Code().fingerprint(STEP)
    code.save_fingerprints()
    (clone / file).write_text((clone / file).read_text() + "print(1)\n")
    assert as_in_a_new_job(monkeypatch) != planned


def test_a_damaged_memory_is_ignored(clone, monkeypatch):
    planned = code.Code().fingerprint(STEP)
    code.save_fingerprints()
    code.FINGERPRINTS.write_text("{")
    assert as_in_a_new_job(monkeypatch) == planned
