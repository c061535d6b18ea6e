"""Convert a named set, or a user's own data in any of its forms, to a `Dataset` on disk."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pacsmooth.data import limits
from pacsmooth.data.collection import Collection
from pacsmooth.data.dataset import Dataset, Labels, Notes, write_dataset
from pacsmooth.data.files import archives, arrays, image_files
from pacsmooth.data.files.archives import Tree
from pacsmooth.data.groups.grouping import Grouping, Relation
from pacsmooth.data.groups.groups import GROUPS, IDENTITIES, Groups, group_places
from pacsmooth.data.groups.keys import column_key
from pacsmooth.data.images.in_memory import prepare
from pacsmooth.data.images.original import Wanted
from pacsmooth.data.images.spool import Spool
from pacsmooth.data.labels import index_labels, reorder
from pacsmooth.data.names import ARRAY_CURE, PARTS, image_order, is_array, is_batch, is_idx, is_table, some
from pacsmooth.data.official import cifar
from pacsmooth.data.seen_parts import as_unseen, mark_of, with_wrapper
from pacsmooth.data.sources import MLXTEND, holds_batches, holds_idx, idx_pair, locate, unreadable
from pacsmooth.data.tables.split_columns import MOST_VALUES
from pacsmooth.data.tables.table import Roles
from pacsmooth.runtime.arrays import write_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import DataSettings

log = logging.getLogger(__name__)

# Arbitrary, but changing it changes every data set that has no test part.
HOLD_BACK_SEED = 132_478_439


def convert_data(settings: DataSettings, path: str, folder: Path) -> Dataset:
    """Convert a named set, whose data_dir is `path`, or the source at `path`."""
    limits.check_pixels("`resize`", *(settings.resize or (1, 1)))
    wanted = Wanted(settings.resize, settings.channels, settings.own_pixels)
    if settings.official:
        from pacsmooth.data.official.fetching import fetch  # Only this needs the libraries that download.

        data = fetch(settings.official, Path(path).expanduser(), folder)
        preprocessing = wanted.preprocessing([data.preprocessing.shape])
    else:
        try:
            data = _convert_source(settings, path, folder, wanted)
        except OSError as error:
            raise unreadable(error, f"Converting {path} into {folder}") from None
        preprocessing = data.preprocessing
    if not settings.classes and preprocessing == data.preprocessing:
        return data
    # The data are written again, in a model's shape and with its order of classes.
    classes, indices = reorder(data.classes, settings.classes or data.classes, np.unique(data.labels))
    train, test = (
        ((prepare("An image", image, preprocessing) for image in part.images), indices[part.labels])
        for part in (data.train, data.test)
    )
    return write_dataset(folder, train, test, classes, preprocessing, data.notes)


def _convert_source(settings: DataSettings, path: str, folder: Path, wanted: Wanted) -> Dataset:
    """Read a source, group its images, hold back a test part if it has none, and store all that."""
    roles, by_evidence = Roles.of(settings), settings.by_evidence
    examples, labels = read_source(path, settings, folder)
    named_test = named_test_part(path, examples)
    grouping = Grouping.of(examples, labels, roles) if settings.group else None
    with tempfile.TemporaryFile(dir=folder) as file:
        spool, groups = Spool(file, path, examples, wanted, folder), Groups.alone(len(labels))
        if grouping:
            copies = spool.copies(seeks_turns=by_evidence)
            grouping = grouping.with_evidence(spool, copies) if by_evidence else grouping
            groups = grouping.groups(spool, copies, dissolves=by_evidence)
        in_test = hold_back(path, groups.ids, settings.test_share) if named_test is None else named_test
        unused = _unused_note(examples, roles, grouping.relations if grouping else ())
        sentences = list(filter(None, [*examples.notes, unused, *spool.wide.notes(), groups.summary]))
        for sentence in sentences:
            log.warning(f"{path}: {sentence}")
        notes = Notes((*sentences, *filter(None, [mark_of(examples.parts)])))
        order = in_test.argsort(kind="stable")
        if grouping:
            groups = replace(groups, names=examples.names, held_back=named_test is None).reordered(order)
            groups.write(folder / GROUPS, by_evidence)
        if grouping and by_evidence:
            identities = {"digests": spool.digests, **grouping.hashed_ids()}
            write_arrays(folder / IDENTITIES, {name: each[order] for name, each in identities.items()})
        train, test = ((spool.read(part), labels[part]) for part in map(np.flatnonzero, (~in_test, in_test)))
        data = write_dataset(folder, train, test, examples.classes, spool.preprocessing, notes)
    log.info(
        f"{path}: {len(data.train):,} training and {len(data.test):,} test images of "
        f"{'×'.join(map(str, data.preprocessing.shape))}, in the classes {some(data.classes, 10)}."
    )
    if not groups.summary and (count := len(np.unique(groups.ids))) < len(labels):
        log.info(f"{path}: copies count once, which leaves {count:,} examples.")
    return data


def read_source(path: str, settings: DataSettings, scratch: Path) -> tuple[Collection, Labels]:
    """A source's table, and the index of each label. Files are ordered by class and then by name."""
    roles, source = Roles.of(settings), locate(path)
    scratch.mkdir(parents=True, exist_ok=True)
    examples = arrays.read_mlxtend(source) if path == MLXTEND else _read(source, settings, roles, scratch)
    roles.check(path, examples.titles)
    classes, labels = index_labels(
        path, examples.labels, examples.classes, keep_values=not examples.in_folders
    )
    files = examples.names if examples.are_files else ()
    order = sorted(range(len(files)), key=lambda i: (labels[i], image_order(files[i]))) or range(len(labels))
    parts = as_unseen(with_wrapper(examples.parts, files), settings.unseen)
    examples = replace(examples, classes=classes, labels=[classes[label] for label in labels], parts=parts)
    return examples.rows(order), labels[order]


