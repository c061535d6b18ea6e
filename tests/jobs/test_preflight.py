"""Test the preflight as far as that needs no cluster, and on a GPU where there is one."""

import json
import os
import re
from functools import partial

import numpy as np
import pytest
import timm
import torch
from cluster.trained import study_of_trained
from safetensors.torch import save_model
from studies import first_of, lean_study, plan_of, snakemake

from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.cli import main
from pacsmooth.jobs.job import _script_function, build_stages
from pacsmooth.jobs.preflight import checks, rehearsal, request
from pacsmooth.nets import cuda
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.convnet import ConvNet
from pacsmooth.nets.devices import CPU, choose_device
from pacsmooth.planning.cost.estimates import CostEstimator
from pacsmooth.planning.cost.rates import MeasuredRates, activity_of
from pacsmooth.store.outputs import STORE
from pacsmooth.store.store import Store

SHAPE = (1, 12, 12)
IMAGE = np.random.default_rng(0).integers(256, size=SHAPE, dtype=np.uint8)


@pytest.fixture
def agreement():
    torch.manual_seed(0)
    network = ConvNet(architecture("mnist_small", SHAPE), SHAPE, 3)
    return checks.CpuAgreementCheck(network, IMAGE)


def test_the_preflight_runs_alone_once_and_the_plan_then_uses_its_rates(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(folder := lean_study(tmp_path, prior={"epochs": 1000}))
    output = snakemake(folder, "-c1", "preflight").stdout
    assert re.findall(r"^localrule (\w+):", output, re.M) == ["download", "preflight"]
    assert "passes a second" in output
    assert "Nothing to be done" in snakemake(folder, "-c1", "preflight").stdout
    assert "rule preflight" in snakemake(folder, "-c1", "--config", "model=generic", "--", "preflight").stdout

    (path,) = folder.glob("results/store/preflight/*.json")
    report = json.loads(path.read_text())
    assert [name.split()[0] for name in report["seconds"]] == ["mnist_small"] * 3 + ["generic"] * 3
    for name in list(report["seconds"]):
        report["seconds"][name.replace(", cpu", ", gpu")] = 0.01 if "training" in name else 0
    path.write_text(json.dumps(report))
    main(["plan"])
    # Each image takes 10 passes: 1,000 epochs of the prior's 140, and one of the other 60.
    assert f"{(1000 * 140 + 60) * 10 * 0.01 / 3600:.1f} GPU-hours" in (printed := capsys.readouterr().out)
    assert "rates that a preflight measured" in printed


def run_preflight(folder, monkeypatch):
    """Run the preflight for the folder's run in this process, and return the stages that it tried."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(rehearsal, "_TIMED_SECONDS", 0.02)
    run, store = plan_of(folder).run("mnist"), Store(STORE)
    build_stages(store, [run.data])
    heavy = [stage for stage in run.with_ancestors() if stage.kind_info.is_heavy]
    due = request.PreflightRequest(CostEstimator(store, MeasuredRates("here")), heavy, on_cluster=False)
    assert due.is_due
    MeasuredRates("here").add(_script_function("preflight")(store, due.stages, False))
    assert not request.PreflightRequest(
        CostEstimator(store, MeasuredRates("here")), heavy, on_cluster=False
    ).is_due
    return due.stages


def test_the_preflight_casts_the_planned_certifiers_looks_in_their_precision(tmp_path, monkeypatch):
    certify = {"method": "algorithm1", "precision": "bfloat16", "selection_votes": 3, "votes": 21}
    folder = lean_study(tmp_path, certify=certify | {"weight_draws": 2})
    looks, count = set(), Voter.count
    monkeypatch.setattr(rehearsal, "time_one_pass", lambda work: 1 / work(240))

    def watched(voter, positions, votes):
        looks.add((type(voter.model).__name__, voter.precision, votes))
        return count(voter, positions, votes)

    monkeypatch.setattr(Voter, "count", watched)
    (trials,) = (stage for stage in run_preflight(folder, monkeypatch) if stage.kind == "trials")
    assert {("Posterior", "bfloat16", 3), ("Posterior", "bfloat16", 21)} <= looks
    assert len(looks) <= 3  # The last may be cut short.
    assert MeasuredRates().seconds_a_pass(trials, "cpu") == 1 / 240
    for other in ({}, certify | {"precision": "float32"}, {"precision": "bfloat16"}):
        unmeasured = first_of(plan_of(lean_study(tmp_path, certify=other)).run("mnist"), "trials")
        assert MeasuredRates().seconds_a_pass(unmeasured, "cpu") is None


def test_each_activity_gets_a_rate_and_adds_to_the_jobs_time(tmp_path, monkeypatch):
    stages = run_preflight(
        lean_study(tmp_path, certify={"holdout_trials": 20}, attack={"smoothed": True}), monkeypatch
    )
    assert sorted(map(activity_of, stages)) == [
        "attacking the smoothed posterior",
        "sequential with the posterior in float32",
        "sequential with the prior in float32",
        "training the posterior",
        "training the prior",
    ]
    asked = [request.resources(*each)["runtime"] for each in [(stages[:1], 1), (stages, 1), (stages, 2)]]
    assert asked == [17, 25, 50]


@pytest.mark.parametrize("form", ["onnx", "pt2", "checkpoint", "hub"])
def test_a_model_that_is_a_file_is_timed(tmp_path, monkeypatch, reader, form):
    batch = torch.rand(2, *SHAPE)
    if form == "onnx":
        torch.onnx.export(reader.eval(), (batch,), tmp_path / "m.onnx", dynamic_shapes=[{0: "n"}])
        given = {"model": "m.onnx"}
    elif form == "pt2":
        program = torch.export.export(reader, (batch,), dynamic_shapes=[{0: torch.export.Dim("n")}])
        torch.export.save(program, tmp_path / "m.pt2")
        given = {"model": "m.pt2"}
    elif form == "checkpoint":
        torch.save(ConvNet(architecture("mnist_small", SHAPE), SHAPE, 3).state_dict(), tmp_path / "m.pt")
        given = {"checkpoint": "m.pt"}
    else:
        (tmp_path / "hub").mkdir()
        save_model(timm.create_model("test_convnext", num_classes=3), tmp_path / "hub/model.safetensors")
        config = {"architecture": "test_convnext", "num_classes": 3, "input_size": [3, 32, 32]}
        (tmp_path / "hub/config.json").write_text(json.dumps(config))
        given = {"model": "hub"}
    (stage,) = run_preflight(study_of_trained(tmp_path, **given), monkeypatch)
    assert MeasuredRates().seconds_a_pass(stage, "cpu") > 0
    assert request.resources([stage], 1)["gpu"] == (form != "onnx")


@pytest.mark.parametrize(("pass_seconds", "first_call"), [(1e-6, 0), (1e-6, 30), (0.7, 0), (20, 0)])
def test_timing_takes_seconds_or_twice_the_least_work(pass_seconds, first_call):
    calls = []

    def work(amount):
        calls.append(amount * pass_seconds + (0 if calls else first_call))
        return amount

    assert rehearsal.time_one_pass(work, clock=lambda: sum(calls)) == pytest.approx(pass_seconds)
    assert sum(calls) - first_call <= max(6 * rehearsal._TIMED_SECONDS, 4 * pass_seconds)


def test_an_honest_device_passes_and_its_votes_are_spread(agreement):
    agreement.check(choose_device())
    assert (agreement._vote_counts(CPU) > 20).all()


def test_a_network_with_vanishing_logits_passes(agreement):
    with torch.no_grad():
        for weight in agreement.network.head[-1].parameters():
            weight *= 1e-10
    checks.CpuAgreementCheck(agreement.network, IMAGE).check(choose_device())


def test_wrong_logits_are_caught(agreement, monkeypatch):
    errors, logits = iter([0, 0.05]), agreement._noisy_logits
    monkeypatch.setattr(agreement, "_noisy_logits", lambda *given: logits(*given) + next(errors))
    with pytest.raises(ValueError, match="Logits on CPU"):
        agreement.check(CPU)


def test_noise_that_is_not_added_is_caught(agreement, monkeypatch):
    monkeypatch.setattr(agreement, "_vote_counts", partial(agreement._vote_counts, sigma=1e-9))
    with pytest.raises(ValueError, match="shares of votes"):
        agreement.check(CPU)


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        (
            "The NVIDIA driver on your system is too old (found version 12040).",
            "driver is too old.*CUDA 12.6",
        ),
        ("CUDA error: no kernel image is available for execution on the device", "V100.*CUDA 12.6"),
        ("Torch not compiled with CUDA enabled", "Install a CUDA build"),
        ("Found no NVIDIA driver on your system.", "Name a partition"),
        ("CUDA error: uncorrectable ECC error encountered\nMore.", "ECC error encountered. Check it"),
    ],
)
def test_an_unusable_gpu_gets_its_cure_even_if_torch_calls_it_available(monkeypatch, error, cure):
    def fail():
        raise RuntimeError(error)

    monkeypatch.setattr(cuda, "_run_a_kernel", fail)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert re.search(cure, cuda.gpu_problem.__wrapped__())


@pytest.mark.parametrize(
    ("target", "name", "fake", "fault"),
    [
        (checks, "is_held", lambda path: False, "gives one lock to two jobs"),
        (os, "utime", lambda path, times=None, real=os.utime: times and real(path, times), "file's time"),
        (os, "replace", lambda *_: os.close(-1), "fails"),
    ],
)
def test_a_file_system_that_cannot_keep_jobs_apart_is_named(tmp_path, monkeypatch, target, name, fake, fault):
    checks.check_file_system(tmp_path)
    monkeypatch.setattr(target, name, fake)
    with pytest.raises(ValueError, match=fault):
        checks.check_file_system(tmp_path)
    assert not list(tmp_path.iterdir())
