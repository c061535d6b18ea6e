"""The commands make the theorem's premises true: groups, unseen parts, pixels and tries."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pictures
import pytest
import studies
import torch
from PIL import Image

import pacsmooth
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.store.ledger import LEDGER
from pacsmooth.store.locks import exclusive_use

NET = """
from torch import nn

def build(num_classes, in_channels, image_size):
    return nn.Sequential(nn.Flatten(), nn.Linear(in_channels * image_size[0] * image_size[1], num_classes))
"""
IMAGES, LABELS = studies.bars(120)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, reader):
    """Work in a new folder that holds net.py, weights.pt and bars.npz."""
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)
    torch.save(reader.state_dict(), "weights.pt")
    np.savez("bars.npz", images=IMAGES, labels=LABELS)


@pytest.fixture
def certify(command, monkeypatch):
    """A function that runs `pacsmooth certify`, and returns the certificate or, with `fails`, the refusal."""
    monkeypatch.setattr("pacsmooth.runs.trained_model.log_estimated_cost", lambda *_: None)
    monkeypatch.setattr("pacsmooth.reports.companions._picture_companions", lambda *_: {})

    def run(*more, data="bars.npz", weights="weights.pt", out="out", fails=False):
        usual = ["--model", "net:build", "--weights", weights, "--sigma", 0.25, "--radii", 0]
        said = command("certify", *usual, "--data", data, "--out", out, *more, fails=fails)
        return said if fails else pacsmooth.Certificate.read(Path(out, "certificate.json"))

    return run


def save_folders(root, images, labels, suffix=".png"):
    """Save the images as files under `root`, in a subfolder for each label."""
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (path := Path(root, str(label), f"{number}{suffix}")).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0).squeeze()).save(path)


def by_brightness(*shape):
    """Save weights that tell a mean grey level of 115 from one of 140, and return the file's name."""
    means = torch.tensor([[115.0], [140.0]]).expand(2, int(np.prod(shape))) / 255
    torch.save({"1.weight": means.clone(), "1.bias": -(means**2).sum(1) / 2}, "brightness.pt")
    return "brightness.pt"


