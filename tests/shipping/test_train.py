"""`pacsmooth train`, from a folder of images to a served file."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pages
import pytest
import studies
import torch
import torchvision
from PIL import Image

import pacsmooth
from pacsmooth.jobs.preflight import rehearsal
from pacsmooth.runtime.arrays import read_arrays
from pacsmooth.runtime.console import Progress
from pacsmooth.settings.layers import read_yaml

CLASSES = ["top", "middle", "bottom"]
QUICK = ["--epochs", "6", "--radii", "0", "0.25", "--attempts", "1"]

NET = "from torch import nn\n\ndef build():\n    return nn.Sequential(nn.Flatten(), nn.Linear(144, 3))\n"


def write_photos(folder, count, sides=(64, 70, 90), seed=0):
    """Write noisy images of mixed sizes with a bright third, of which a tenth are in a random class."""
    random = np.random.default_rng(seed)
    for number, (image, label) in enumerate(zip(*studies.bars(count, 3, seed=seed), strict=True)):
        path = Path(folder, CLASSES[label if number % 10 else random.integers(3)], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        grainy = (image + random.normal(0, 40, image.shape)).clip(0, 255).astype(np.uint8)
        size = tuple(random.choice(sides, 2).tolist())
        Image.fromarray(grainy.transpose(1, 2, 0)).resize(size).save(path, compress_level=1)


@pytest.fixture(scope="module", autouse=True)
def short_timings():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rehearsal, "_TIMED_SECONDS", 0.01)
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Return the folder in which the tutorial was followed."""
    write_photos((folder := tmp_path_factory.mktemp("trained")) / "photos", 200)
    return pages.follow(
        "photos.md", folder, None, replace=("--out shipped", " ".join([*QUICK, "--out shipped"]))
    )


@pytest.fixture
def copy(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "copy"))


def test_the_served_file_keeps_its_bound_on_new_photos_of_other_sizes(copy, command):
    certificate = pacsmooth.Certificate.read("shipped/certificate.json")
    assert (certificate.n, certificate.counts["trials"], certificate.test) == (60, [60, 60], None)
    assert certificate.pixels.shape == [3, 128, 128]
    write_photos("new", 100, sides=(40, 150), seed=1)
    files = sorted(Path("new").glob("*/*"))
    answers = runpy.run_path("shipped/serve.py")["classify"](files)
    assert (
        np.mean([answer != file.parent.name for file, answer in zip(files, answers, strict=True)])
        < certificate.bound[0]
        < 0.4
    )
    assert "run again, gave their stored counts" in command("verify", "shipped", "--replay", 2)
    assert [each.name for each in pacsmooth.load("shipped").predict(files[:20])] == answers[:20]
    assert not list(Path("shipped").rglob("*.npy"))
    assert Path("answers.txt").read_text().split()[:2] == ["photos/middle/1.png", "middle"]


def test_the_report_answers_an_auditor(copy, command):
    certificate, page = (
        pacsmooth.Certificate.read("shipped/certificate.json"),
        Path("shipped/report.html").read_text(),
    )
    share = int(re.search(r'"lead">At least (\d+)% of new images stay correctly classified', page)[1])
    assert "0.25 in L2 norm, at 128×128 pixels." in page
    assert 0 <= 1 - certificate.bound[1] - share / 100 < 0.01
    rows = np.loadtxt(next(Path("shipped").glob("audit/*/answers.csv")), int, delimiter=",", skiprows=1)
    labels, clean, attacked = rows[:, 1:].T
    assert f"{np.mean(labels == clean):.1%} (an estimate, from 60" in page
    for label, name in enumerate(certificate.classes):
        counts = np.bincount(clean[labels == label], minlength=3)
        assert f"<td>{name}</td>{''.join(f'<td>{count}</td>' for count in counts)}" in page
    assert certificate.attack["error"][1] == np.mean(labels != attacked) <= certificate.bound[1]
    assert re.search(r"<dt>Date</dt><dd>\d{4}-\d\d-\d\d<", page)
    assert ("Attack (estimate)" in page, page.count("<img")) == (True, 4)
    assert "<dd>paper</dd>" not in page

    record = json.loads(Path("shipped/certificate.json").read_text())
    record["served"]["accuracy"] = 1.0
    Path("shipped/certificate.json").write_text(json.dumps(record))
    assert "served.accuracy" in command("verify", "shipped", fails=True)


def test_the_workflow_goes_on_from_the_config_and_its_runs_count_as_tries(copy, command):
    shutil.copy("photos.yaml", "config.yaml")
    left = studies.still_to_run(Path(), "results/exports/photos/model.onnx")
    assert [stage.kind for stage in left] == ["bound", "export"]

    config = read_yaml(Path("config.yaml"))
    config["runs"]["other"] = config["runs"]["photos"] | {"data": "photos", "seed": 1}
    studies.save_config(Path(), config)
    for name in config["runs"]:
        Path("results/runs", name).mkdir(parents=True)
    command("train", "photos", "--out", "shipped", *QUICK)
    assert pacsmooth.Certificate.read("shipped/certificate.json").try_number == 2


def test_a_repeat_trains_nothing_gates_and_spares_an_edited_config(copy, command):
    before, config = Path("shipped/certificate.json").read_bytes(), Path("photos.yaml").read_text()
    Path("photos.yaml").write_text("seed: 1")
    printed = command("train", "photos", "--out", "shipped", *QUICK, "--max-bound", 0.01, fails=True)
    assert "above --max-bound 0.01" in printed
    assert Path("shipped/certificate.json").read_bytes() == before
    assert (Path("photos.yaml").read_text(), Path("photos-2.yaml").read_text()) == ("seed: 1", config)


