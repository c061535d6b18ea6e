import numpy as np
import pytest

from pacsmooth.data.dataset import DATASET_FILES, Dataset, Preprocessing, write_dataset
from pacsmooth.runtime.errors import InputError


@pytest.fixture
def folder(tmp_path, pixels):
    labels = np.arange(6) // 3
    preprocessing = Preprocessing(3, 8, 10, resize=True)
    write_dataset(tmp_path, (pixels, labels), (pixels[:0], labels[:0]), ("cat", "dog"), preprocessing)
    return tmp_path


def test_round_trip(folder, assert_pets):
    dataset = Dataset.open(folder)
    assert_pets(dataset)
    assert isinstance(dataset.train.images.base, np.memmap)
    assert len(dataset.test) == 0
    assert dataset.preprocessing == Preprocessing(3, 8, 10, resize=True)


@pytest.mark.parametrize("name", DATASET_FILES)
def test_damaged_or_missing_files(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        Dataset.open(folder)
    (folder / name).unlink()
    with pytest.raises(InputError, match=name):
        Dataset.open(folder)


def test_another_format(folder):
    (folder / "dataset.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        Dataset.open(folder)


def test_an_interrupted_write_keeps_the_old_data(folder, pixels, assert_pets):
    def interrupted():
        yield pixels[0]
        raise KeyboardInterrupt

    old = Dataset.open(folder)
    with pytest.raises(KeyboardInterrupt):
        write_dataset(
            folder, (~pixels, old.train.labels), (interrupted(), old.train.labels), (), old.preprocessing
        )
    assert {path.name for path in folder.iterdir()} == set(DATASET_FILES)
    assert_pets(Dataset.open(folder))
