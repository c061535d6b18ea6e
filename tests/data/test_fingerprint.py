import hashlib
import os
import shutil
import subprocess
import sys

import pytest
from studies import fingerprint

from pacsmooth.data import fingerprint as module
from pacsmooth.runtime.errors import InputError


def test_a_file_has_its_own_sha256(tmp_path):
    (tmp_path / "set.zip").write_bytes(b"content")
    assert fingerprint(str(tmp_path / "set.zip")) == hashlib.sha256(b"content").hexdigest()


def test_place_times_and_junk_do_not_count(pets, tmp_path):
    copy = shutil.copytree(pets, tmp_path / "copy")
    os.utime(copy / "cat/0.png", (0, 0))
    for name in (".DS_Store", "cat/._0.png", "README.md"):
        (copy / name).write_text("junk")
    assert fingerprint(str(copy)) == fingerprint(str(pets))


def test_content_and_class_count(pets):
    seen = {fingerprint(str(pets))}
    (pets / "cat/2.png").rename(pets / "dog/2.png")
    seen.add(fingerprint(str(pets)))
    (pets / "cat/0.png").write_text("changed")
    seen.add(fingerprint(str(pets)))
    assert len(seen) == 3


def test_a_csv_covers_the_images_it_lists(pets, tmp_path):
    (pets / "a.csv").write_text("cat/0.png,cat\ndog/3.png,dog\n")
    before = fingerprint(str(pets / "a.csv"))
    moved = pets.rename(tmp_path / "moved")
    path = (moved / "a.csv").rename(moved / "b.csv")
    (moved / "cat/1.png").write_text("not listed")
    assert fingerprint(str(path)) == before
    (moved / "dog/3.png").write_text("listed")
    assert fingerprint(str(path)) != before


def test_idx_images_cover_their_labels(tmp_path):
    (tmp_path / "images-idx3-ubyte").write_text("images")
    seen = set()
    for content in "ab":
        (tmp_path / "labels-idx1-ubyte").write_text(content)
        seen.add(fingerprint(str(tmp_path / "images-idx3-ubyte")))
    assert len(seen) == 2


def test_the_cache_saves_reading_and_never_goes_stale(pets, tmp_path, monkeypatch):
    monkeypatch.setattr("pacsmooth.fingerprints.digests.SETTLE_SECONDS", 0)
    cache, path = tmp_path / "cache", pets / "cat/0.png"
    first = fingerprint(str(pets), cache)
    with monkeypatch.context() as patch:
        patch.setattr(module, "hash_file", None)
        assert fingerprint(str(pets), cache) == first
    stat = path.stat()
    while path.stat().st_ctime_ns == stat.st_ctime_ns:
        path.write_bytes(bytes(stat.st_size))
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert fingerprint(str(pets), cache) == fingerprint(str(pets)) != first


def test_a_broken_cache_is_harmless(pets, tmp_path, monkeypatch):
    monkeypatch.setattr("pacsmooth.fingerprints.digests.SETTLE_SECONDS", 0)
    expected = fingerprint(str(pets), tmp_path / "cache")
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_text("{")
    assert fingerprint(str(pets), tmp_path / "cache") == expected
    assert fingerprint(str(pets), entry / "not-a-folder") == expected


def test_missing_path(tmp_path):
    with pytest.raises(InputError, match="absent' does not exist"):
        fingerprint(str(tmp_path / "absent"))


def test_parsing_the_workflow_needs_only_the_standard_library():
    code = (
        "import sys, pacsmooth.data.official.catalog, pacsmooth.data.fingerprint;"
        "assert not {'numpy', 'PIL', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