def dark_or_bright(count=60):
    """Return grainy images and labels. Each image lies 0.392 from the boundary of `by_brightness`."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    grain = [rng.permutation(np.tile([-30, -10, 10, 30], 16)).reshape(1, 8, 8) for _ in labels]
    return np.uint8(grain + np.array([115, 140])[labels, None, None, None]), labels


def test_the_command_and_python_give_one_result(certify, reader):
    patients = np.arange(120) // 3
    noisy = pictures.noisier(IMAGES // 8 + 100, 40)  # So that votes are in doubt.
    np.savez("named.npz", images=noisy, labels=LABELS, patient=patients)
    stored = certify("--votes", 5, data="named.npz")
    direct = pacsmooth.certify(
        reader, noisy, LABELS, sigma=0.25, radii=[0], groups=patients, votes=5, confidence=0.985
    )
    assert 0 < stored.counts["losses"][0] < stored.n == direct.n == 40
    assert (stored.counts, stored.forward_passes) == (direct.counts, direct.forward_passes)
    assert stored.bound == pytest.approx(direct.bound)
    assert stored.other_attempts.bound == pytest.approx(direct.other_attempts.bound)
    assert "images with the same 'patient' count once" in stored.meaning()


def test_what_shares_a_group_with_the_training_part_is_left_out_and_listed(certify, command):
    photos, labels = pictures.photos(60, side=12), np.arange(60) % 3
    save_folders("set/train", photos[:20], labels[:20])
    again = [photos[:2], pictures.noisier(photos[2:5], 2), photos[20:], photos[20:21]]
    save_folders("set/test", np.concatenate(again), labels[[*range(5), *range(20, 60), 20]])
    made = certify(data="set")
    assert (made.n, sum(made.counting.left_out.values())) == (40, 6)
    listed = pd.read_csv("out/left_out.csv").set_index("image")
    assert listed.loc["test/2/2.png"].tolist() == ["as copies of training images", "train/2/2.png"]

    Path("out/left_out.csv").write_text("image,left out,because of\n")
    assert "left_out.csv does not follow" in command("verify", "out", fails=True)


@pytest.mark.parametrize(("sizes", "is_refused"), [([2, 8], True), ([3, 3], False)])
def test_a_split_by_photo_is_refused_where_it_leaves_only_small_groups(certify, sizes, is_refused):
    patients = np.repeat(np.arange(200), np.resize(sizes, 200))
    images, labels = studies.bars(len(patients))
    parts = np.random.default_rng(0).choice(["train", "test"], len(patients), p=[0.3, 0.7])
    np.savez("photos.npz", images=images, labels=labels, patient=patients, split=parts)
    made = certify(data="photos.npz", fails=is_refused)
    if is_refused:
        assert "would not stand for new ones" in made
    else:
        assert made.n == 200 - len(np.unique(patients[parts == "train"]))
        assert "Those that are left are typical" in [each.name for each in made.premises]


def test_a_column_that_the_data_do_not_bear_out_counts_only_if_declared(certify):
    np.savez("owned.npz", images=IMAGES, labels=LABELS, owner=np.arange(120) // 4)
    assert [certify(*flags, data="owned.npz").n for flags in ([], ["--group", "owner"])] == [120, 30]


def test_declaring_one_group_column_keeps_the_patients_together(certify):
    columns = {
        "patient_id": np.arange(120) // 6,
        "batch_id": (np.arange(120) + 1) // 2 * (np.arange(120) < 12),
    }
    columns["batch_id"][12:] = np.arange(100, 208)
    np.savez("two.npz", images=IMAGES, labels=LABELS, **columns)
    assert certify("--group", "batch_id", data="two.npz").n == 19


def test_of_val_and_eval_only_the_certified_one_is_called_unseen(certify):
    for part, start in {"train": 0, "val": 30, "eval": 80}.items():
        save_folders(f"set/{part}", IMAGES[start : start + 30], LABELS[start : start + 30])
    assert certify("--unseen", "val", data="set").n == 30


def test_too_few_groups_are_refused(certify, reader):
    np.savez("few.npz", images=IMAGES, labels=LABELS, patient_id=np.arange(120) % 6)
    said = certify(data="few.npz", fails=True)
    assert "S has 6 groups of 120 images" in said
    assert "--ignore patient_id" in said
    assert certify("--ignore", "patient_id", data="few.npz").n == 120


def test_python_counts_copies_once_and_lists_them(reader):
    made = pacsmooth.certify(reader, IMAGES[:15].repeat(4, 0), LABELS[:15].repeat(4), sigma=0.25, radii=[0])
    assert (made.n, len(made.left_out)) == (15, 45)
    assert all(each.image // 4 == each.because_of // 4 for each in made.left_out)


@pytest.mark.parametrize(
    ("part", "data", "flag"),
    [("set/train", "set/train", "train"), ("set/val", "set/val", "val"), ("set/valid", "set", "val")],
)
def test_a_part_named_for_training_or_validation_needs_the_users_word(certify, part, data, flag):
    save_folders(part, IMAGES[:30], LABELS[:30])
    assert f"--unseen {flag}" in certify(data=data, fails=True)
    assert not Path("out/certificate.json").exists()
    made = certify("--unseen", flag, data=data)
    assert made.n == 30
    assert f"On the user's word, the weights never saw the part '{flag}'." in made.notes


def test_examples_that_chose_sigma_stay_out_even_when_saved_again(certify, command):
    photos, labels = pictures.photos(100, side=12), np.arange(100) % 3
    np.savez("photos.npz", images=photos, labels=labels)
    assert certify("--sigma", 0.1, 0.25, data="photos.npz").n == 80
    save_folders("renamed", photos[::-1], labels[::-1])
    assert [certify(data=data).n for data in ("photos.npz", "renamed")] == [80, 80]
    command("export", "out", "--out", "shipped")
    assert pacsmooth.Certificate.read("shipped/certificate.json").n == 80
    torch.save(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 3)).state_dict(), "small.pt")
    assert certify("--resize", 4, data="photos.npz", weights="small.pt").counting.images == 80


@pytest.mark.parametrize("inside", [(1, 32, 32), (3, 8, 8), (3, 20, 20)], ids=str)
def test_a_radius_is_in_the_files_own_pixels(certify, command, inside):
    save_folders("small", *dark_or_bright())
    shape = "--channels", inside[0], "--resize", inside[1]
    made = certify(*shape, "--radii", 0.1, 0.5, data="small", weights=by_brightness(*inside))
    assert made.bound[0] < 0.3 < made.bound[1] == 1
    assert "own 1×8×8 pixels" in made.meaning()
    (prediction,) = pacsmooth.load("out").predict(["small/1/1.png"], seed=0)
    assert 0.3 < prediction.radius < 0.4

    command("export", "out", "--data", "small", "--out", "shipped")
    assert pacsmooth.Certificate.read("shipped/certificate.json").bound[1] > 0.7
    served = subprocess.check_output([sys.executable, "shipped/serve.py", "small/1/1.png"], text=True)
    assert served.split() == ["small/1/1.png", "1"]


def test_the_sentence_names_other_pixels(certify):
    images, labels = dark_or_bright()
    save_folders("large", images.repeat(2, 2).repeat(2, 3), labels)
    made = certify("--resize", 8, data="large", weights=by_brightness(1, 8, 8))
    assert "1×8×8 pixels that the images have once they are shrunk" in made.meaning()


def test_shrinking_makes_no_copies_of_distinct_files_and_hides_none(certify):
    images, labels = studies.bars(60, side=36)
    repeated = pictures.noisier(pictures.photos(1, side=36).repeat(20, 0), 2)
    np.savez("large.npz", images=np.concatenate([images, repeated]), labels=[*labels, *[0] * 20])
    assert certify("--resize", 12, data="large.npz").n == 61


def test_each_different_try_pays_and_a_repeat_does_not(certify):
    np.savez("half.npz", images=IMAGES[:59:-1], labels=LABELS[:59:-1])
    np.savez("other.npz", **dict(zip(("images", "labels"), studies.bars(120, seed=5), strict=True)))
    shutil.copy("weights.pt", "renamed.pt")
    made = [
        certify(),
        certify("--seed", 1, out="elsewhere"),
        certify(weights="renamed.pt"),
        certify(data="half.npz"),
        certify(data="other.npz"),
    ]
    assert [each.try_number for each in made] == [1, 2, 1, 3, 1]
    assert made[0].bound == made[2].bound < made[1].bound
    assert "try 2 on these examples" in made[1].meaning()
    # With no loss, the Clopper-Pearson limit has a closed form. The classes take a tenth of delta.
    limit = 1 - (0.9 * 0.03 / 6) ** (1 / 120)
    assert made[1].bound[0] == pytest.approx(limit / (1 - made[1].counts["alpha"][0]))


def test_a_try_counts_from_before_its_first_vote_and_resumes_for_nothing(certify, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Voter, "count", interrupt)
        certify(fails=True)
    assert [certify("--seed", 1, out="second").try_number, certify().try_number] == [2, 1]


def test_exports_are_tries_too_and_the_ledger_stays_out_of_git(certify, command):
    certify()
    for votes in (3, 5, 3):
        command("export", "out", "--data", "bars.npz", "--votes", votes, "--out", f"shipped{votes}")
    assert [pacsmooth.Certificate.read(f"shipped{n}/certificate.json").try_number for n in (3, 5)] == [2, 3]
    assert (LEDGER / ".gitignore").read_text() == "*\n"


def test_a_repeated_budget_keeps_its_trials(certify):
    first, again = (certify("--minutes", 0.002, out=out) for out in "ab")
    assert (first.try_number, first.counts, first.bound) == (again.try_number, again.counts, again.bound)


def test_a_damaged_ledger_is_named_and_kept(certify):
    certify()
    (LEDGER / "ledger.json").write_text('{"format": 1}')
    assert "ledger.json is damaged" in certify("--seed", 1, fails=True)
    assert (LEDGER / "ledger.json").read_text() == '{"format": 1}'


def test_the_table_states_the_worst_of_the_classes_that_it_hides():
    labels = np.repeat(np.arange(14), 20)
    images = np.random.default_rng(0).uniform(0, 0.25, (len(labels), 1, 1, 14)).astype("f")
    images[np.arange(len(labels)), 0, 0, labels] = np.where(labels == 13, 0.5, 1)
    made = pacsmooth.certify(torch.nn.Flatten(), images, labels, sigma=0.25, radii=[0, 0.25])
    shown = [each for each in made.per_class if f"\n{each.name} " in str(made)]
    worst = max(each.bound[1] for each in made.per_class if each not in shown)
    assert len(shown) == 10
    assert made.per_class[13] in shown
    assert f"{np.ceil(worst * 1e4) / 1e4:.4f} at 0.25." in str(made)


def test_a_contradicted_bound_is_withheld_everywhere(command):
    images, labels = studies.bars(300)
    wrong = (labels[200:] + 1) % 3
    np.savez("shifted.npz", x_train=images[:200], y_train=labels[:200], x_test=images[200:], y_test=wrong)
    run = {"model": "net:build", "sigma": 0.25, "prior": {"epochs": 30}, "certify": {"radii": [0]}}
    studies.save_config(Path(), {"sources": {"own": "shifted.npz"}, "runs": {"own": run}})
    studies.build(Path.cwd(), "own")
    made = pacsmooth.Certificate.read("results/runs/own/certificate.json")
    assert {made.bound[0], *(each.bound[0] for each in made.per_class)} == {1}
    for words in (["export", "results/runs/own"], ["verify", "results/runs/own"]):
        assert "The test part contradicts it" in command(*words, fails=True)
    assert not list(Path().rglob("model.onnx"))


def test_a_run_splits_and_tests_by_group():
    patients = np.arange(120) // 3
    np.savez("named.npz", images=IMAGES, labels=LABELS, patient=patients)
    run = {"model": "net:build", "prior": {"epochs": 1, "share": 0.5}, "certify": {"radii": [0]}}
    studies.save_config(Path(), {"sources": {"own": "named.npz"}, "runs": {"own": run}})
    studies.build(Path.cwd(), "own")
    made = pacsmooth.Certificate.read("results/runs/own/certificate.json")
    assert (made.n, made.counting.images, made.counting.left_out, made.test.n) == (18, 54, {}, 4)
    assert made.try_number is None
    assert not LEDGER.exists()


def standings(folder):
    """Return the standing of each premise of the certificate in `folder`, by the premise's name."""
    made = pacsmooth.Certificate.read(Path(folder, "certificate.json"))
    return {each.name: each.standing for each in made.premises}


