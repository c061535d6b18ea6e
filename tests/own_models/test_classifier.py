"""`pacsmooth.load` and `pacsmooth predict`."""

import itertools
import os
import shutil
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace
from importlib.util import find_spec
from types import SimpleNamespace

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
from pacsmooth.data.images.in_memory import prepare_image
from pacsmooth.data.images.original import OriginalImage, resize_norm
from pacsmooth.data.images.pixels import quantise
from pacsmooth.fingerprints.user_code import UserCode
from pacsmooth.runs.classifier import Classifier
from pacsmooth.runs.trust import model_folder
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

NET = """
from torch import nn

def build(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(144, num_classes))
"""
CODE_THAT_LEAVES_A_MARKER = "open({marker!r}, 'w').close()\ndef build(): pass\n"


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    """The folder of a finished run that trained the user's own network on the user's own data."""
    source = {"path": "named.npz", "resize": [12, 12]}
    run = {"model": "net:build", "sigma": 0.25, "prior": {"epochs": 12}}
    folder = studies.new_study(tmp_path_factory.mktemp("own"), sources={"own": source}, runs={"own": run})
    images, labels = studies.bars(200)
    np.savez(folder / "named.npz", images=images, labels=labels, class_names=["top", "=middle", "low"])
    (folder / "net.py").write_text(NET)
    studies.build(folder, "own")
    return folder / "results/runs/own"


def classifier_of(model, sigma=0.5, shape=(1, 12, 12), resize=False):
    """Return a `Classifier` around a bare model, with three classes and no certificate."""
    return Classifier(
        ["a", "b", "c"], sigma, Preprocessing(*shape, resize), None, model.eval(), "float32", None
    )


def by_brightness(shape, threshold):
    """Return a model that says class 1 where the mean pixel is above `threshold`.

    The smallest change that flips its class moves all pixels alike.
    """
    model = nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), 2))
    with torch.no_grad():
        model[1].weight[0], model[1].weight[1] = 0, 1 / np.prod(shape)
        model[1].bias.copy_(torch.tensor([threshold, 0]))
    return model


def test_load_gives_the_runs_classifier(own_run, bars):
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
    assert (tmp_path / "out.csv").read_text().endswith("x.npy[1],,,\n")
    assert "Cannot write" in command(*arguments, "--out", tmp_path, fails=True)


def test_only_a_fixed_network_gets_a_radius(built_study, command, tmp_path, bars):
    np.save(tmp_path / "x.npy", bars[0][:1])
    out, run = tmp_path / "out.csv", built_study / "results/runs/mnist"
    arguments = ["predict", run, tmp_path / "x.npy", "--votes", 100, "--seed", 0, "--out", out]
    assert f"radius class image - {bars[1][0]} " in command(*arguments)
    assert out.read_text().endswith(f"x.npy[0],{bars[1][0]},{bars[1][0]},\n")
    # The earlier table is replaced.
    printed = command(*arguments, "--prior").partition("radius class image ")[2]
    assert 0 < float(printed.split()[0]) <= pd.read_csv(out).radius[0] < float(printed.split()[0]) + 0.001
    command(*arguments)


