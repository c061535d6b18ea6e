"""The data sets known by name: found in `data_dir` or downloaded, checked, and converted."""

import hashlib
import logging
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from pacsmooth.data.dataset import CHUNK_BYTES, Dataset, Examples, Preprocessing, write_dataset
from pacsmooth.data.files import archives
from pacsmooth.data.files.array_files import open_unpacked, read_idx
from pacsmooth.data.names import is_idx
from pacsmooth.data.official import cifar
from pacsmooth.data.official.catalog import CATALOG, Official
from pacsmooth.data.official.download import MAX_DOWNLOAD_BYTES, MB, DownloadError, download, kept_bytes
from pacsmooth.data.sources import unreadable
from pacsmooth.runtime.errors import InputError, suggest

log = logging.getLogger(__name__)

# The sets of files that each make up all of CIFAR-10. The first is the one to download.
CIFAR_FORMS = (
    ("cifar-10-binary.tar.gz",),
    tuple(f"{batch}.bin" for batch in cifar.BATCHES),
    cifar.BATCHES,
    ("cifar-10-python.tar.gz",),
)


def fetch(name: str, data_dir: Path, folder: Path) -> Dataset:
    """Convert the named data set into `folder`, from the files in `data_dir` or else from its mirrors."""
    if name not in CATALOG:
        raise InputError(f"There is no data set named '{name}'. {suggest(name, CATALOG)}")
    official = CATALOG[name]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            files = _Files(name, official, data_dir.expanduser(), Path(scratch))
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
        raise unreadable(error, folder) from None


@dataclass(frozen=True)
class _Files:
    """The official files of one data set."""

    name: str
    official: Official
    data_dir: Path
    scratch: Path

    @property
    def home(self) -> Path:
        return self.data_dir / self.name

    def candidates(self, file: str) -> list[Path]:
        subfolders = ("", *self.official.subfolders)
        folders = [root / subfolder for root in (self.home, self.data_dir) for subfolder in subfolders]
        folders += map(Path, self.official.system_folders)
        spellings = [file]
        if is_idx(file):
            # Some unpackers turn the dash before "idx" into a dot.
            spellings += [f"{file}.gz", file.replace("-idx", ".idx")]
        return [path for folder in folders for name in spellings if (path := folder / name).is_file()]

    def is_intact(self, file: str, path: Path) -> bool:
        algorithm, _, expected = self.official.checksums[file].partition(":")
        digest = hashlib.new(algorithm, usedforsecurity=False)
        try:
            with (
                archives.refusing_damage(path),
                open_unpacked(path) if is_idx(file) else path.open("rb") as stream,
            ):
                while stream.tell() <= MAX_DOWNLOAD_BYTES and (block := stream.read(CHUNK_BYTES)):
                    digest.update(block)
        except InputError:
            return False
        return digest.hexdigest() == expected

    def get(self, file: str) -> Path:
        """An intact copy of a file. One that is wrong is never overwritten."""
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
            wanted = CIFAR_FORMS[0] if self.name == "cifar10" else self.official.checksums
            lines = [
                f"{self.official.title} is not in {self.data_dir}, and downloading it failed:\n{error}",
                *faults,
                f"Get {', '.join(map(_download_name, wanted))} from {self.official.mirrors[0]} on another "
                f"machine and put them in {self.home.absolute()}, or set data_dir to where they are.",
            ]
            if target.parent == self.home and (kept := kept_bytes(target)):
                lines.append(f"Or run again, which resumes from the {kept / MB:.1f} MB that arrived.")
            raise InputError("\n".join(lines)) from None
        except OSError as error:
            raise unreadable(error, target.parent) from None
        return target

    def _download_folder(self) -> Path:
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.home).close()
        except OSError:
            log.info(f"{self.home} cannot be written to, so the download is not kept.")
            return self.scratch
        return self.home


def _download_name(file: str) -> str:
    return f"{file}.gz" if is_idx(file) else file


def _read_idx_set(files: _Files) -> tuple[Examples, Examples]:
    train, test = (
        Examples(
            read_idx(files.get(f"{part}-images-idx3-ubyte"), files.scratch)[:, None],
            read_idx(files.get(f"{part}-labels-idx1-ubyte"), files.scratch).astype(np.int64),
        )
        for part in ("train", "t10k")
    )
    return train, test


def _read_cifar(files: _Files) -> tuple[Examples, Examples]:
    form = next((form for form in CIFAR_FORMS if all(map(files.candidates, form))), CIFAR_FORMS[0])
    paths = [files.get(file) for file in form]
    if len(paths) == 1:
        contents = archives.read_files(paths[0], lambda name: PurePosixPath(name).stem in cifar.BATCHES)
    else:
        contents = ((str(path), path.read_bytes()) for path in paths)
    batches = {Path(name).stem: cifar.read_batch(name, content) for name, content in contents}
    *train, test = (batches[name] for name in cifar.BATCHES)
    images, labels = np.concatenate([b.images for b in train]), np.concatenate([b.labels for b in train])
    return Examples(images, labels), test
