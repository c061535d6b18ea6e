"""Each kind of result that 601e881 stored still opens, verifies and predicts, and no training is lost."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from studies import build, still_to_run

import pacsmooth

HEALTHY_RUNS = ["mnist", "grid", "own", "budget", "together", "enlarged"]
RUNS = [*HEALTHY_RUNS, "patients", "contradicted"]
EXPORTS = ["results/exports/own", "shipped", "shipped-draw"]
HEALTHY = [*(f"results/runs/{run}" for run in HEALTHY_RUNS), *EXPORTS, "certified"]
TRAINING = {"prior", "random_prior", "posterior"}


def trained_weights():
    found = (path for kind in TRAINING for path in Path("results/store", kind).glob("*/*.safetensors"))
    return {path: path.read_bytes() for path in found}


@pytest.mark.parametrize("folder", HEALTHY)
def test_it_shows_verifies_and_replays(released_601e881, command, folder):
    bound = json.loads(Path(folder, "certificate.json").read_text())["bound"][0]
    assert f"{np.ceil(bound * 1e4) / 1e4:.4f}" in command("show", folder)
    assert "Verified." in command("verify", folder, "--replay", 4, "--data", "bars.npz")


@pytest.mark.parametrize("folder", HEALTHY)
def test_it_predicts(released_601e881, folder):
    data = np.load("bars.npz")
    predictions = pacsmooth.load(folder).predict(data["x_test"][:8, None], seed=0)
    assert [each.label for each in predictions] == data["y_test"][:8].tolist()


def test_each_certificate_is_read_whole(released_601e881):
    files = [*Path().glob("*/certificate.json"), *Path().glob("results/*/*/certificate.json")]
    assert len(files) == len(RUNS) + len(EXPORTS) + 3
    for file in [*files, Path("from-python.json")]:
        assert pacsmooth.Certificate.read(file).to_json() == json.loads(file.read_text()), file


def test_the_archive_verifies(released_601e881, command):
    with tarfile.open("archive.tar.gz") as archive:
        archive.extractall("referee", filter="data")
    said = command("verify", "referee/archive")
    for output in ("run own", "run budget", "figure curves", "table bounds"):
        assert f"ok: {output}:" in said


@pytest.mark.parametrize("run", RUNS)
def test_nothing_is_trained_again(released_601e881, run):
    stages = still_to_run(released_601e881, f"results/runs/{run}/certificate.json")
    assert not TRAINING & {stage.kind for stage in stages}


def test_clean_removes_no_training_and_no_trials(released_601e881, command):
    before, counts = trained_weights(), set(Path().glob("results/store/*trials/*/counts.csv"))
    assert len(before) == 14
    shutil.rmtree("results/runs/grid")  # As if a call with another config had taken its name.
    command("clean", "--delete")
    assert trained_weights() == before
    assert set(Path().glob("results/store/*trials/*/counts.csv")) == counts


def test_verify_names_the_premises_that_were_not_checked(released_601e881, command):
    said = command("verify", "results/runs/enlarged")
    for premise in (
        "Related images count once",
        "Radii are in the stated pixels",
        "Other tries are paid for",
    ):
        assert f"Not checked: {premise}" in said


def test_the_gate_shares_delta_among_a_stored_bounds_numbers(released_601e881, command):
    stated = pacsmooth.Certificate.read("certified/certificate.json").bound
    command("verify", "certified", "--max-bound", 1)
    assert "above --max-bound" in command("verify", "certified", "--max-bound", *stated, fails=True)


@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("results/runs/patients", "patient_id"),
        ("certified-patients", "patient_id"),
        ("results/runs/enlarged", "before the noise"),
        ("results/runs/contradicted", "contradicts"),
        ("certified-val", "--unseen val"),
    ],
)
def test_the_gate_applies_todays_rules(released_601e881, command, folder, cause):
    assert "Verified" in command("verify", folder)
    assert cause in command("verify", folder, "--max-bound", 1, fails=True)


def test_the_gate_needs_the_images_of_a_stored_result(released_601e881, command):
    Path("bars.npz").rename("moved.npz")
    assert "Give --data" in command("verify", "certified", "--max-bound", 1, fails=True)
    command("verify", "certified", "--max-bound", 1, "--data", "moved.npz")


def test_a_prior_on_enlarged_images_is_kept_but_does_not_ship(released_601e881, command):
    assert "before the noise" in command("export", "results/runs/enlarged", fails=True)
    build(released_601e881, "enlarged")
    assert "once they are enlarged" in command("verify", "results/runs/enlarged")
    assert "before the noise" in command("verify", "results/runs/enlarged", "--max-bound", 1, fails=True)
    with pytest.raises(ValueError, match="before the noise"):
        build(released_601e881, "enlarged", "export")


def test_export_applies_todays_rules(released_601e881, command):
    assert "withheld" in command("export", "results/runs/contradicted", "--out", "no", fails=True)
    command("export", "certified-patients", "--data", "patients/manifest.csv", "--out", "again")
    old, new = (
        pacsmooth.Certificate.read(f"{each}/certificate.json") for each in ("certified-patients", "again")
    )
    assert new.n < old.n
    assert "'patient_id' count once" in command("verify", "again")
