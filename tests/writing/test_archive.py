"""An archive verifies elsewhere, and a forged one does not."""

import json
import shutil
import tarfile
from contextlib import chdir

import pytest
from studies import build

from pacsmooth.runtime.files import hash_file

OWN_NETWORK = """from torch import nn
from parts.widths import PIXELS

def make(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(PIXELS, num_classes))
"""


@pytest.fixture
def unpacked(sweep, configure, command, tmp_path):
    """The unpacked archive of a study with a network of the user's own, with the study itself removed."""
    (sweep / "parts").mkdir()
    (sweep / "parts/widths.py").write_text("PIXELS = 144\n")
    (sweep / "net.py").write_text(OWN_NETWORK)
    (sweep / "secret.py").write_text("")
    configure(runs={"mine": {"data": "bars", "model": "net:make"}}, tables={"t": {"runs": ["mine"]}})
    build(sweep, "t", "table")
    command("archive")
    with tarfile.open("archive.tar.gz") as archive:
        archive.extractall(tmp_path / "referee", filter="data")
    with chdir(tmp_path / "referee"):
        shutil.rmtree(sweep)
        yield tmp_path / "referee/archive"
        sweep.mkdir()


def test_an_archive_holds_code_and_no_images_and_verifies_elsewhere(unpacked, command):
    names = {path.relative_to(unpacked).as_posix() for path in unpacked.rglob("*")}
    assert {"config.yaml", "net.py", "parts/widths.py", "requirements.txt", "figures/grid.pdf"} <= names
    assert not [name for name in names if name.endswith((".npy", ".npz", "secret.py"))]
    said = command("verify", unpacked)
    assert (said.count("ok: run"), said.count("follows from the runs")) == (9, 2)


@pytest.mark.parametrize("name", ["figures/grid.csv", "results/runs/mine/certificate.json"])
def test_a_forged_archive_fails_even_with_a_matching_manifest(unpacked, command, name):
    text = (unpacked / name).read_text()
    (unpacked / name).write_text(
        text.replace(",0.25,0.", ",0.25,0.0").replace('"bound": [\n  0.', '"bound": [\n  0.0')
    )
    assert "not the file that was packed" in command("verify", unpacked, fails=True)
    manifest = json.loads((unpacked / "archive.json").read_text())
    manifest["files"][name] = hash_file(unpacked / name)
    (unpacked / "archive.json").write_text(json.dumps(manifest))
    said = command("verify", unpacked, fails=True)
    assert "do not follow from the runs" in said or "but the stored files give" in said
    manifest["outputs"] = [
        each for each in manifest["outputs"] if not each.startswith(("figure", "run/mine"))
    ]
    (unpacked / "archive.json").write_text(json.dumps(manifest))
    assert "nothing vouches for it" in command("verify", unpacked, fails=True)
