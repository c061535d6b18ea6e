"""Each kind of result that d90e06b stored still opens, verifies and predicts, and today's rules reach it."""

import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import studies
from studies import build, still_to_run

import pacsmooth
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.runs.archive import check_joint_bounds
from pacsmooth.settings.layers import merge_settings, read_yaml
from pacsmooth.steps.bound import joint_bounds
from pacsmooth.store.run import runs_of
from pacsmooth.store.store import Store

SOURCES = {
    "results/runs/patients": "patients/manifest.csv",
    "results/runs/bayes": "patients/manifest.csv",
    "results/runs/clean": "clean.npz",
    "results/runs/camera": "camera.npz",
    "results/runs/herd": "herd",
    "results/runs/warm": "grown.npz",
    "shipped": "patients/manifest.csv",
    "certified": "clean.npz",
    "certified-camera": "camera.npz",
}
RUNS = ["patients", "bayes", "clean", "camera", "herd", "warm"]
CERTIFY = "certify --model net:linear --sigma 0.25 --radii 0 0.25 --out again".split()  # noqa: SIM905


@pytest.fixture(autouse=True)
def study(released_d90e06b):
    studies.save_config(Path(), merge_settings(read_yaml(Path("config.yaml")), read_yaml(Path("warm.yaml"))))
    return released_d90e06b


def read(folder):
    return pacsmooth.Certificate.read(Path(folder, "certificate.json"))


@pytest.mark.parametrize("folder", SOURCES)
def test_it_is_read_whole_verifies_replays_and_predicts(command, folder):
    assert read(folder).to_json() == json.loads(Path(folder, "certificate.json").read_text())
    said = command("verify", folder, "--replay", 4, "--data", SOURCES[folder])
    assert "Verified." in said
    assert "Not checked: Copies count once" in said
    data = np.load("clean.npz")
    predictions = pacsmooth.load(folder).predict(data["images"][:8, None], seed=0)
    assert [each.label for each in predictions] == data["labels"][:8].tolist()


def test_an_edited_report_or_premise_is_still_caught(command):
    report, file = Path("shipped/report.html"), Path("certified/certificate.json")
    report.write_text(report.read_text().replace("on the user", "by the user"))
    assert "report.html" in command("verify", "shipped", fails=True)
    file.write_text(file.read_text().replace("on the user's word", "established"))
    assert "premises" in command("verify", "certified", fails=True)


def test_the_archive_verifies(command):
    with tarfile.open("archive.tar.gz") as archive:
        archive.extractall("referee", filter="data")
    said = command("verify", "referee/archive")
    assert all(f"ok: {output}:" in said for output in ("run patients", "run bayes", "table bounds"))


def test_a_bound_that_its_table_shares_among_runs_verifies():
    """A table that picks the best of one run shows that run's own stored bound as the joint one."""
    store = Store(Path("results/store"))
    table = store.stage(next(store.root.glob("table/*")).relative_to(store.root).as_posix())
    for run in runs_of(table):
        best = replace(table, stored=table.stored | {"bold": True}, parents=(run.stage,))
        assert joint_bounds(best.settings, [run])[run.stage.id].id == run.bound.id
        check_joint_bounds(store, run, [best], Path("results/runs", run.labels.run), ())
    assert run.labels.run == "bayes"


def test_nothing_is_trained_again_and_clean_keeps_it(study, command):
    stages = [stage for run in RUNS for stage in still_to_run(study, run)]
    assert {stage.kind for stage in stages} == {"sample", "trials", "bound", "run"}
    before = set(Path().glob("results/store/*/*/record.json"))
    command("clean", "--delete")
    assert set(Path().glob("results/store/*/*/record.json")) == before


def test_a_declared_label_keeps_the_prior_only_if_it_is_the_one_that_was_taken(study):
    for label, is_kept in {"label": True, "patient_id": False}.items():
        source = {"sources": {"patients": {"path": "patients/manifest.csv", "label": label}}}
        studies.save_config(Path(), merge_settings(read_yaml(Path("config.yaml")), source))
        kinds = {stage.kind for stage in still_to_run(study, "results/runs/patients/certificate.json")}
        assert ("prior" not in kinds) == is_kept


