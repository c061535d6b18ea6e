"""A program that uses every name, flag, config key and target in the docs of 7a97cd0. Only add to it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from studies import certificate, execute

import pacsmooth
from pacsmooth.bundle import BUNDLE
from pacsmooth.cli import main
from pacsmooth.reports.paper import PaperReport

CLAIMS = (
    "Adversarial training helps",
    "A learned prior helps",
    "Without KL the bound is vacuous",
    "Smaller σ collapses at large R",
    "Smoothing during training is needed",
    "Dropout near 0.2 is best",
    "A wide prior fails",
)
RULES = "download train_prior draw_prior train_posterior certify attack bound export_run plot write_report"
KEYS = """format kind certifier sigma precision radii bound empirical sample_bound confidence deltas
simultaneous kl n counts diverged forward_passes test holdout attack run preset data settings
notes provenance"""


def command(line):
    main(line.split())


def workflow(*arguments):
    return execute([sys.executable, "-m", "pacsmooth", "run", *arguments], ".", os.environ, True).stdout


@pytest.fixture
def examples(released):
    data = np.load("bars.npz")
    return torch.from_numpy(data["images"][:, None]) / 255, torch.from_numpy(data["labels"])


@pytest.fixture
def model():
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 2))
    network.load_state_dict({"1.weight": torch.eye(2).repeat_interleave(8, 1), "1.bias": torch.zeros(2)})
    return network


def test_certify_and_its_certificate(examples, model):
    options = {
        "trials": 30,
        "seed": 1,
        "confidence": 0.9,
        "simultaneous": True,
        "alpha": 0.01,
        "max_votes": 64,
    }
    result = pacsmooth.certify(
        model=model,
        images=examples[0],
        labels=examples[1],
        sigma=0.25,
        radii=[0, 0.1],
        precision="bfloat16",
        **options,
    )
    assert (result.kind, result.sigma, result.n, result.kl) == ("hold-out", 0.25, 130, None)
    assert (result.radii, result.confidence, result.simultaneous) == ([0, 0.1], 0.9, True)
    assert result.empirical[0] < result.bound[0] < 0.2
    assert result.forward_passes > 0
    assert result.notes
    assert "90%" in result.meaning()
    result.save(path="saved.json")
    assert pacsmooth.Certificate.read(path="saved.json").to_json() == result.to_json()
    assert pacsmooth.kl_inverse(q=0, c=1) == pytest.approx(1 - np.exp(-1))
    assert pacsmooth.__version__


def test_posterior(examples, model):
    images, labels = examples
    posterior = pacsmooth.Posterior(model=model, std=0.03)
    optimizer = torch.optim.Adam(posterior.parameters(), lr=1e-3)
    logits = posterior(images) + posterior(images, posterior.sample(generator=torch.Generator()))
    (torch.nn.functional.cross_entropy(logits, labels) + posterior.kl()).backward()
    optimizer.step()
    result = pacsmooth.certify(posterior, images, labels, sigma=0.25, radii=[0], trials=20)
    assert (result.kind, result.kl) == ("pac-bayes", pytest.approx(posterior.kl().item(), rel=0.01))


def test_load_and_predict(examples):
    classifier = pacsmooth.load(run_dir="results/runs/own", prior=True, trust="net:build")
    assert (classifier.classes, classifier.sigma) == (["0", "1"], 0.25)
    assert (classifier.preprocessing.shape, classifier.certificate.kind) == ((1, 4, 4), "hold-out")
    (found,) = classifier.predict(images=examples[0][:1], votes=100, alpha=0.01, seed=0)
    assert (found.image, found.label, found.name) == ("0", examples[1][0], str(int(examples[1][0])))
    assert found.radius > 0


def test_commands_and_flags(examples, model, capsys):
    Path("linear.py").write_text(
        "from torch.nn import *\ndef build(): return Sequential(Flatten(), Linear(16, 2))"
    )
    torch.save(model.state_dict(), "weights.pt")
    torch.export.save(torch.export.export(model.eval(), (examples[0][:2].clone(),)), "model.pt2")
    np.save("few.npy", examples[0][:2].numpy())
    command("certify --model model.pt2 --data bars.npz --sigma 0.25 --trials 10")
    command(
        "certify --model linear:build --weights weights.pt --data bars.npz --data-dir data --resize 4 4 "
        "--channels 1 --sigma 0.25 --radii 0 0.1 --trials 20 --confidence 0.9 --seed 1 --out out/mine.json"
    )
    for suffix in ("json", "csv", "pdf", "png"):
        assert Path(f"results/holdout/certificate.{suffix}").exists()
        assert Path(f"out/mine.{suffix}").exists()
    command("show out/mine.json")
    command("verify results/runs/own --replay 3 --data bars.npz --trust net:build")
    command("verify results/runs/mnist --replay")
    command(
        "predict results/runs/own few.npy --votes 50 --alpha 0.01 --seed 0 --prior --trust net:build "
        "--out p.csv"
    )
    assert pd.read_csv("p.csv").columns.tolist() == ["image", "label", "name", "radius"]
    command("init --paper new")
    command("plan --cores 2 --configfile new/config.yaml --config preset=laptop -- figures/fig5.pdf")
    assert "posterior/" in capsys.readouterr().out


def test_config_keys_targets_and_rules(released):
    shutil.copy(Path(__file__).with_name("every_key.yaml"), "config.yaml")
    reports = [f"results/reports/{name}" for name in ("first.html", "single.ipynb", "paper.html")]
    targets = ["figures/single.pdf", "figures/both.png", "figures/both.csv", *reports]
    workflow("-c2", "--resources", "gpu=2", "--set-resources", "certify:runtime=120", "--", *targets)
    assert all(Path(target).stat().st_size for target in targets)
    result = certificate(released, "second-seed-1")
    assert set(KEYS.split()) <= set(result)
    assert (result["certifier"], result["confidence"]) == ("algorithm1", 0.955)
    assert set(RULES.split()) <= set(re.findall(r"^\w+", workflow("--list-rules"), re.M))

    (paper,) = Path("results/store").glob("report/paper-*")
    judged = PaperReport.open("results/store", f"report/{paper.name}").claims_table()
    assert set(CLAIMS) <= set(judged["Claim"])


@pytest.mark.parametrize("preset", ["paper", "paper-fast", "laptop", "demo"])
def test_presets_models_and_shipped_names(tmp_path, monkeypatch, preset, capsys):
    monkeypatch.chdir(tmp_path)
    figures = " ".join(f"figures/fig{number}.pdf" for number in range(1, 10))
    command(f"plan --config preset={preset} -- {figures} mnist_best cifar10_best results/reports/paper.html")
    for model in ("mnist_paper", "cifar10_paper", "mnist_small", "mnist_medium", "cifar10_small", "generic"):
        command(f"plan --config preset={preset} model={model} -- cifar10")
        assert f"prior/{model}-" in capsys.readouterr().out


def test_a_stage_runs_by_hand(released):
    (folder,) = Path("results/store/prior").glob("mnist_small-*")
    (folder / "weights.safetensors").unlink()
    subprocess.run([sys.executable, BUNDLE / "workflow/scripts/train_prior.py", folder], check=True)
    assert (folder / "weights.safetensors").exists()
