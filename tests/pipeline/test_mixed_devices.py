"""Runs whose shards land on several kinds of device. A CPU under another name stands in for each card."""

import shutil
import warnings
from contextlib import chdir

import pytest
import studies

import pacsmooth
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.jobs.job import build_as_planned, step_function_of
from pacsmooth.nets import devices
from pacsmooth.runtime.checkpoint import INTERVAL_VARIABLE, Checkpoint
from pacsmooth.runtime.errors import Stopped
from pacsmooth.runtime.files import hash_json, read_json, write_json
from pacsmooth.steps import networks
from pacsmooth.store import outputs
from pacsmooth.store.store import Store

RUN = "results/runs/mnist"
IMAGE = studies.bars(1)[0]


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("PACSMOOTH_DEVICE", "cpu")


def run_on_a_card(study, is_chosen, stop=False, **certify):
    """Build the chosen shards as a card with TF32 would, and the rest on the CPU. Return the certificate.

    With `stop`, the card runs only the first trials of each chosen shard.
    """
    studies.write_config(study, certify={"precision": "tf32", "shards": 2, "test_trials": 0} | certify)
    with chdir(study), pytest.MonkeyPatch.context() as patch:
        store, run = Store(study / outputs.STORE), studies.plan_of(study).named("run", "mnist")
        patch.setattr(devices, "has_tf32", lambda _: True)
        patch.setattr(networks, "device_name", lambda _: "NVIDIA A100")
        for stage in run.with_ancestors():
            store.write_settings(stage)
        for stage in run.with_ancestors():
            if stage.kind == "trials" and is_chosen(stage.settings):
                (stop_early if stop else build_as_planned)(store, stage, step_function_of(stage))
    studies.build(study, "mnist")
    return studies.certificate(study, "mnist")


def stop_early(store, stage, step):
    """Start building a shard, and stop it at the first checkpoint that holds any counts."""
    save = Checkpoint.save

    def save_and_stop(checkpoint, state):
        save(checkpoint, state)
        if len(state["counts"]):
            raise Stopped

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(INTERVAL_VARIABLE, "0")
        patch.setattr(Checkpoint, "save", save_and_stop)
        with pytest.raises(Stopped):
            build_as_planned(store, stage, step)


def recorded(study):
    """Return the sorted precisions that the run's main shards recorded."""
    return sorted(read_json(path)["precision"] for path in (study / RUN).glob("trials/sample-*/record.json"))


def test_tf32_on_a_cpu_is_stated_replayed_and_used_as_float32(study, command, monkeypatch):
    certificate = run_on_a_card(study, lambda _: False)
    assert [certificate["precision"], certificate["holdout"]["precision"], *recorded(study)] == [
        "float32"
    ] * 4
    assert "Verified. " in command("verify", study / RUN, "--replay", 3)
    used, count = set(), Voter.count
    monkeypatch.setattr(devices, "has_tf32", lambda _: True)
    monkeypatch.setattr(Voter, "count", lambda *given: used.add(given[0].precision) or count(*given))
    with warnings.catch_warnings(action="error"):
        pacsmooth.load(study / RUN).predict(IMAGE, votes=10)
    assert used == {"float32"}


def test_a_cpu_verifies_a_tf32_run_and_says_what_it_cannot_do(study, command, monkeypatch):
    certificate = run_on_a_card(study, lambda _: True)
    assert [certificate["precision"], *recorded(study)] == ["tf32"] * 3
    assert "taking the raw counts as given" in command("verify", study / RUN)
    refusal = command("verify", study / RUN, "--replay", fails=True)
    assert "can replay no trial" in refusal
    assert "(no. 0, 1) ran on NVIDIA A100 in tf32" in refusal
    with pytest.warns(UserWarning, match="network in tf32, but CPU .* runs it in float32"):
        pacsmooth.load(study / RUN).predict(IMAGE, votes=10)
    monkeypatch.setattr(devices, "has_tf32", lambda _: True)
    with warnings.catch_warnings(action="error"):
        pacsmooth.load(study / RUN).predict(IMAGE, votes=10)


def test_a_mixed_run_names_both_precisions_and_replays_the_shards_at_hand(study, command):
    certificate = run_on_a_card(study, lambda shard: (shard.subset, shard.shard) == ("sample", 0))
    assert recorded(study) == ["float32", "tf32"]
    assert (certificate["precision"], certificate["holdout"]["precision"]) == ("float32 and tf32", "float32")
    assert "mixed_precision" in [note["code"] for note in certificate["note_codes"]]
    assert any("`precision: float32`" in note for note in certificate["notes"])
    # Twenty are all of the other shard's trials, and all of the hold-out ones.
    printed = command("verify", study / RUN, "--replay", 20)
    assert "ok: 40 trials" in printed
    assert "Not replayed: 1 of 2 shards of the certificate's trials (no. 0) ran on NVIDIA A100" in printed
    assert "Verified, taking as given the raw counts of the shards" in printed
    with pytest.warns(UserWarning, match="network in float32 and tf32"):
        pacsmooth.load(study / RUN).predict(IMAGE, votes=10)


def test_the_priors_certificate_states_its_own_precision(study):
    certificate = run_on_a_card(study, lambda shard: shard.subset == "sample")
    assert (certificate["precision"], certificate["holdout"]["precision"]) == ("tf32", "float32")


def test_a_shard_that_resumed_on_another_device_records_both(study, command):
    certificate = run_on_a_card(study, lambda shard: shard.subset == "sample", stop=True, shards=1)
    assert [certificate["precision"], *recorded(study)] == ["float32 and tf32"] * 2
    assert "ran on NVIDIA A100 + CPU" in command("verify", study / RUN, "--replay", 2)


def test_a_record_cannot_claim_a_precision_that_was_not_asked_for(built_study, tmp_path, command):
    run = shutil.copytree(built_study / RUN, tmp_path / "received")
    path = next(run.glob("trials/sample-*/record.json"))
    record = read_json(path) | {"precision": "bfloat16"}
    del record["digest"]
    write_json(path, record | {"digest": hash_json(record)})
    assert "records the precision bfloat16, but is set to float32" in command("verify", run, fails=True)