def test_an_export_counts_the_configs_other_runs_and_inherits_their_standing(command):
    run = {"data": "own", "model": "net:build", "checkpoint": "weights.pt", "unseen": "all"}
    run |= {"prior": {"epochs": 0}, "certify": {"radii": [0]}}
    runs = {name: run | {"sigma": sigma} for name, sigma in {"a": 0.1, "b": 0.2, "c": 0.3}.items()}
    np.savez("other.npz", images=IMAGES[:50], labels=LABELS[:50])
    config = {
        "sources": {"own": "bars.npz", "other": "other.npz"},
        "runs": runs | {"d": run | {"data": "other"}},
    }
    studies.save_config(Path(), config)
    studies.build(Path.cwd(), "a")
    command("export", "results/runs/a", "--attempts", 1, "--out", "shipped")
    studies.save_config(Path(), config | {"runs": {"a": runs["a"]}})
    assert "try 3 on these examples" in command("verify", "shipped")
    assert standings("shipped")["Other tries are paid for"] == "on the user's word"


@pytest.mark.parametrize(("tested", "standing"), [(4, "not checked"), (80, "established")])
def test_a_test_part_establishes_something_only_if_it_could_contradict(tested, standing):
    images, labels = studies.bars(120 + tested)
    np.savez(
        "parts.npz", x_train=images[:120], y_train=labels[:120], x_test=images[120:], y_test=labels[120:]
    )
    run = {"model": "net:build", "sigma": 0.25, "prior": {"epochs": 30}, "certify": {"radii": [0]}}
    studies.save_config(Path(), {"sources": {"own": "parts.npz"}, "runs": {"own": run}})
    studies.build(Path.cwd(), "own")
    assert standings("results/runs/own")["The test part agrees"] == standing


