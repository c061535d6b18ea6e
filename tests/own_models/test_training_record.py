"""Our weights are never certified on the images that trained them, nor on those images' groups."""

import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pictures
import pytest
import studies
import torch
from PIL import Image

import pacsmooth
from pacsmooth.data.images.chunks import image_digest, select_examples
from pacsmooth.runs.folder import open_run
from pacsmooth.runtime.arrays import read_arrays
from pacsmooth.store import artifacts, samples
from pacsmooth.store.run import Run

NET = """
from torch import nn

def build(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(256, num_classes))
"""
RUN = {"data": "own", "model": "net:build", "sigma": 0.25, "prior": {"epochs": 1, "share": 0.5}}
RUN |= {"certify": {"radii": [0], "test_trials": 10, "max_votes": 32, "trials": 200}}
# Each patient has three photos. Training gets the first two of the first hundred patients.
PHOTOS, LABELS = pictures.photos(450, side=16), np.random.default_rng(0).integers(2, size=450)
PATIENTS = np.arange(450) // 3
FIRST = np.flatnonzero((np.arange(450) % 3 < 2) & (PATIENTS < 100))


def save(chosen, images=PHOTOS, file="data.npz", with_ids=True):
    """Save the chosen photos and their labels as an .npz file, by default with their patients."""
    np.savez(
        file,
        images=images[chosen],
        labels=LABELS[chosen],
        **({"patient": PATIENTS[chosen]} if with_ids else {}),
    )