def test_data_without_groups_keep_their_bounds_and_their_try(study, command):
    stored = read("results/runs/clean")
    build(study, "clean")
    assert (read("results/runs/clean").format, read("results/runs/clean").bound) == (4, stored.bound)
    command(*CERTIFY, "--weights", "weights.pt", "--data", "clean.npz")
    assert (read("again").try_number, read("again").bound) == (1, read("certified").bound)
    command("verify", "certified", "--max-bound", *read("certified").bound)


@pytest.mark.parametrize("run", [run for run in RUNS if run != "herd"])
def test_the_gate_gives_the_bound_that_the_workflow_now_gives(study, command, run):
    stored = shutil.copytree(f"results/runs/{run}", "stored")
    build(study, run)
    now = read(f"results/runs/{run}")
    assert "Verified." in command("verify", f"results/runs/{run}", "--replay", 4)
    command("verify", stored, "--max-bound", *now.bound)
    assert "above --max-bound" in command("verify", stored, "--max-bound", now.bound[0] - 1e-6, 1, fails=True)


def test_the_gate_casts_only_the_trials_that_are_lacking(command, monkeypatch):
    """The dark frames that were merged are 40% of the images, and no model is right on more than half."""
    ballots, open_ballots = [], Voter.open
    monkeypatch.setattr(Voter, "open", lambda self, new: (ballots.extend(new), open_ballots(self, new))[1])
    stored = read("certified-camera")
    assert stored.bound[0] < 0.1
    assert "above --max-bound" in command("verify", "certified-camera", "--max-bound", 0.2, 1, fails=True)
    assert 0.25 * stored.n < len(ballots) < 0.55 * stored.n


@pytest.mark.parametrize("folder", ["certified-camera", "results/runs/camera"])
def test_an_export_gets_the_bound_by_image(command, folder):
    command("export", folder, "--attempts", 1, "--data", SOURCES[folder], "--out", "new")
    assert read("new").bound[0] == read("new").readings.by_image[0] > 0.2
    assert "Verified." in command("verify", "new", "--replay", 4, "--data", SOURCES[folder])


def test_a_prior_whose_split_cut_through_groups_that_are_found_now_does_not_pass(command):
    for words in (["export", "--out", "new"], ["verify", "--max-bound", 1]):
        said = command(words[0], "results/runs/herd", *words[1:], fails=True)
        assert "another split_seed" in said
        assert "--ignore ear_colour" in said
    command("verify", "results/runs/herd", "--max-bound", 1, "--ignore", "ear_colour")


def test_a_stored_warm_start_is_kept_from_what_its_checkpoint_saw(study):
    stored = read("results/runs/warm")
    build(study, "warm")
    now = read("results/runs/warm")
    assert now.n + sum(now.counting.left_out.values()) == stored.n > now.n + 10


def test_its_weights_are_recognised_under_another_name(command):
    command(*CERTIFY, "--weights", "last-week.safetensors", "--data", "grown.npz")
    assert read("again").n == 121 - 54


def test_its_weights_start_a_run_on_grouped_data(study):
    """These splits kept no sample by image. One is drawn afterwards, and its trained images are losses."""
    config = read_yaml(Path("config.yaml"))
    for name in ("camera", "patients"):
        weights = shutil.copy(
            next(Path().glob(f"results/runs/{name}/prior/*/weights*")), f"{name}.safetensors"
        )
        config["runs"][f"{name}-warm"] = config["runs"]["warm"] | {"data": name, "checkpoint": weights}
    studies.save_config(Path(), config)
    build(study, "camera-warm")
    assert read("results/runs/camera-warm").bound[0] > 0.2
    build(study, "patients-warm")
    assert read("results/runs/patients-warm").readings.losses_by_image[0] > 0