class TestEvidence:
    @pytest.fixture
    def shipped(self, certify, command):
        """The folder of an export of the certificate in out/."""
        certify("--radii", 0, 0.25)
        command("export", "out", "--data", "bars.npz", "--out", "shipped")
        return Path("shipped")

    def test_verify_checks_all_that_a_reader_or_a_server_uses(self, shipped, command):
        for path in [
            Path("out/certificate.csv"),
            *(shipped / name for name in ("report.html", "serve.py", "model.onnx")),
        ]:
            content = path.read_bytes()
            path.write_bytes(content.replace(b"0", b"1", 1))
            assert path.name in command("verify", path.parent, fails=True)
            path.write_bytes(content)
        stated = json.loads((shipped / "certificate.json").read_text())
        for key, forged in {
            "notes": [],
            "premises": stated["premises"][1:],
            "attempts": 1000,
            "try_number": 1,
        }.items():
            (shipped / "certificate.json").write_text(json.dumps(stated | {key: forged}))
            assert key in command("verify", shipped, fails=True)
        shutil.copy(shipped / "model.onnx", "out")
        assert "does not cover" in command("verify", "out", fails=True)

    def test_the_gate_takes_one_limit_or_one_for_each_radius(self, shipped, command):
        low, high = pacsmooth.Certificate.read(shipped / "certificate.json").bound
        command("verify", shipped, "--max-bound", low, high)
        assert "at radius 0 is" in command("verify", shipped, "--max-bound", low - 1e-6, fails=True)
        assert "at radius 0.25" in command("verify", shipped, "--max-bound", 1, high - 1e-6, fails=True)
        assert "one for each of the radii" in command("verify", shipped, "--max-bound", 1, 1, 1, fails=True)

    def test_the_report_gives_each_premise_its_standing(self, certify):
        certify()
        found = standings("out")
        assert found["Copies count once"] == found["Other tries are paid for"] == "established"
        assert found["The images are unseen"] == "on the user's word"
        assert all(name in Path("out/report.html").read_text() for name in found)

    @pytest.mark.parametrize("name", ["report.html", "certificate.csv", "certificate.json", "left_out.csv"])
    def test_no_file_of_the_users_is_replaced(self, certify, name):
        Path("out").mkdir()
        Path("out", name).write_text("mine")
        assert "would overwrite" in certify(fails=True)
        assert Path("out", name).read_text() == "mine"

    def test_a_second_command_waits_for_the_folder(self):
        words = "certify --model net:build --weights weights.pt --data missing --sigma 1 --out out".split()  # noqa: SIM905
        with exclusive_use(Path("out/certificate.json")):
            second = subprocess.Popen([sys.executable, "-m", "pacsmooth", *words], stderr=subprocess.PIPE)
            assert b"in use by another command" in second.stderr.readline()
            assert second.poll() is None
        assert b"missing" in second.communicate()[1]
