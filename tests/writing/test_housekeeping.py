import json
import shutil
import tarfile
from contextlib import chdir

import pytest
from studies import build, plan_of, still_to_run

from pacsmooth.planning.calls import Call, remember
from pacsmooth.runtime.files import hash_file
from pacsmooth.store.locks import locked
from pacsmooth.store.studies import sign_in

DROPPED = "own-sigma-0.25-bound_delta-0.01-seed-0"
ONE_SIGMA = {"grid": {"sweep": {"sigma": [0.5]}}}
OWN_NETWORK = """from torch import nn
from parts.widths import PIXELS

def make(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(PIXELS, num_classes))
"""


def files(folder):
    return {path for part in ("results", "figures") for path in (folder / part).rglob("*") if path.is_file()}


def test_clean_lists_and_only_then_removes_with_all_hard_links(sweep, configure, command):
    assert "Nothing else" in command("clean", "--delete")
    prior = sweep / "results/store" / plan_of(sweep).run(DROPPED).prior.id
    (notes := sweep / "results/runs" / DROPPED / "notes/plots/a.txt").parent.mkdir(parents=True)
    notes.write_text("mine")
    build(sweep, DROPPED)
    (mine := sweep / "mine").hardlink_to(prior / "weights.safetensors")
    configure(figures=ONE_SIGMA)
    before = files(sweep)
    assert prior.name in command("clean")
    assert files(sweep) == before
    command("clean", "--delete")
    assert mine.stat().st_nlink == 1
    assert not prior.exists()
    assert [path for path in files(sweep) if "sigma-0.25" in str(path)] == [notes]
    assert [stage.kind for stage in still_to_run(sweep, "grid")] == ["figure"]
    assert "Nothing else" in command("clean")


def test_clean_spares_a_locked_stage_and_what_it_reads(sweep, configure, command):
    trials = plan_of(sweep).run(DROPPED).parents[0].parents[0]
    configure(figures=ONE_SIGMA)
    with locked(sweep / "results/store" / trials.id / ".lease"):
        assert f"Running: {trials.id}" in command("status")
        command("clean", "--delete")
    assert all((sweep / "results/store" / stage.id / "record.json").exists() for stage in trials.line())
    assert not (sweep / "results/runs" / DROPPED).exists()


def test_clean_keeps_what_was_made_under_config_flags(sweep, configure, command):
    configure(figures=ONE_SIGMA)
    remember(Call(["config.yaml"], {"figures": {"grid": {"sweep": {"sigma": [0.25, 0.5]}}}}))
    remember(Call(["config.yaml"], {"seed": 7}))
    assert "Nothing else" in command("clean", "--delete")
    command("clean", "--forget", "--delete")
    assert not (sweep / "results/runs" / DROPPED).exists()


def test_clean_removes_nothing_that_an_unknown_config_may_need(sweep, configure, command):
    configure(figures=ONE_SIGMA)
    (sweep / "results/calls.json").unlink()
    assert "no record of the --config" in command("clean", "--delete", fails=True)
    remember(Call(["config.yaml", "moved.yaml"], {}))
    assert "moved.yaml cannot be read" in command("clean", "--delete", fails=True)
    assert (sweep / "results/runs" / DROPPED / "certificate.json").exists()


def test_a_manifest_does_not_excuse_a_run_from_its_checks(sweep, command):
    (folder := sweep / "results/runs" / DROPPED).joinpath("archive.json").write_text(
        json.dumps({"format": 1, "files": {}, "outputs": []})
    )
    assert "not that of an archive" in command("verify", folder, fails=True)


@pytest.mark.parametrize("linked", ["results", "results/store"])
def test_clean_refuses_a_shared_store_from_both_sides(sweep, configure, command, tmp_path, linked):
    configure(figures=ONE_SIGMA)
    (other := tmp_path / "other").joinpath(linked).parent.mkdir(parents=True)
    (other / linked).symlink_to(sweep / linked)
    for name in ("config.yaml", "bars.npz"):
        shutil.copy(sweep / name, other)
    before = files(sweep)
    with chdir(other):
        assert "may use this store too" in command("clean", "--delete", fails=True)
        sign_in()
    assert str(other) in command("clean", "--delete", fails=True)
    assert before <= files(sweep)


def test_clean_removes_nothing_when_the_config_cannot_be_planned(sweep, command):
    (sweep / "bars.npz").unlink()
    before = files(sweep)
    assert "bars.npz" in command("clean", "--delete", fails=True)
    assert files(sweep) == before


def test_status_names_each_runs_state(sweep, configure, command):
    configure(figures=ONE_SIGMA)
    said = command("status")
    assert f"{DROPPED} not in the config" in said
    assert "own-sigma-0.5-bound_delta-0.01-seed-1 finished 4 of 4" in said
    assert "no longer reached" in said
    configure(certify={"trials": 41})
    assert f"{DROPPED} out of date 2 of 4" in command("status")


@pytest.fixture
def unpacked(sweep, configure, command, tmp_path):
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