def _read(source: Path, settings: DataSettings, roles: Roles, scratch: Path) -> Collection:
    if not source.is_dir():
        if is_idx(source.name):
            return arrays.read_idx_files(source, idx_pair(source), settings.channels, scratch)
        if is_table(source.name):
            return image_files.read_table_file(source, roles)
        if is_batch(source.name):
            return cifar.read_batches(Tree(source.parent, [source.name], {source.name: source}))
        if source.suffix.lower() == ".npz":
            return arrays.read_npz_file(source, settings.channels, scratch, roles)
        if is_array(source.name):
            raise InputError(f"{source} is one array, with no labels. {ARRAY_CURE}.")
        if source.suffix.lower() in (".xlsx", ".ods", ".pt", ".pth") or not archives.is_archive(source):
            raise InputError(
                f"{source} is not in a known form. Give a folder with a subfolder for each class, a table of "
                "images and labels (CSV, JSON Lines or Parquet), a zip or tar of those, an .npz, IDX files, "
                "or CIFAR-10 batches."
            )
    tree = Tree.of(source)
    if tree.paths and holds_idx(tree.names):
        return arrays.read_idx_files(source, tree.paths, settings.channels, scratch)
    if holds_batches(tree.names):
        return cifar.read_batches(tree)
    return image_files.read_tree(tree, roles, seeks_companions=settings.by_evidence)


def _unused_note(examples: Collection, roles: Roles, relations: Sequence[Relation]) -> str | None:
    """The note on the columns without a role. Their values show whether one is a split in other words."""
    taken = {each.key.kind for each in relations}
    values = {column.name: column.values for column in examples.columns}
    values |= {title: [] for title in examples.faults}
    listed = [
        f"'{title}'" + (f" ({some([each[:20] for each in own])})" if 0 < len(own) <= MOST_VALUES else "")
        for title, own in values.items()
        if not roles.declares(title) and column_key(title, ()).kind not in taken
    ]
    advice = " If one marks the test rows, give --split COLUMN=VALUE." * (len(set(examples.parts)) == 1)
    return f"Left {len(listed):,} column(s) unused: {', '.join(listed)}.{advice}" if listed else None


def named_test_part(path: str, collection: Collection) -> NDArray[np.bool_] | None:
    """Which examples form the test part, if the source has one."""
    present = [part for part in PARTS if part in collection.parts]
    if len(present) < 2:
        return None
    parts = np.array(collection.parts)
    for part, title in (("val", "validation"), ("eval", "evaluation")):
        if part in present:
            use = "are the test part" if part == present[-1] else "count as training data"
            log.warning(f"{path}: the {(parts == part).sum():,} {title} examples {use}.")
    in_test: NDArray[np.bool_] = parts == present[-1]
    trained = compress(collection.labels, parts == "train" if "train" in present else ~in_test)
    if unseen := sorted(set(collection.labels).difference(trained)):
        raise InputError(
            f"{path}: the class {some(unseen)} has no training examples. "
            "Name the classes alike in every part."
        )
    return in_test


def hold_back(path: str, groups: np.ndarray, share: float) -> NDArray[np.bool_]:
    """Whole groups, at random. A choice that depended on labels would make the rest dependent."""
    # RandomState, unlike Generator, gives the same stream in every version of NumPy.
    places = group_places(groups, np.random.RandomState(HOLD_BACK_SEED).permutation(len(groups)))
    count = int(places.max()) + 1
    held: NDArray[np.bool_] = places < min(round(count * share), count - 1)
    if share:
        log.info(
            f"{path} has no test part, so {held.sum():,} of its {len(held):,} examples are held back "
            "at random."
        )
    return held
