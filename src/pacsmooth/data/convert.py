"""Converting a named data set, or a user's own source in any of its forms, to a `Dataset` on disk."""

import logging
import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from pacsmooth.data import limits
from pacsmooth.data.dataset import Dataset, Labels, Notes, Pixels, Preprocessing, Shape, write_dataset
from pacsmooth.data.files import arrays, cifar_batches, image_files
from pacsmooth.data.groups.copies import find_copies, split_large_groups
from pacsmooth.data.groups.grouping import Grouping, Relation
from pacsmooth.data.groups.groups import GROUPS_FILE, IDENTITIES_FILE, Groups, group_ranks
from pacsmooth.data.groups.keys import column_key
from pacsmooth.data.images.chunks import image_digest
from pacsmooth.data.images.in_memory import prepare_image
from pacsmooth.data.images.original import NetworkInput, WhiteLevel
from pacsmooth.data.images.pixels import quantise, resized, with_channels, with_shape
from pacsmooth.data.labels import index_labels, reorder_classes
from pacsmooth.data.names import (
    ARRAY_CURE,
    PARTS,
    image_sort_key,
    is_array,
    is_batch,
    is_idx,
    is_table,
    quoted,
)
from pacsmooth.data.seen_parts import seen_part_note, with_unseen_as_test, with_wrapper_part
from pacsmooth.data.source_examples import SourceExamples
from pacsmooth.data.sources import (
    MLXTEND,
    FileTree,
    as_input_error,
    holds_batches,
    holds_idx,
    idx_pair,
    is_archive,
    locate_source,
)
from pacsmooth.data.tables.split_columns import MOST_SPLIT_VALUES
from pacsmooth.data.tables.table import ColumnRoles
from pacsmooth.runtime.arrays import write_arrays
from pacsmooth.runtime.console import Progress
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import DataSettings

log = logging.getLogger(__name__)

# The seed is arbitrary, but changing it changes every data set that has no test part.
HOLD_BACK_SEED = 132_478_439
# An image's grain is a square grid of its single pixels, taken before it is shrunk. The grid has this side.
_GRAIN_SIDE = 16


def convert_data(settings: DataSettings, path: str, folder: Path) -> Dataset:
    """Convert a data set to arrays in `folder`, in the shape and class order of `settings`, and open it.

    `path` is the user's folder, archive or file of examples. For a named data set, such as MNIST, it is the
    folder in which that set's files are sought.
    """
    limits.check_pixels("`resize`", *(settings.resize or (1, 1)))
    network_input = NetworkInput(settings.resize, settings.channels, settings.own_pixels)
    if settings.official:
        from pacsmooth.data.official.fetching import fetch  # Only this needs the libraries that download.

        data = fetch(settings.official, Path(path), folder)
        preprocessing = network_input.preprocessing([data.preprocessing.shape])
    else:
        try:
            data = _convert_source(settings, path, folder, network_input)
        except OSError as error:
            raise as_input_error(error, f"Converting {path} into {folder}") from None
        preprocessing = data.preprocessing
    if not settings.classes and preprocessing == data.preprocessing:
        return data
    # The data are written again, in a model's shape and with the model's order of classes.
    classes, indices = reorder_classes(data.classes, settings.classes or data.classes, np.unique(data.labels))
    train, test = (
        ((prepare_image("An image", image, preprocessing) for image in part.images), indices[part.labels])
        for part in (data.train, data.test)
    )
    return write_dataset(folder, train, test, classes, preprocessing, data.notes)