TABLE = b"image,label,name,radius\na.png,1,b,0.5\n"
OTHER_FILES = {
    "config": lambda path: path.write_text("seed: 1\n"),
    "empty": lambda path: path.touch(),
    "binary": lambda path: path.write_bytes(bytes(range(255, 0, -1))),
    "manifest": lambda path: path.write_text("image,label\na.png,1\n"),
    "manifest with the same columns": lambda path: path.write_bytes(TABLE + b"b.png,benign,mole,3\n"),
    "table with a further column": lambda path: path.write_bytes(TABLE.replace(b"\n", b",seen\n")),
    "link to a table": lambda path: path.symlink_to("table.csv"),
    "broken link": lambda path: path.symlink_to("absent.csv"),
    "pipe": os.mkfifo,
}


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_another_file_at_out_is_refused_before_any_work(command, tmp_path, kind):
    (tmp_path / "table.csv").write_bytes(TABLE)
    OTHER_FILES[kind](out := tmp_path / "out.csv")
    before = out.lstat()
    assert "not an earlier table" in command("predict", "no-run", "no-image", "--out", out, fails=True)
    assert (out.lstat().st_ino, out.lstat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_the_files_of_the_run_are_not_overwritten(study, command):
    run = study / "results/runs/mnist"
    for file in (run / "certificate.json", next(run.glob("trials/*/counts.csv")), study / "bars.npz"):
        assert "not an earlier" in command("predict", run, study / "bars.npz", "--out", file, fails=True)


@pytest.mark.parametrize(("old", "new"), [(1, 4), (4, 1), (8, 32), (11, 12), (12, 11), (50, 12), (300, 7)])
def test_the_norm_of_a_resize_is_that_of_pillows_matrix(old, new):
    matrix = Image.fromarray(np.eye(old, dtype=np.float32)).resize((new, old), Image.Resampling.BILINEAR)
    assert resize_norm(old, new) == pytest.approx(np.linalg.norm(np.asarray(matrix), 2), rel=1e-6)


@pytest.mark.parametrize("form", ["uint8", "float", "png"])
@pytest.mark.parametrize(
    ("given", "shape"),
    [
        ((1, 6, 6), (1, 12, 12)),
        ((1, 24, 24), (1, 12, 12)),
        ((1, 6, 12), (1, 12, 12)),
        ((1, 8, 8), (3, 8, 8)),
        ((3, 12, 12), (1, 12, 12)),
        ((1, 5, 5), (3, 10, 10)),
    ],
)
def test_the_radius_stops_short_of_a_change_that_flips_the_class(tmp_path, given, shape, form):
    def answer(values):
        image = np.broadcast_to(np.reshape(values, (-1, 1, 1)), given)
        images = image[None] / 255 if form == "float" else image[None].astype(np.uint8)
        if form == "png":
            Image.fromarray(images[0].transpose(1, 2, 0).squeeze()).save(images := tmp_path / "image.png")
        return classifier.predict(images, votes=3000, seed=0)[0]

    # Levels up to 125 are dark. Floats start and end as near to that boundary as rounding lets them.
    classifier = classifier_of(by_brightness(shape, 125.5 / 255), 0.8, shape, resize=True)
    clean = np.full(given[0], 100.49 if form == "float" else 100)
    change = np.array([17, 35, 7]) if given[0] == 3 else np.array([25.02 if form == "float" else 26])
    prepared = prepare_image(
        "", quantise(np.broadcast_to((clean + change)[:, None, None] / 255, given)), classifier.preprocessing
    )
    assert prepared.mean() > 125.5
    distance = np.linalg.norm(change) * np.sqrt(given[1] * given[2]) / 255
    found = answer(clean)
    assert found.label == 0
    assert 0.65 * distance < found.radius < distance


@pytest.mark.parametrize("given", [(1, 4, 4), (1, 3, 7), (1, 9, 9), (3, 4, 4), (3, 6, 5), (3, 12, 12)])
@pytest.mark.parametrize("channels", [1, 3])
def test_no_change_that_rounding_magnifies_gets_past_the_radius(given, channels):
    """Rounding most magnifies changes of one grey level or less."""
    rng, preprocessing = np.random.default_rng(0), Preprocessing(channels, 4, 4, resize=True)
    for step, _ in itertools.product((0.002, 0.3, 1, 2, 40), range(20)):
        clean = rng.integers(200, size=given) + (0.499 if step < 1 else 0)
        changed = clean + step * (rng.random(given) < rng.random())
        pair = [x / 255 if step < 1 else x.astype(np.uint8) for x in (clean, changed)]
        first, second = (prepare_image("", quantise(x), preprocessing) / 255 for x in pair)
        radius = OriginalImage.of(pair[0]).radius(np.linalg.norm(first - second), preprocessing)
        assert 0 <= radius <= np.linalg.norm(changed - clean) / 255 + 1e-12


def test_a_file_pays_only_for_what_is_done_to_it(tmp_path):
    def radius(image, name="image.png", channels=1):
        image.save(tmp_path / name)
        classifier = classifier_of(by_brightness((channels, 12, 12), 2), shape=(channels, 12, 12))
        return classifier.predict(tmp_path / name, votes=100, seed=0)[0].radius

    grey, whole = np.full((12, 12), 200, np.uint8), 0.5 * norm.ppf(0.001 ** (1 / 100))
    image, rounded = Image.fromarray(grey), (whole - 12 / 255) * 256 / 257
    assert radius(image) == radius(image.convert("RGB"), channels=3) == pytest.approx(whole)
    assert radius(image.convert("RGB")) >= radius(image)
    assert radius(image.convert("LA"), channels=3) == pytest.approx(whole / np.sqrt(3))
    assert radius(Image.fromarray(grey.astype(np.uint16))) == pytest.approx(whole)
    assert radius(Image.fromarray(grey.astype(np.uint16) * 257)) == pytest.approx(rounded)
    assert radius(Image.fromarray(grey / np.float32(255)), "image.tif") == pytest.approx(rounded)
    # One less in each pixel, and this black image would be read as a white one.
    assert radius(Image.fromarray(np.full((12, 12), 256, np.uint16))) == pytest.approx(12 / 65535)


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
    """The biases are so uncertain that a draw decides the class, so its votes agree and none abstains."""
    reader[1].weight.requires_grad_(False)
    classifier, images = classifier_of(pacsmooth.Posterior(reader, std=100)), np.zeros((40, 1, 12, 12))
    predictions = classifier.predict(images, votes=600, seed=0)
    assert {each.label for each in predictions} == {0, 1, 2}
    assert {each.radius for each in predictions} == {0}
    assert classifier.predict(images, votes=600, seed=0) == predictions
    assert classifier.predict(images, votes=50) != classifier.predict(images, votes=50)


def test_predict_votes_in_the_certificates_precision(reader, bars):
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
        (tmp_path / "net.py").write_text(CODE_THAT_LEAVES_A_MARKER.format(marker="marker"))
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
    (received / "net.py").write_text(CODE_THAT_LEAVES_A_MARKER.format(marker=str(tmp_path / "marker")))
    (tmp_path / "mine.py").write_text("from os import getcwd\ndef build(): pass")
    (received / "link.py").symlink_to(tmp_path / "mine.py")
    settings = {"model": model, "source": UserCode(model, tmp_path / start).byte_hash, "seed": 0}
    settings["split"] = {"seed": 0, "share": 0, "tuning_examples": 0}
    prior = Stage("random_prior", "forged", settings, (), 1)
    with chdir(tmp_path / start), pytest.raises(ValueError, match=message):
        model_folder(Store(received), SimpleNamespace(prior=prior, shipped_file=None), [])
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
