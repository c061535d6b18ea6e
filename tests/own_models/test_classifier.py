"""`pacsmooth.load` and `pacsmooth predict`."""

import shutil
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import studies
import torch
from conftest import skip_unless
from PIL import Image
from scipy.stats import norm
from torch import nn

import pacsmooth
from pacsmooth.cli import main
from pacsmooth.data.dataset import Preprocessing
from pacsmooth.runs.classifier import Classifier
from pacsmooth.runs.trust import model_folder
from pacsmooth.runtime.user_code import UserCode
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

NET = """
from torch import nn

def build(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(144, num_classes))
"""
MARKING = "open({marker!r}, 'w').close()\ndef build(): pass\n"


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    source = {"path": "named.npz", "resize": [12, 12]}
    run = {"model": "net:build", "sigma": 0.25, "prior": {"epochs": 12}}
    folder = studies.new_study(tmp_path_factory.mktemp("own"), sources={"own": source}, runs={"own": run})
    images, labels = studies.bars(200)
    np.savez(folder / "named.npz", images=images, labels=labels, class_names=["top", "=middle", "low"])
    (folder / "net.py").write_text(NET)
    studies.build(folder, "own")
    return folder / "results/runs/own"


def classifier_of(model, sigma=0.5):
    return Classifier(["a", "b", "c"], sigma, Preprocessing(1, 12, 12, False), None, model.eval(), "float32")


def test_it_gives_the_runs_classifier(own_run, bars):
    randomness = torch.get_rng_state()
    classifier = pacsmooth.load(own_run)
    assert (classifier.classes, classifier.sigma) == (["top", "=middle", "low"], 0.25)
    assert classifier.certificate == pacsmooth.Certificate.read(own_run / "certificate.json")
    predictions = classifier.predict(torch.from_numpy(bars[0][:6]) / 255, votes=100, seed=0)
    assert [each.label for each in predictions] == bars[1][:6].tolist()
    assert torch.equal(torch.get_rng_state(), randomness)
    large, labels = studies.bars(3, channels=3, side=24)
    assert [each.label for each in classifier.predict(large, votes=100, seed=0)] == labels.tolist()


def test_the_prior_comes_with_its_own_certificate(own_run):
    classifier = pacsmooth.load(str(own_run / "certificate.json"), prior=True)
    assert classifier.certificate.kind == "hold-out"
    assert not isinstance(classifier._model, pacsmooth.Posterior)


def test_a_copied_run_predicts_in_a_fresh_process(own_run, tmp_path, bars):
    shutil.copytree(own_run, tmp_path / "copy")
    shutil.copy(own_run.parents[2] / "net.py", tmp_path)
    Image.fromarray(bars[0][bars[1] == 1][0, 0]).resize((30, 20)).convert("RGB").save(tmp_path / "a b.JPG")
    arguments = ["predict", "copy", "a b.JPG", "--votes", "100", "--seed", "0", "--out", "out.csv"]
    printed = subprocess.check_output(
        [sys.executable, "-m", "pacsmooth", *arguments], cwd=tmp_path, text=True
    )
    assert "=middle  a b.JPG" in printed
    assert pd.read_csv(tmp_path / "out.csv").iloc[0].tolist()[:3] == ["a b.JPG", 1, "'=middle"]


def test_abstentions_are_printed_and_written(built_study, command, tmp_path, bars):
    np.save(tmp_path / "x.npy", bars[0][:2])
    arguments = ["predict", built_study / "results/runs/mnist", tmp_path / "x.npy", "--votes", 1]
    assert command(*arguments, "--out", tmp_path / "out.csv").count("(abstains)") == 2
    assert (tmp_path / "out.csv").read_text().endswith("x.npy[1],,,0.0\n")
    assert "Cannot write" in command(*arguments, "--out", tmp_path, fails=True)


def test_radii_match_the_closed_form_of_a_linear_model(reader):
    with torch.no_grad():
        reader[1].bias[2] = -100
    gaps = np.array([0, 0.05, 0.1, 0.15, 0.2])
    images = np.zeros((len(gaps), 1, 12, 12))
    images[:, :, 4:8] = gaps[:, None, None, None]
    tie, *others = classifier_of(reader).predict(images, votes=20_000, seed=0)
    assert (tie.label, tie.name, tie.radius) == (None, None, 0)
    for prediction, distance in zip(others, gaps[1:] * np.sqrt(24), strict=True):
        assert prediction.name == "b"
        assert distance - 0.06 < prediction.radius <= distance


def test_radii_agree_with_arts():
    skip_unless(find_spec("art") and find_spec("statsmodels"), "needs ART, and statsmodels for its certify")
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    torch.manual_seed(0)
    np.random.seed(0)  # noqa: NPY002 (ART draws from the global generator)
    # With two classes, our count of the lead is the count of right votes that ART takes.
    model = nn.Sequential(nn.Flatten(), nn.Linear(144, 16), nn.Tanh(), nn.Linear(16, 2)).eval()
    images, votes = studies.bars(12)[0].astype(np.float32) / 255, 4000
    art = PyTorchRandomizedSmoothing(
        model,
        nn.CrossEntropyLoss(),
        (1, 12, 12),
        2,
        sample_size=100,
        scale=0.5,
        alpha=0.001,
        device_type="cpu",
    )
    labels, radii = art.certify(images, n=votes, batch_size=500)
    ours = classifier_of(model).predict(images, votes=votes, seed=0)
    assert np.count_nonzero(radii > 0.1) >= 4
    for prediction, label, radius in zip(ours, labels, radii, strict=True):
        p = norm.cdf(radius / 0.5)
        assert norm.cdf(prediction.radius / 0.5) == pytest.approx(p, abs=4 * np.sqrt(2 * p * (1 - p) / votes))
        assert radius < 0.1 or prediction.label == label