def _convert_source(settings: DataSettings, path: str, folder: Path, network_input: NetworkInput) -> Dataset:
    """Convert the user's data at `path` to a data set in `folder`, with its groups of related images.

    If the data have no test set, random groups are held back as one. `network_input` gives the size and
    channels that the network takes.
    """
    roles, by_evidence = ColumnRoles.of(settings), settings.by_evidence
    examples, labels = read_source(path, settings, folder)
    named_test = named_test_mask(path, examples)
    grouping = Grouping.of(examples, labels, roles) if settings.group else None
    with tempfile.TemporaryFile(dir=folder) as file:
        images = _SpooledImages(file, path, examples, network_input, folder)
        groups = Groups.singletons(len(labels))
        if grouping:
            copies = images.copies(seeks_turns=by_evidence)
            grouping = grouping.with_evidence(images, copies) if by_evidence else grouping
            groups = grouping.groups(images, copies, may_dissolve=by_evidence)
        in_test = held_back_mask(path, groups.ids, settings.test_share) if named_test is None else named_test
        unused = _unused_columns_note(examples, roles, grouping.relations if grouping else ())
        sentences = list(filter(None, [*examples.notes, unused, *images.white_level.notes(), groups.summary]))
        for sentence in sentences:
            log.warning(f"{path}: {sentence}")
        notes = Notes((*sentences, *filter(None, [seen_part_note(examples.parts)])))
        order = in_test.argsort(kind="stable")
        if grouping:
            groups = replace(groups, names=examples.names, held_back=named_test is None).reordered(order)
            groups.write(folder / GROUPS_FILE, by_evidence)
        if grouping and by_evidence:
            identities = {"digests": images.digests, **grouping.hashed_ids()}
            write_arrays(folder / IDENTITIES_FILE, {name: each[order] for name, each in identities.items()})
        train, test = ((images.read(part), labels[part]) for part in map(np.flatnonzero, (~in_test, in_test)))
        data = write_dataset(folder, train, test, examples.classes, images.preprocessing, notes)
    log.info(
        f"{path}: {len(data.train):,} training and {len(data.test):,} test images of "
        f"{'×'.join(map(str, data.preprocessing.shape))}, in the classes {quoted(data.classes, 10)}."
    )
    if not groups.summary and (count := len(np.unique(groups.ids))) < len(labels):
        log.info(f"{path}: copies count once, which leaves {count:,} examples.")
    return data


def read_source(path: str, settings: DataSettings, scratch: Path) -> tuple[SourceExamples, Labels]:
    """Return the table of a source's examples, and each example's class index.

    Image files are ordered by class and then by name. Arrays are unpacked into the folder `scratch`.
    """
    roles, source = ColumnRoles.of(settings), locate_source(path)
    scratch.mkdir(parents=True, exist_ok=True)
    examples = arrays.read_mlxtend(source) if path == MLXTEND else _read_any_form(source, settings, scratch)
    roles.check_columns_exist(path, examples.titles)
    classes, labels = index_labels(
        path, examples.labels, examples.classes, integers_are_indices=not examples.in_class_folders
    )
    files = examples.names if examples.are_files else ()
    order = list(range(len(labels)))
    if files:
        order.sort(key=lambda row: (labels[row], image_sort_key(files[row])))
    parts = with_unseen_as_test(with_wrapper_part(examples.parts, files), settings.unseen)
    examples = replace(examples, classes=classes, labels=[classes[label] for label in labels], parts=parts)
    return examples.take(order), labels[order]


def named_test_mask(path: str, examples: SourceExamples) -> NDArray[np.bool_] | None:
    """Return a mask of the test examples in the data's own split, or None if the data bring no split.

    The test set is the last of train, val, eval and test that the data have. A class with no training
    examples raises InputError, which names the data by `path`.
    """
    present = [part for part in PARTS if part in examples.parts]
    if len(present) < 2:
        return None
    parts = np.array(examples.parts)
    for part, title in (("val", "validation"), ("eval", "evaluation")):
        if part in present:
            use = "are the test part" if part == present[-1] else "count as training data"
            log.warning(f"{path}: the {(parts == part).sum():,} {title} examples {use}.")
    in_test: NDArray[np.bool_] = parts == present[-1]
    trained = compress(examples.labels, parts == "train" if "train" in present else ~in_test)
    if untrained := sorted(set(examples.labels).difference(trained)):
        raise InputError(
            f"{path}: the class {quoted(untrained)} has no training examples. "
            "Name the classes alike in every part."
        )
    return in_test


def held_back_mask(path: str, group_ids: np.ndarray, share: float) -> NDArray[np.bool_]:
    """Choose a random fraction `share` of the groups as the test set, and return a mask of their examples.

    `group_ids` gives each example's group, and `path` names the data in the log. The choice ignores the
    labels, since otherwise the remaining examples would not be independent.
    """
    # RandomState, unlike Generator, gives the same stream in every version of NumPy.
    ranks = group_ranks(group_ids, np.random.RandomState(HOLD_BACK_SEED).permutation(len(group_ids)))
    count = int(ranks.max()) + 1
    is_held: NDArray[np.bool_] = ranks < min(round(count * share), count - 1)
    if share:
        log.info(
            f"{path} has no test part, so {is_held.sum():,} of its {len(is_held):,} examples are held back "
            "at random."
        )
    return is_held