def build(name, **changes):
    """Build a run. Return its certificate, and the photos in its share, samples and test curve."""
    studies.save_config(Path(), {"sources": {"own": "data.npz"}, "runs": {name: RUN | changes}})
    store, run = studies.build(Path.cwd(), name)
    data, sample = artifacts.open_dataset(store, run), samples.read_sample(store, Run.of(run).sample)
    numbers = {image.tobytes(): number for number, image in enumerate(PHOTOS)}
    parts = {
        "share": artifacts.read_split(store, run)["share"],
        "test": sample.test,
        "by_group": sample.examples,
    }
    parts["by_image"] = sample.overall.by_image
    photos = {
        part: np.array([numbers[image.tobytes()] for image in select_examples(data, indices).images[:]])
        for part, indices in parts.items()
    }
    return pacsmooth.Certificate.read(f"results/runs/{name}/certificate.json"), photos


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A study that has trained a prior and a posterior, and exported one network of each."""
    from pacsmooth.cli import main

    with chdir(folder := tmp_path_factory.mktemp("trained")):
        Path("net.py").write_text(NET)
        save(FIRST)
        _, photos = build("first", posterior={"epochs": 1})
        for network in ("prior", "draw"):
            main(["export", "results/runs/first", "--network", network, "--attempts", "1", "--out", network])
        shutil.copy(next(Path().glob("results/store/prior/*/weights.safetensors")), "renamed.safetensors")
        shutil.copy("prior/model.onnx", "renamed.onnx")
    return folder, photos


@pytest.fixture(autouse=True)
def first(trained, tmp_path, monkeypatch):
    """Work in a copy of the trained study, and return the numbers of the photos in each part of its run."""
    monkeypatch.chdir(shutil.copytree(trained[0], tmp_path / "study"))
    monkeypatch.setattr("pacsmooth.runs.trained_model.log_estimated_cost", lambda *_: None)
    monkeypatch.setattr("pacsmooth.reports.companions._picture_companions", lambda *_: {})
    return trained[1]


@pytest.fixture
def certify(command):
    """Return a function that certifies on chosen photos, and gives the left-out ones or the refusal."""

    def run(file, chosen, *more, fails=False, **options):
        save(chosen, file="new.npz", **options)
        model = [file] if file.endswith(".onnx") else ["net:build", "--weights", file]
        usual = ["--data", "new.npz", "--sigma", 0.25, "--radii", 0, "--trials", 10, "--out", "out"]
        said = command("certify", "--model", *model, *usual, *more, fails=fails)
        if fails:
            return said
        names = pd.read_csv("out/left_out.csv")["image"] if Path("out/left_out.csv").exists() else []
        return {chosen[int(name[7:-1])] for name in names}

    return run


def related(photos, among):
    """Return the photos in `among` that show the same patient as one of `photos`."""
    return set(among[np.isin(PATIENTS[among], PATIENTS[photos])])


def leave_the_study():
    """Delete all that the study made, so that only the renamed files remain."""
    for folder in ("results", "prior", "draw", "pacsmooth-ledger"):
        shutil.rmtree(folder)


@pytest.mark.parametrize("file", ["renamed.safetensors", "renamed.onnx"])
def test_grown_and_reordered_data_lose_the_trained_groups_whatever_the_user_says(
    certify, command, first, file
):
    everyone = np.random.default_rng(0).permutation(450)
    left_out = certify(file, everyone, "--unseen", "train")
    assert left_out == related(first["share"], everyone)
    assert "Verified." in command("verify", "out", "--replay", 4)


def test_a_file_of_weights_carries_its_record_to_any_folder(certify, first):
    leave_the_study()
    assert certify("renamed.safetensors", FIRST, with_ids=False) == related(first["share"], FIRST)
    third_photos = np.arange(2, 450, 3)
    assert certify("renamed.safetensors", third_photos) == set(PATIENTS[first["share"]] * 3 + 2)


def test_images_that_were_saved_again_are_recognised(certify, first):
    left_out = certify("renamed.safetensors", FIRST, images=pictures.jpeg(PHOTOS, 90), with_ids=False)
    assert left_out == related(first["share"], FIRST)


def test_new_images_are_all_certified_as_a_first_try(certify):
    assert not certify("renamed.onnx", np.arange(300, 450))
    assert pacsmooth.Certificate.read("out/certificate.json").try_number == 1


def test_only_training_images_are_refused(certify, first):
    assert "were trained on them" in certify("renamed.onnx", first["share"], "--unseen", "train", fails=True)


def test_a_draw_has_seen_all_of_s(certify, first):
    assert certify("draw/model.onnx", np.arange(450)) >= {*first["share"], *first["by_group"]}


def test_a_served_file_without_its_record_needs_the_users_word(certify):
    leave_the_study()
    assert "--unseen test" in certify("renamed.onnx", np.arange(300, 450), fails=True)
    assert not certify("renamed.onnx", np.arange(300, 450), "--unseen", "test")


def test_the_served_file_holds_nothing_of_an_image_and_its_folder_only_hashes(first):
    served = Path("renamed.onnx").read_bytes()
    assert not any(np.int64(image_digest(image)).tobytes() in served for image in PHOTOS[FIRST])
    assert len(served) < 4 * 2 * 257 + 4000
    record = read_arrays(next(Path().glob("prior/prior/*/seen.safetensors")))
    assert all(array.ndim == 1 and len(array) <= len(FIRST) for array in record.values())


def test_a_warm_start_on_grown_data_certifies_none_that_any_earlier_weights_saw(command, first):
    save(np.random.default_rng(0).permutation(390))
    made, second = build("second", checkpoint="renamed.safetensors", unseen="train")
    assert not np.isin(
        PATIENTS[np.append(second["by_group"], second["test"])], PATIENTS[first["share"]]
    ).any()
    # Of last week's images, only its own sample by image was chosen by position.
    assert np.isin(np.intersect1d(second["by_image"], FIRST), first["by_image"]).all()
    assert (made.try_number, made.n > 40) == (2, True)
    assert {each.name: each.standing for each in made.premises}["Other tries are paid for"] != "established"
    assert "Verified." in command("verify", "results/runs/second", "--replay", 4)

    # The first photos return, after a week in which they were not among the data.
    shutil.copy(next(Path().glob("results/runs/second/prior/*/weights.safetensors")), "second.safetensors")
    save(np.arange(150, 450))
    build("third", checkpoint="second.safetensors", unseen="train")
    shutil.copy(next(Path().glob("results/runs/third/prior/*/weights.safetensors")), "third.safetensors")
    leave_the_study()
    save(np.arange(450), with_ids=False)
    _, fourth = build("fourth", checkpoint="third.safetensors", unseen="all", prior={"epochs": 0})
    assert not np.isin(fourth["by_group"], np.append(first["share"], second["share"])).any()


def test_a_warm_start_takes_the_built_in_network_of_its_checkpoint(monkeypatch):
    monkeypatch.delitem(RUN, "model")
    _, first = build("built_in")
    shutil.copy(next(Path().glob("results/runs/built_in/prior/*/weights.safetensors")), "last.safetensors")
    save(np.arange(390))
    _, second = build("warm", checkpoint="last.safetensors", unseen="train")
    assert next(Path("results/runs/warm/prior").iterdir()).name.startswith("silu_pooled")
    assert not np.isin(PATIENTS[second["by_group"]], PATIENTS[first["share"]]).any()


def train(name, images, **changes):
    """Train on these images, which have no ids. Return (a copy of the weights, the prior's share)."""
    np.savez("data.npz", images=images, labels=LABELS[: len(images)])
    studies.save_config(Path(), {"sources": {"own": "data.npz"}, "runs": {name: RUN | changes}})
    store, run = studies.build(Path.cwd(), name)
    names = samples.read_data_groups(store, run).names
    share = np.array([int(names[index][7:-1]) for index in artifacts.read_split(store, run)["share"]], int)
    return shutil.copy(store.file(run.prior, "weights.safetensors"), f"{name}.safetensors"), share


def sample_in(folder):
    store, run, _ = open_run(Path(folder))
    return samples.read_sample(store, run.sample)


def with_black_frames(seed):
    images = pictures.photos(450, side=16, seed=seed)
    images[np.random.default_rng(seed).random(450) < 0.3] = 0
    return images


def test_black_frames_of_new_data_are_not_taken_for_those_that_trained_the_weights(certify):
    weights, _ = train("camera", with_black_frames(1))
    certify(weights, np.arange(450), images=(fresh := with_black_frames(2)), with_ids=False)
    is_black = ~fresh.any((1, 2, 3))
    assert is_black[sample_in("out").overall.by_image].mean() == pytest.approx(is_black.mean(), abs=0.05)


def test_training_images_with_near_copies_are_recognised_when_saved_again(certify):
    twins = np.concatenate([PHOTOS[:150], pictures.noisier(PHOTOS[:150], 1)])
    weights, share = train("twins", twins)
    left_out = certify(weights, np.arange(300), images=pictures.jpeg(twins, 90), with_ids=False)
    assert len(share) > 50
    assert left_out >= set(share)


def test_images_of_16_bits_that_hold_plain_bytes_are_recognised(command, first):
    for photo in FIRST:
        Path(f"wide/{LABELS[photo]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(PHOTOS[photo, 0].astype(np.uint16)).save(f"wide/{LABELS[photo]}/{photo}.png")
    leave_the_study()
    usual = ["--data", "wide", "--sigma", 0.25, "--radii", 0, "--trials", 10, "--out", "out"]
    command("certify", "--model", "net:build", "--weights", "renamed.safetensors", *usual)
    left_out = {int(Path(name).stem) for name in pd.read_csv("out/left_out.csv")["image"]}
    assert left_out == related(first["share"], FIRST)


def test_weights_that_were_split_by_image_are_refused_once_ids_show_unequal_groups(command):
    """Every large patient trained the weights, so only small ones would be left."""
    weights, _ = train("blind", PHOTOS)
    patients = np.where(np.arange(450) < 300, np.arange(450) // 10, np.arange(450))
    np.savez("new.npz", images=PHOTOS, labels=LABELS, patient=patients)
    usual = ["--data", "new.npz", "--sigma", 0.25, "--radii", 0, "--trials", 10, "--out", "out"]
    said = command("certify", "--model", "net:build", "--weights", weights, *usual, fails=True)
    assert "cuts through groups" in said


def test_a_posteriors_mean_has_seen_all_of_s(certify, first):
    shutil.copy(next(Path().glob("results/store/posterior/*/posterior.safetensors")), "mean.safetensors")
    left_out = certify("mean.safetensors", np.arange(450), "--weights-key", "mean/1", "--unseen", "test")
    assert left_out >= {*first["share"], *first["by_group"]}


def test_a_draw_over_weights_from_outside_has_seen_its_s(certify, command):
    torch.save(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(256, 2)).state_dict(), "outside.pt")
    changes = {
        "checkpoint": "outside.pt",
        "unseen": "all",
        "prior": {"epochs": 0},
        "posterior": {"epochs": 1},
    }
    changes["certify"] = RUN["certify"] | {"route": "pac-bayes"}
    build("outside", **changes)
    command("export", "results/runs/outside", "--network", "draw", "--attempts", 1, "--out", "new")
    assert certify("new/model.onnx", np.arange(450)) == related(FIRST, np.arange(450))


def test_a_draw_over_a_random_prior_is_not_certified_on_what_a_split_by_group_held_back(certify, command):
    """The black frames were one group, so the held-back part has all of them or none."""
    images = np.concatenate([with_black_frames(1)[:300], with_black_frames(2)[:150]])
    train("random", images[:300], prior={"kind": "random"}, posterior={"epochs": 1})
    command("export", "results/runs/random", "--network", "draw", "--attempts", 1, "--out", "new")
    said = certify("new/model.onnx", np.arange(300), images=images, with_ids=False, fails=True)
    assert "Add images" in said
    certify("new/model.onnx", np.arange(450), images=images, with_ids=False)
    is_black = ~images.any((1, 2, 3))
    assert is_black[sample_in("out").overall.by_image].mean() == pytest.approx(0.3, abs=0.1)


def test_a_draw_is_certified_on_the_whole_test_part_that_its_source_names(command):
    parts = {"train": np.arange(300), "test": np.arange(300, 450)}
    arrays = {"x": PHOTOS, "y": LABELS, "patient": PATIENTS}
    np.savez("data.npz", **{f"{key}_{part}": arrays[key][parts[part]] for key in arrays for part in parts})
    build("parts", posterior={"epochs": 1})
    command("export", "results/runs/parts", "--network", "draw", "--attempts", 1, "--out", "new")
    usual = ["--data", "data.npz", "--sigma", 0.25, "--radii", 0, "--trials", 10, "--out", "out"]
    command("certify", "--model", "new/model.onnx", *usual)
    assert pacsmooth.Certificate.read("out/certificate.json").n == 50
