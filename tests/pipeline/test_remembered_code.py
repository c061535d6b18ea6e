"""Fingerprints that are remembered are those of the library as it is now."""

import shutil

import pytest

from pacsmooth.bundle import BUNDLE, PACKAGE
from pacsmooth.planning import code

STEP = code.step_part("bound")


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Make a copy of the library the one that is fingerprinted, and return its folder."""
    shutil.copytree(PACKAGE, tmp_path / "pacsmooth", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(BUNDLE / "workflow/scripts", tmp_path / "workflow/scripts")
    monkeypatch.setattr(code, "PACKAGE", tmp_path / "pacsmooth")
    monkeypatch.setattr(code, "BUNDLE", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def fingerprint_in_a_new_job(monkeypatch):
    """Return the step's fingerprint as a job finds it, with only the cache on disk."""
    monkeypatch.setattr(code, "_cached_fingerprints", {})
    code.load_fingerprints()
    return code.Code().fingerprint(STEP)


def test_a_job_takes_what_its_workflow_found(clone, monkeypatch):
    planned = code.Code().fingerprint(STEP)
    code.save_fingerprints()
    monkeypatch.delattr(code, "fingerprint")
    assert fingerprint_in_a_new_job(monkeypatch) == planned


@pytest.mark.parametrize("file", ["pacsmooth/stats/claim.py", "workflow/scripts/bound.py"])
def test_a_job_sees_a_later_edit(clone, monkeypatch, file):
    planned = code.Code().fingerprint(STEP)
    code.save_fingerprints()
    (clone / file).write_text((clone / file).read_text() + "print(1)\n")
    assert fingerprint_in_a_new_job(monkeypatch) != planned


def test_a_damaged_cache_is_ignored(clone, monkeypatch):
    planned = code.Code().fingerprint(STEP)
    code.save_fingerprints()
    code.FINGERPRINT_CACHE_FILE.write_text("{")
    assert fingerprint_in_a_new_job(monkeypatch) == planned