def _read_any_form(source: Path, settings: DataSettings, scratch: Path) -> SourceExamples:
    """Tell a source's form from its name and its files, and read its examples with that form's reader."""
    roles = ColumnRoles.of(settings)
    if not source.is_dir():
        if is_idx(source.name):
            return arrays.read_idx_examples(source, idx_pair(source), settings.channels, scratch)
        if is_table(source.name):
            return image_files.read_table_examples(source, roles)
        if is_batch(source.name):
            return cifar_batches.read_batches(FileTree(source.parent, [source.name], {source.name: source}))
        if source.suffix.lower() == ".npz":
            return arrays.read_npz_examples(source, settings.channels, scratch, roles)
        if is_array(source.name):
            raise InputError(f"{source} is one array, with no labels. {ARRAY_CURE}.")
        if source.suffix.lower() in (".xlsx", ".ods", ".pt", ".pth") or not is_archive(source):
            raise InputError(
                f"{source} is not in a known form. Give a folder with a subfolder for each class, a table of "
                "images and labels (CSV, JSON Lines or Parquet), a zip or tar of those, an .npz, IDX files, "
                "or CIFAR-10 batches."
            )
    tree = FileTree.of(source)
    if tree.paths and holds_idx(tree.names):
        return arrays.read_idx_examples(source, tree.paths, settings.channels, scratch)
    if holds_batches(tree.names):
        return cifar_batches.read_batches(tree)
    return image_files.read_tree_examples(tree, roles, seeks_companions=settings.by_evidence)


def _unused_columns_note(
    examples: SourceExamples, roles: ColumnRoles, relations: Sequence[Relation]
) -> str | None:
    """Return a sentence that lists the data's unused columns, or None if there are none.

    A column is used if it gives the images, labels or split, if the user names it in `roles`, or if it groups
    images by one of `relations`. A column with few values is listed with them, so that the user can spot a
    split in other words.
    """
    used_kinds = {relation.key.kind for relation in relations}
    columns = {column.name: column.values for column in examples.columns}
    columns |= {title: [] for title in examples.unreadable}
    listed = []
    for title, values in columns.items():
        if not roles.declares(title) and column_key(title, ()).kind not in used_kinds:
            are_few = 0 < len(values) <= MOST_SPLIT_VALUES
            listed.append(
                f"'{title}' ({quoted([each[:20] for each in values])})" if are_few else f"'{title}'"
            )
    advice = (
        " If one marks the test rows, give --split COLUMN=VALUE." if len(set(examples.parts)) == 1 else ""
    )
    return f"Left {len(listed):,} column(s) unused: {', '.join(listed)}.{advice}" if listed else None


