"""Converting a named data set, whose files are found in `data_dir` or downloaded, and then checked."""

import hashlib
import logging
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from pacsmooth.data.dataset import Dataset, Examples, Preprocessing, write_dataset
from pacsmooth.data.files.arrays import COPY_BLOCK_BYTES, open_unpacked, read_idx
from pacsmooth.data.files.cifar_batches import BATCHES, read_batch
from pacsmooth.data.names import is_idx
from pacsmooth.data.official.catalog import CATALOG, OfficialDataset
from pacsmooth.data.official.download import MAX_DOWNLOAD_BYTES, MB, DownloadError, download, resumable_bytes
from pacsmooth.data.sources import as_input_error, read_archive_files, refusing_damage
from pacsmooth.runtime.errors import InputError, did_you_mean

log = logging.getLogger(__name__)

# Each of these sets of files makes up all of CIFAR-10. The first set is the one to download.
_CIFAR_FORMS = (
    ("cifar-10-binary.tar.gz",),
    tuple(f"{batch}.bin" for batch in BATCHES),
    BATCHES,
    ("cifar-10-python.tar.gz",),
)


def fetch(name: str, data_dir: Path, folder: Path) -> Dataset:
    """Convert the standard data set `name`, such as "cifar10", to arrays in `folder`, and return it opened.

    Its files are sought in `data_dir`, and are downloaded if they are missing.
    """
    if name not in CATALOG:
        raise InputError(f"There is no data set named '{name}'. {did_you_mean(name, CATALOG)}")
    official = CATALOG[name]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            files = _OfficialFiles(name, official, data_dir.expanduser(), Path(scratch))
            train, test = _read_cifar(files) if name == "cifar10" else _read_idx_set(files)
            preprocessing = Preprocessing(*official.shape, resize=False)
            return write_dataset(
                folder,
                (train.images, train.labels),
                (test.images, test.labels),
                official.classes,
                preprocessing,
            )
    except OSError as error:
        raise as_input_error(error, folder) from None


@dataclass(frozen=True)
class _OfficialFiles:
    """Finds, checks and downloads the official files of one named data set."""

    name: str
    official: OfficialDataset
    data_dir: Path
    scratch: Path

    @property
    def home(self) -> Path:
        """The folder `<data_dir>/<name>`, in which downloads are kept."""
        return self.data_dir / self.name

    def candidates(self, file: str) -> list[Path]:
        """Return the existing files, in all the usual folders, that may be the official file of this name."""
        subfolders = ("", *self.official.subfolders)
        folders = [root / subfolder for root in (self.home, self.data_dir) for subfolder in subfolders]
        folders += map(Path, self.official.system_folders)
        spellings = [file]
        if is_idx(file):
            # Some unpackers turn the dash before "idx" into a dot.
            spellings += [f"{file}.gz", file.replace("-idx", ".idx")]
        return [path for folder in folders for name in spellings if (path := folder / name).is_file()]

    def is_intact(self, file: str, path: Path) -> bool:
        """Return whether the file at `path` has the checksum of the official file named `file`."""
        algorithm, _, expected = self.official.checksums[file].partition(":")
        digest = hashlib.new(algorithm, usedforsecurity=False)
        try:
            with (
                refusing_damage(path),
                open_unpacked(path) if is_idx(file) else path.open("rb") as stream,
            ):
                while stream.tell() <= MAX_DOWNLOAD_BYTES and (block := stream.read(COPY_BLOCK_BYTES)):
                    digest.update(block)
        except InputError:
            return False
        return digest.hexdigest() == expected

    def obtain(self, file: str) -> Path:
        """Return the path of an intact copy of an official file, and download it if none is at hand.

        A local copy with a wrong checksum raises InputError, and is never overwritten.
        """
        candidates = self.candidates(file)
        for path in candidates:
            if self.is_intact(file, path):
                log.info(f"Using {path}")
                return path
        faults = [
            f"{path} is truncated or is not {self.official.title}'s: its checksum is wrong."
            for path in candidates
        ]
        # MNIST and Fashion-MNIST name their files alike, so those directly in data_dir may be the other's.
        if any(path.parent != self.data_dir or not is_idx(file) for path in candidates):
            raise InputError(" ".join([*faults, "Replace it, or delete it to have it downloaded."]))
        target = self._download_folder() / _download_name(file)
        try:
            download(self.official.mirrors, target, partial(self.is_intact, file))
        except DownloadError as error:
            wanted = _CIFAR_FORMS[0] if self.name == "cifar10" else self.official.checksums
            lines = [
                f"{self.official.title} is not in {self.data_dir}, and downloading it failed:\n{error}",
                *faults,
                f"Get {', '.join(map(_download_name, wanted))} from {self.official.mirrors[0]} on another "
                f"machine and put them in {self.home.absolute()}, or set data_dir to where they are.",
            ]
            if target.parent == self.home and (kept := resumable_bytes(target)):
                lines.append(f"Or run again, which resumes from the {kept / MB:.1f} MB that arrived.")
            raise InputError("\n".join(lines)) from None
        except OSError as error:
            raise as_input_error(error, target.parent) from None
        return target

    def _download_folder(self) -> Path:
        """Return `<data_dir>/<name>` if it can be created and written to, or else a temporary folder."""
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.home).close()
        except OSError:
            log.info(f"{self.home} cannot be written to, so the download is not kept.")
            return self.scratch
        return self.home


def _download_name(file: str) -> str:
    """Return the name that the mirrors give an official file, which ends in .gz for an IDX file."""
    return f"{file}.gz" if is_idx(file) else file


def _read_idx_set(files: _OfficialFiles) -> tuple[Examples, Examples]:
    """Return the training and the test examples in the four IDX files of MNIST or Fashion-MNIST."""
    train, test = (
        Examples(
            read_idx(files.obtain(f"{part}-images-idx3-ubyte"), files.scratch)[:, None],
            read_idx(files.obtain(f"{part}-labels-idx1-ubyte"), files.scratch).astype(np.int64),
        )
        for part in ("train", "t10k")
    )
    return train, test


def _read_cifar(files: _OfficialFiles) -> tuple[Examples, Examples]:
    """Return CIFAR-10's training and test examples, from whichever form is at hand or else a download."""
    form = next((form for form in _CIFAR_FORMS if all(map(files.candidates, form))), _CIFAR_FORMS[0])
    paths = [files.obtain(file) for file in form]
    if len(paths) == 1:
        contents = read_archive_files(paths[0], lambda name: PurePosixPath(name).stem in BATCHES)
    else:
        contents = ((str(path), path.read_bytes()) for path in paths)
    batches = {Path(name).stem: read_batch(name, content) for name, content in contents}
    *train, test = (batches[name] for name in BATCHES)
    images, labels = np.concatenate([b.images for b in train]), np.concatenate([b.labels for b in train])
    return Examples(images, labels), test
