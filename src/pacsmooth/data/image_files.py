"""Examples in class folders or in tables, whether in a folder, in an archive or named alone."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from pacsmooth.data.class_folders import ClassFolders
from pacsmooth.data.collection import Collection
from pacsmooth.data.dataset import Array, Labels
from pacsmooth.data.folder_tables import read_tables
from pacsmooth.data.labels import index_labels, index_named
from pacsmooth.data.manifest import Manifest, open_table_file, read_manifest
from pacsmooth.data.names import clean, image_order, is_image, some
from pacsmooth.data.pixels import decode
from pacsmooth.data.sources import read_image_file
from pacsmooth.data.survey import survey
from pacsmooth.data.table_images import held_images
from pacsmooth.data.tree import Tree

log = logging.getLogger(__name__)

ReadFiles = Callable[[Sequence[str]], Iterable[tuple[str, bytes]]]


def read_tree(tree: Tree) -> Collection:
    found = survey(tree)
    used = () if isinstance(found, ClassFolders) else found
    if others := [name for name in tree.names if not (is_image(name) or name.endswith("/") or name in used)]:
        log.warning(f"{tree.root}: left out {len(others):,} file(s) that are not images: {some(others)}.")
    if not isinstance(found, ClassFolders):
        return _of_tables(tree.root, *read_tables(tree, found), tree.root, tree.read)
    entries = found.entries
    if nested := sum(entry.nested for entry in entries):
        log.warning(
            f"{tree.root}: {nested:,} image(s) lie in subfolders of a class, and count as that class."
        )
    classes, labels = index_labels(str(tree.root), [entry.label for entry in entries], keep_values=False)
    order, images = _in_order([entry.name for entry in entries], labels, tree.root, tree.read)
    return Collection(classes, labels[order], [entries[i].part for i in order], images, found.notes)


def read_table_file(path: Path) -> Collection:
    def read(names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        return ((name, read_image_file(path.parent / name)) for name in names)

    manifest = read_manifest(*open_table_file(path))
    return _of_tables(path, [manifest], manifest.notes, path.parent, read)


def _of_tables(
    source: Path, manifests: list[Manifest], notes: list[str], root: Path, read: ReadFiles
) -> Collection:
    for table in (manifest.table for manifest in manifests if manifest.table.passed_over):
        level = logging.WARNING if len(table.passed_over) > 1 else logging.INFO
        log.log(level, f"{table.name}: read {some(table.passed_over)} as a title or header, not as examples.")
    rows = [row for manifest in manifests for row in manifest.rows]
    names = [row.label for row in rows]
    if given := tuple(dict.fromkeys(chain.from_iterable(m.labelling.classes for m in manifests))):
        classes, labels = given, index_named(str(source), names, given)
    else:
        classes, labels = index_labels(str(source), names, keep_values=True)
    if manifests[0].table.image_columns:
        order = list(range(len(rows)))
        held = chain.from_iterable(map(held_images, manifests))
        images: Iterator[tuple[int, str, Array]] = ((i, name, image) for i, (name, image) in enumerate(held))
    else:
        order, images = _in_order([row.file for row in rows], labels, root, read)
    return Collection(classes, labels[order], [rows[i].part for i in order], images, notes)


def _in_order(
    files: list[str], labels: Labels, root: Path, read: ReadFiles
) -> tuple[list[int], Iterator[tuple[int, str, Array]]]:
    """The order by class and then by name, and the images with their places in it."""
    order = sorted(
        range(len(files)), key=lambda i: (labels[i], image_order(clean(files[i]).removeprefix("./")))
    )
    position = {files[i]: place for place, i in enumerate(order)}
    named = ((position[name], str(root / name), content) for name, content in read(files))
    return order, ((place, name, decode(name, content)) for place, name, content in named)
