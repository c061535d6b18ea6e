import shutil
import unicodedata

import numpy as np
import pytest
from studies import convert

from pacsmooth.data import limits
from pacsmooth.data.dataset import DATASET_FILES, Dataset, Preprocessing
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.config import Source
from pacsmooth.settings.validation import validate


def test_class_folders(pets, load, assert_pets):
    dataset = load(pets)
    assert_pets(dataset)
    assert dataset.test.images.shape == (0, 3, 8, 10)
    assert dataset.preprocessing == Preprocessing(3, 8, 10, resize=False)


def test_wrappers_junk_and_upper_case_change_nothing(pets, tmp_path, load, assert_pets, caplog):
    (pets / "cat/1.png").rename(pets / "cat/1.PNG")
    root = tmp_path / "download"
    shutil.move(pets, root / "my data" / "v2")
    for junk in (
        ".DS_Store",
        "cat/._0.png",
        "cat/Thumbs.db",
        "__MACOSX/cat/0.png",
        ".ipynb_checkpoints/0.png",
    ):
        path = root / "my data/v2" / junk
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("junk")
    assert_pets(load(root))
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_accents_have_one_spelling(pets, load, assert_pets, form):
    (pets / "cat").rename(pets / unicodedata.normalize(form, "chat tigré"))
    assert_pets(load(pets), ("chat tigré", "dog"))


def test_a_name_that_is_not_utf8(pets, load, assert_pets):
    (pets / "cat").rename(pets / "caf\udce9")
    assert_pets(load(pets), ("café", "dog"))


@pytest.mark.parametrize("names", [("2", "10"), ("Zebra", "ant"), ("car", "train"), ("$x_1$", "<b>&'")])
def test_class_order(pets, load, assert_pets, names):
    for old, new in zip(("cat", "dog"), names, strict=True):
        (pets / old).rename(pets / new)
    assert_pets(load(pets), names)


@pytest.mark.parametrize(
    ("train", "test"),
    [("train", "test"), ("Training", "Testing"), ("seg_train/x", "seg_test/x"), ("train", "val")],
)
def test_a_given_test_part_is_kept(pets, tmp_path, pixels, save, load, assert_pets, train, test):
    shutil.move(pets, tmp_path / "set" / train)
    save(tmp_path / "set" / test / "dog/a.png", pixels[0])
    dataset = load(tmp_path / "set", test_share=0.5)
    assert_pets(dataset)
    np.testing.assert_array_equal(dataset.test.images, pixels[:1])
    assert dataset.test.labels.tolist() == [1]


def test_val_beside_test_joins_the_training_data(pets, tmp_path, load, caplog):
    for part in ("train", "val", "test"):
        shutil.copytree(pets, tmp_path / "set" / part)
    dataset = load(tmp_path / "set")
    assert (len(dataset.train), len(dataset.test)) == (12, 6)
    assert "6 validation examples count as training data" in caplog.text


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("extra/cat/a.png", "'extra' is not one of train"),
        ("val/a.png", "no class folder holds 'val/a.png'"),
        ("test/Cat/a.png", "'Cat' has no training examples"),
        ("train/a.png", "no class folder holds 'train/a.png'"),
    ],
)
def test_unclear_layouts(pets, tmp_path, pixels, save, refused, extra, message):
    shutil.copytree(pets, tmp_path / "set/train")
    shutil.copytree(pets, tmp_path / "set/val")
    save(tmp_path / "set" / extra, pixels[0])
    refused(tmp_path / "set", message)


def test_strays_and_subfolders_are_counted(pets, load, assert_pets, caplog):
    (pets / "README.md").write_text("about")
    (pets / "cat/notes").write_text("notes")
    (pets / "dog/more").mkdir()
    (pets / "dog/5.png").rename(pets / "dog/more/5.png")
    assert_pets(load(pets))
    assert "left out 2 file(s) that are not images: 'README.md', 'cat/notes'" in caplog.text
    assert "1 image(s) lie in subfolders" in caplog.text


def test_empty_class(pets, refused):
    (pets / "bird").mkdir()
    (pets / "bird/.DS_Store").touch()
    refused(pets, "'bird' has no images")


def test_sources_without_two_classes(pets, tmp_path, refused):
    refused(pets / "cat", "no class folder holds '0.png'")
    shutil.rmtree(pets / "dog")
    refused(pets, "only the class 'cat'")
    shutil.rmtree(pets / "cat")
    refused(pets, "holds no image files")
    refused(tmp_path / "absent", "absent' does not exist")
    (tmp_path / "data.h5").write_text("other")
    refused(tmp_path / "data.h5", "not in a known form")


def test_links_in_a_folder(pets, tmp_path, load, assert_pets, refused):
    (pets / "dog").rename(tmp_path / "elsewhere")
    (pets / "dog").symlink_to(tmp_path / "elsewhere")
    assert_pets(load(pets))
    (pets / "cat/loop").symlink_to(pets)
    refused(pets, "loop is a link to a folder that contains it")
    (pets / "cat/loop").unlink()
    (pets / "cat/gone.png").symlink_to(tmp_path / "absent")
    refused(pets, "gone.png is a broken link")


def test_the_held_back_part_depends_only_on_the_count(tmp_path, load, caplog):
    caplog.set_level("INFO")
    ids = np.arange(20, dtype=np.uint8)
    for labels, offset in ((ids % 2, 0), (ids // 15, 100)):
        np.savez(tmp_path / "set.npz", images=(ids + offset).reshape(-1, 1, 1), labels=labels)
        dataset = load(tmp_path / "set.npz", test_share=0.2)
        held, kept = (part.images.ravel() - offset for part in (dataset.test, dataset.train))
        assert held.tolist() == [3, 5, 8, 19]
        assert sorted([*held, *kept]) == ids.tolist()
        np.testing.assert_array_equal(dataset.test.labels, labels[held])
        np.testing.assert_array_equal(dataset.train.labels, labels[kept])
    assert "4 of its 20 examples are held back" in caplog.text


def test_a_failure_keeps_what_the_folder_held(pets, tmp_path, assert_pets):
    folder = tmp_path / "stage"
    folder.mkdir()
    (folder / "settings.json").write_text("{}")
    convert(str(pets), folder, test_share=0)
    (pets / "dog/9.png").write_text("corrupt")
    with pytest.raises(InputError):
        convert(str(pets), folder)
    assert {path.name for path in folder.iterdir()} == {"settings.json", *DATASET_FILES}
    assert_pets(Dataset.open(folder))


@pytest.mark.parametrize("options", [{"resize": (0, 4)}, {"channels": 0}, {"test_share": 1}])
def test_bad_options(options):
    with pytest.raises(InputError, match=next(iter(options))):
        validate(Source, {"path": "pets"} | options)


def test_a_size_past_the_limit(pets, refused):
    refused(pets, "resize", resize=(10**5, 10**5))


@pytest.mark.parametrize(
    "limit", ["MAX_PIXELS", "MAX_CONVERTED_BYTES", "MAX_MEMBERS", "MAX_IMAGE_FILE_BYTES"]
)
def test_limits(pets, refused, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 5)
    refused(pets, "past the limit")


def test_too_little_disk(pets, refused, monkeypatch):
    usage = shutil.disk_usage(pets)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    refused(pets, "GiB free")
