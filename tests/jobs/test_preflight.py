"""The preflight, as far as it can be tested without a GPU or a cluster, and on a GPU where there is one."""

import json
import os
import re

import pytest
import torch
from studies import lean_study, snakemake

from pacsmooth.cli import main
from pacsmooth.jobs import file_system, rehearsal
from pacsmooth.nets import cuda
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.convnet import ConvNet
from pacsmooth.nets.devices import CPU, choose_device
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import Train

SHAPE = (1, 12, 12)


@pytest.fixture
def trial():
    torch.manual_seed(0)
    network = ConvNet(architecture("mnist_small", SHAPE), SHAPE, 3)
    return rehearsal.Rehearsal(network, SHAPE, Train(sigma=0.5, steps=1, batch_size=8), "float32")


def test_it_runs_alone_once_and_the_plan_then_uses_its_rates(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(folder := lean_study(tmp_path, prior={"epochs": 1000}))
    output = snakemake(folder, "-c1", "preflight").stdout
    assert re.findall(r"^localrule (\w+):", output, re.M) == ["download", "preflight"]
    assert "votes a second" in output
    assert "Nothing to be done" in snakemake(folder, "-c1", "preflight").stdout
    assert "rule preflight" in snakemake(folder, "-c1", "--config", "model=generic", "--", "preflight").stdout

    (path,) = folder.glob("results/store/preflight/*.json")
    report = json.loads(path.read_text())
    assert [name.split()[0] for name in report["networks"]] == ["mnist_small", "generic"]
    for rates in report["networks"].values():
        rates["gpu"] = {"train": 0.01, "vote": 0}
    path.write_text(json.dumps(report))
    main(["plan"])
    # Each image takes 10 passes: 1,000 epochs of the prior's 140, and one of the other 60.
    assert f"{(1000 * 140 + 60) * 10 * 0.01 / 3600:.1f} GPU-hours" in (printed := capsys.readouterr().out)
    assert "rates that a preflight measured" in printed


def test_an_honest_device_passes_and_its_votes_are_spread(trial):
    trial.compare_with_cpu(choose_device())
    assert (trial._votes(trial._voter(CPU, "float32"), 1) > 5).all()


def test_a_network_with_vanishing_logits_passes(trial, monkeypatch):
    """Each device has other random numbers."""
    with torch.no_grad():
        for weight in trial.network.head[-1].parameters():
            weight *= 1e-10
    faint, votes = rehearsal.Rehearsal(trial.network, SHAPE, trial.train, "float32"), []
    for name in "ab":
        monkeypatch.setattr(rehearsal, "_STREAM", Stream((name,)))
        votes.append(faint._votes(faint._voter(CPU, "float32"), 4).sum(0))
    assert votes[0] == pytest.approx(votes[1], abs=60)


def test_wrong_logits_are_caught(trial, monkeypatch):
    errors, logits = iter([0, 0.05]), trial._logits
    monkeypatch.setattr(trial, "_logits", lambda device: logits(device) + next(errors))
    with pytest.raises(ValueError, match="Logits on CPU"):
        trial.compare_with_cpu(CPU)


def test_noise_that_is_not_added_is_caught(trial, monkeypatch):
    voters = [trial._voter(CPU, "float32") for _ in range(2)]
    voters[0].sigma = 1e-9
    monkeypatch.setattr(trial, "_voter", lambda *_: voters.pop())
    with pytest.raises(ValueError, match="shares of votes"):
        trial.compare_with_cpu(CPU)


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
        (file_system, "is_held", lambda path: False, "gives one lock to two jobs"),
        (os, "utime", lambda path, times=None, real=os.utime: times and real(path, times), "file's time"),
        (os, "replace", lambda *_: os.close(-1), "fails"),
    ],
)
def test_a_file_system_that_cannot_keep_jobs_apart_is_named(tmp_path, monkeypatch, target, name, fake, fault):
    file_system.check_file_system(tmp_path)
    monkeypatch.setattr(target, name, fake)
    with pytest.raises(ValueError, match=fault):
        file_system.check_file_system(tmp_path)
    assert not list(tmp_path.iterdir())