def test_each_image_has_one_fresh_draw_for_all_its_votes(reader):
    """The biases are so uncertain that a draw decides the class, and all its votes agree."""
    reader[1].weight.requires_grad_(False)
    classifier, images = classifier_of(pacsmooth.Posterior(reader, std=100)), np.zeros((40, 1, 12, 12))
    predictions = classifier.predict(images, votes=600, seed=0)
    assert {each.label for each in predictions} == {0, 1, 2}
    assert all(each.radius == pytest.approx(0.5 * norm.ppf(0.001 ** (1 / 600))) for each in predictions)
    assert classifier.predict(images, votes=600, seed=0) == predictions
    assert classifier.predict(images, votes=50) != classifier.predict(images, votes=50)


def test_it_votes_in_the_certificates_precision(reader, bars):
    seen = set()
    reader.register_forward_hook(lambda _, inputs, output: seen.add((inputs[0].dtype, output.dtype)))
    replace(classifier_of(reader), _precision="bfloat16").predict(bars[0][:1], votes=10, seed=0)
    assert seen == {(torch.float32, torch.bfloat16)}


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (np.zeros((1, 1, 9, 9)), {}, "were not resized"),
        (np.zeros((12, 12)), {}, "shape"),
        ("absent.png", {}, "does not exist"),
        ([], {}, "No images"),
        (np.zeros((1, 1, 12, 12)), {"votes": 0}, "votes"),
        (np.zeros((1, 1, 12, 12)), {"alpha": 1}, "alpha"),
    ],
)
def test_bad_input_is_refused(reader, images, options, message):
    with pytest.raises(ValueError, match=message):
        classifier_of(reader).predict(images, **options)


def test_a_diverged_run_is_refused(tmp_path):
    studies.build(studies.new_study(tmp_path, prior={"learning_rate": 1e30, "epochs": 1}), "mnist")
    with pytest.raises(ValueError, match="diverged"):
        pacsmooth.load(tmp_path / "results/runs/mnist")


def test_code_that_is_missing_or_changed_is_not_run(own_run, tmp_path):
    with chdir(tmp_path):
        shutil.copytree(own_run, "copy")
        with pytest.raises(ValueError, match="not in the working folder"):
            pacsmooth.load("copy")
        (tmp_path / "net.py").write_text(MARKING.format(marker="marker"))
        with pytest.raises(ValueError, match="differs from the code"):
            pacsmooth.load("copy")
        pacsmooth.load(own_run)  # The study's own file still matches.
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("model", "start", "message"),
    [
        ("net:build", "received", "inside the run's folder"),
        ("received.net:build", ".", "inside the run's folder"),
        ("received.link:build", ".", "inside the run's folder"),
        ("mine:getcwd", ".", "--trust"),
        ("os:getcwd", ".", "--trust"),
        ("pytest:main", ".", "--trust"),
        ("torch:seed", ".", "--trust"),
        ("torchvision.models:list_models", ".", "--trust"),
    ],
)
def test_a_run_cannot_choose_what_is_called_even_with_the_right_hash(tmp_path, model, start, message):
    (received := tmp_path / "received").mkdir()
    (received / "net.py").write_text(MARKING.format(marker=str(tmp_path / "marker")))
    (tmp_path / "mine.py").write_text("from os import getcwd\ndef build(): pass")
    (received / "link.py").symlink_to(tmp_path / "mine.py")
    settings = {"model": model, "source": UserCode(model, tmp_path / start).byte_hash, "seed": 0}
    settings["split"] = {"seed": 0, "share": 0, "tuning_examples": 0}
    prior = Stage("random_prior", "forged", settings, (), 1)
    with chdir(tmp_path / start), pytest.raises(ValueError, match=message):
        model_folder(Store(received), prior, [])
    assert not (tmp_path / "marker").exists()


def test_a_replay_finds_code_as_load_does(own_run, tmp_path, capsys):
    with chdir(tmp_path):
        main(["verify", str(own_run), "--replay", "2"])
    assert "your model's initial weights never saw" in capsys.readouterr().out
    study, received = own_run.parents[2], shutil.copytree(own_run, tmp_path / "received")
    for file in study.glob("*.py"):
        shutil.copy(file, received)
    with chdir(received), pytest.raises(SystemExit):
        main(["verify", ".", "--replay", "2", "--data", str(study / "named.npz")])
    assert "inside the run's folder" in capsys.readouterr().err


def test_a_factory_from_elsewhere_runs_once_it_is_named(own_run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(own_run.parents[2])
    with chdir(tmp_path):
        shutil.copytree(own_run, "copy")
        for trust in (None, "other:build"):
            with pytest.raises(ValueError, match="--trust"):
                pacsmooth.load("copy", trust=trust)
        assert pacsmooth.load("copy", trust="net:build").sigma == 0.25