class _SpooledImages:
    """A source's images, decoded into a temporary file, and indexable like a uint8 array of (n, C, H, W).

    The images wait on disk because their common size and channels are known only after the last is decoded.
    """

    def __init__(
        self, file: IO[bytes], path: str, examples: SourceExamples, network_input: NetworkInput, folder: Path
    ) -> None:
        """Decode the images of all `examples` into the temporary `file`, from which they are read later.

        `network_input` gives the size and channels that the network takes. `path` names the data in messages,
        and `folder` is checked for free space.
        """
        self._file, self._network_input, count = file, network_input, len(examples.labels)
        # An image's span is its offset in the file, followed by its shape there.
        self._spans = np.zeros((count, 4), np.int64)
        self._grains = np.zeros((count, 1, _GRAIN_SIDE, _GRAIN_SIDE), np.uint8)
        self.white_level = WhiteLevel()
        # The hash of each image as its file has it, before any resizing.
        self.digests = np.zeros(count, np.int64)
        self.preprocessing = self._decode_all(path, examples, folder)
        self.shape, self.dtype = (count, *self.preprocessing.shape), np.dtype(np.uint8)

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, positions: Any) -> Pixels:
        """Read the images at an index, slice or array of positions, in their final shape."""
        chosen = np.arange(len(self))[positions]
        images = np.array(list(self.read(np.ravel(chosen))), np.uint8)
        return images.reshape(*np.shape(chosen), *self.shape[1:])

    def read(self, positions: np.ndarray) -> Iterator[Pixels]:
        """Yield the images at these positions one by one, in their final shape."""
        for start, *shape in self._spans[positions].tolist():
            self._file.seek(start)
            image = np.frombuffer(self._file.read(math.prod(shape)), np.uint8).reshape(shape)
            yield with_shape("An image", image, self.preprocessing.shape, may_resize=True)

    def copies(self, seeks_turns: bool) -> np.ndarray:
        """Return for each image the lowest index among its copies, mirrored or turned if `seeks_turns`.

        Where the images were shrunk, large groups are checked again on pixels of the original files.
        """
        groups = find_copies(self, seeks_turns)
        is_shrunk = self._grains.any() and self.preprocessing.changed
        return split_large_groups(groups, self._grains, seeks_turns) if is_shrunk else groups

    def _decode_all(self, path: str, examples: SourceExamples, folder: Path) -> Preprocessing:
        """Decode every image into the file, and return the preprocessing that suits all their shapes."""
        progress, free = Progress(f"Converting {path}", len(self)), shutil.disk_usage(folder).free
        first_of_shape: dict[Shape, str] = {}
        # A uint16 image whose white may be 255 is written on that scale too, until all images have been seen.
        if_white_is_255: dict[int, tuple[tuple[int, ...], int]] = {}
        for position, name, image in examples.read(examples.names):
            if image.shape not in first_of_shape:
                self._check_shape(name, image.shape, first_of_shape)
                first_of_shape[image.shape] = name
                # Two shapes are enough to tell the shape that all images will be stored in.
                stored = self._network_input.preprocessing({next(iter(first_of_shape)), image.shape})
                _check_room(path, len(self) * math.prod(stored.shape), free, folder)
            self._spans[position], self.digests[position] = self._write(position, name, quantise(image))
            if self.white_level.observe(image):
                if_white_is_255[position] = self._write(position, name, image.astype(np.uint8))
            progress.advance()
        if self.white_level.is_all_black:
            raise InputError(f"{path}: its images of 16 bits all come out black. Save them with 8 bits.")
        white = self.white_level.white
        if white == 255:
            for position, written in if_white_is_255.items():
                self._spans[position], self.digests[position] = written
        preprocessing = self._network_input.preprocessing(first_of_shape)
        return replace(preprocessing, white=white) if self._network_input.own_pixels else preprocessing

    def _check_shape(self, name: str, shape: Shape, first_of_shape: dict[Shape, str]) -> None:
        """Raise InputError if an image of this shape cannot get the same channels and size as the others.

        `first_of_shape` names the first image of each shape so far.
        """
        if self._network_input.channels:
            with_channels(name, np.zeros((shape[0], 1, 1), np.uint8), self._network_input.channels)
        first = next(iter(first_of_shape), shape)
        if not self._network_input.size and first[1:] != shape[1:]:
            raise InputError(
                f"{name} is {shape[1]}×{shape[2]}, but {first_of_shape[first]} is {first[1]}×{first[2]}. "
                "Give them one size with `resize: [H, W]` (on the command line, --resize H W)."
            )

    def _write(self, position: int, name: str, image: Pixels) -> tuple[tuple[int, ...], int]:
        """Append an image to the file, and return ((offset, C, H, W), the hash of the image as given).

        To save disk space, an image that will be shrunk or made grey is written in that form already. At a
        resize or a change of channels, a grid of its original pixels is kept under its index, `position`.
        """
        wanted, digest = self._network_input, image_digest(image)
        if wanted.size or wanted.channels:
            centres = 2 * np.arange(_GRAIN_SIDE) + 1
            rows, columns = (centres * side // (2 * _GRAIN_SIDE) for side in image.shape[1:])
            self._grains[position] = image[len(image) // 2][np.ix_(rows, columns)]
        if not wanted.may_enlarge(image.shape):
            image = resized(image, wanted.size) if wanted.size else image
            image = with_channels(name, image, 1) if wanted.channels == 1 else image
        start = self._file.tell()
        self._file.write(image.tobytes())
        return (start, *image.shape), digest


def _check_room(path: str, size: int, free: int, folder: Path) -> None:
    """Raise InputError if the converted data's `size` in bytes is past the limit, or over half of `free`.

    `free` is the free space in `folder`, and `path` names the data in the message.
    """
    cure = "Make the images smaller with `resize`."
    limits.check_bytes(f"{path} would convert to", size, limits.MAX_CONVERTED_BYTES, cure)
    if 2 * size > free:
        raise InputError(
            f"Converting {path} needs {2 * size / limits.GIB:,.1f} GiB, "
            f"but {folder} has {free / limits.GIB:,.1f} GiB free. {cure}"
        )