def test_a_stopped_training_resumes_to_the_same_file(trained, command, monkeypatch):
    shutil.copytree(trained / "photos", "photos")
    monkeypatch.setenv("PACSMOOTH_CHECKPOINT_SECONDS", "0")
    steps, advance = [], Progress.advance

    def stop_once(progress, n=1):
        advance(progress, n)
        steps.extend([progress.label] if progress.label.startswith("prior/") else [])
        if len(steps) == 8 and progress.label.startswith("prior/"):
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "advance", stop_once)
    assert "This will take about" in command("train", "photos", "--out", "shipped", *QUICK, fails=True)
    command("train", "photos", "--out", "shipped", *QUICK)
    assert len(steps) == 12 + 1
    assert Path("shipped/model.onnx").read_bytes() == (trained / "shipped/model.onnx").read_bytes()


def test_sigma_is_chosen_on_training_examples_and_a_test_part_is_certified_whole(command):
    studies.write_bars("bars.npz", faint=0.4)
    printed = command("train", "bars.npz", "--out", "shipped", "--sigma", 8, 0.25, *QUICK, "--balance")
    assert "σ=0.25 does best" in printed
    run = read_yaml(Path("photos.yaml"))["runs"]["photos"]
    assert (run["sigma"], run["unseen"], run["prior"]["balance"]) == (0.25, "test", True)
    assert pacsmooth.Certificate.read("shipped/certificate.json").counts["trials"] == [30, 30]
    for split in Path("results/store/prior").glob("*/split.safetensors"):
        arrays = read_arrays(split)
        is_final = (Path("shipped/prior") / split.parent.name).exists()
        assert arrays["share"].max() < 200
        assert is_final or arrays["sample"].max() < 200


def test_sigma_is_chosen_on_a_share_of_the_groups_and_on_no_part_that_is_certified(command):
    rows = ["path,label,split,patient"]
    for number, (image, label) in enumerate(zip(*studies.bars(460), strict=True)):
        Image.fromarray(image[0]).save(Path(f"{number}.png"))
        part = "train" if number < 400 else "val" if number < 430 else "test"
        rows.append(f"{number}.png,{label},{part},{number // 5 if part == 'train' else number}")
    Path("table.csv").write_text("\n".join(rows))
    Path("net.py").write_text(NET)
    torch.save(runpy.run_path("net.py")["build"]().state_dict(), "weights.pt")
    model = ["--model", "net:build", "--weights", "weights.pt", "--unseen", "val"]
    printed = command(
        "train", Path("table.csv").resolve(), "--out", "shipped", *model, "--sigma", 0.5, 0.25, *QUICK
    )
    assert "on 12 of the training examples" in printed
    assert pacsmooth.Certificate.read("shipped/certificate.json").n == 60
    (data,) = Path("results/store/data").iterdir()
    assert json.loads((data / "dataset.json").read_text())["train"] == 400
    shipped = filter(Path.is_file, Path("shipped").rglob("*"))
    assert not [file for file in shipped if bytes(Path.cwd()) in file.read_bytes()]


@pytest.mark.parametrize("form", ["by name", "with weights"])
def test_a_torchvision_network_is_fine_tuned_without_its_last_stage(command, monkeypatch, tmp_path, form):
    """The weights are random ones, where torchvision's cache would have the downloaded file."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    file = tmp_path / "hub/checkpoints" / Path(torchvision.models.RegNet_X_400MF_Weights.DEFAULT.url).name
    file.parent.mkdir(parents=True)
    torch.save(saved := torchvision.models.regnet_x_400mf().state_dict(), file)
    studies.write_bars("bars.npz", count=8)
    flags = [
        "--model",
        "torchvision.models:regnet_x_400mf",
        "--weights",
        file,
        "--unseen",
        "train",
        "--dry-run",
    ]
    if form == "with weights":
        assert "This will take" in command("train", "bars.npz", "--out", "shipped", *flags, "--trials", 2)
        assert not Path("shipped").exists()
        return
    flags = [
        "--model",
        "torchvision/regnet_x_400mf",
        "--epochs",
        1,
        "--radii",
        0,
        "--trials",
        2,
        "--attempts",
        1,
    ]
    command("train", "bars.npz", "--out", "shipped", *flags)
    weights = read_arrays(next(Path("shipped/prior").glob("*/weights.safetensors")))
    assert weights["fc.weight"].shape == (3, 160)
    assert np.allclose(weights["stem.0.weight"], saved["stem.0.weight"], atol=0.01)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model net:build --weights w.pt", "Say --unseen train"),
        ("--model model.onnx", "cannot be trained"),
        ("--model torchvision/resnet81", "resnet18"),
        ("--sigma 0.25 0.5", "give the --radii"),
        ("--votes 4", "odd"),
        ("--epochs 0", "at least 1"),
        ("--out photos/shipped", "among the images"),
        ("--out .", "copies of your images"),
        ("--out notes", "not an earlier export"),
        ("--unseen test", "no part 'test'"),
        ("--input-size 0", "input_size' cannot be 0"),
    ],
)
def test_bad_input_is_refused_before_any_work(command, flags, cause):
    write_photos("photos", 6)
    Path("notes").mkdir()
    Path("notes/mine.txt").touch()
    assert cause in command("train", "photos", "--out", "shipped", *flags.split(), fails=True)
    assert not list(Path().glob("results/store/*/*")) + list(Path().glob("shipped"))


def test_too_few_photos_are_refused_by_a_dry_run(command):
    write_photos("photos", 12)
    assert "Add data" in command("train", "photos", "--out", "shipped", "--dry-run", fails=True)
