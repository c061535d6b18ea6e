"""Reading a folder, archive or table of images: choosing between class folders and tables, and decoding."""

import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from pacsmooth.data.dataset import Array
from pacsmooth.data.files.arrays import as_image_stack
from pacsmooth.data.files.class_folders import is_series, read_class_folders, without_companions
from pacsmooth.data.images import pixels
from pacsmooth.data.names import (
    is_image,
    is_part_name,
    mentions_part,
    mentions_split,
    normalise_unicode,
    quoted,
    stem,
)
from pacsmooth.data.source_examples import SourceExamples
from pacsmooth.data.sources import FileTree, read_image_file
from pacsmooth.data.tables.folder_tables import candidate_tables, other_files, read_tables, with_side_tables
from pacsmooth.data.tables.formats import open_table, open_table_file, pixel_image_size
from pacsmooth.data.tables.image_finder import ImageFinder
from pacsmooth.data.tables.manifest import Manifest, read_manifest
from pacsmooth.data.tables.split_columns import suggests_split
from pacsmooth.data.tables.table import (
    NAMES,
    ColumnRoles,
    NoExamplesError,
    Table,
    flag_advice,
    mentions_label,
    quoted_columns,
)
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import decode_text

log = logging.getLogger(__name__)

# Given the names of files, a file reader yields (name, content) for each, in any order.
_FileReader = Callable[[Sequence[str]], Iterable[tuple[str, bytes]]]


def read_tree_examples(tree: FileTree, roles: ColumnRoles, seeks_companions: bool) -> SourceExamples:
    """Read the examples of a folder or archive, labelled by its class folders or else by its table files.

    Any further tables add columns of metadata. `roles` holds the user's choice of columns for the labels,
    split and groups. With `seeks_companions`, segmentation masks and the like in class folders are left out.
    """
    layout, tables = _class_folders_or_tables(tree, roles), candidate_tables(tree)
    if others := [name for name in tree.names if not (is_image(name) or name[-1] == "/" or name in tables)]:
        log.warning(f"{tree.root}: left out {len(others):,} file(s) that are not images: {quoted(others)}.")
    if isinstance(layout, SourceExamples):
        examples = (
            without_companions(tree, layout) if seeks_companions and not roles.ignores(NAMES) else layout
        )
        examples = replace(examples, read=partial(_decode_files, tree.root, tree.read))
        if nested := sum(
            name.split("/")[-2] != label for name, label in zip(layout.names, layout.labels, strict=True)
        ):
            log.warning(
                f"{tree.root}: {nested:,} image(s) lie in subfolders of a class, and count as that class."
            )
    else:
        manifests, notes = read_tables(tree, layout, roles)
        examples = _examples_of_manifests(list(manifests.values()), tree.root, tree.read).with_notes(*notes)
        tables = [name for name in layout if name not in manifests]
    examples = with_side_tables(examples, tree, tables)
    return examples.with_split(roles, lambda row: examples.names[row]) if roles.split and tables else examples


def read_table_examples(path: Path, roles: ColumnRoles) -> SourceExamples:
    """Read the examples that one CSV, JSON Lines or Parquet file lists, with paths relative to its folder.

    `roles` holds the user's choice of columns for the labels, split and groups.
    """

    def read_files(names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the bytes of each of these image files."""
        return ((name, read_image_file(root / files[name])) for name in names)

    root = path.parent
    examples = _examples_of_manifests([read_manifest(*open_table_file(path, roles), roles)], root, read_files)
    files = {normalise_unicode(os.path.relpath(root / file, root)): file for file in examples.names}
    return replace(examples, names=list(files))


def _class_folders_or_tables(tree: FileTree, roles: ColumnRoles) -> SourceExamples | dict[str, Table]:
    """Return the examples in a tree's class folders, or else by name the opened tables that label its images.

    The folders are taken where they make sense. A table that contradicts them raises InputError, unless it
    is Hugging Face's metadata, which is then taken in their place.
    """
    names, level = candidate_tables(tree), roles.label_level
    if roles.label and not level and (tables := _open_tables(tree, names, roles)):
        return tables
    try:
        folders = read_class_folders(tree.root, tree.names, level)
    except InputError:
        if not level and (tables := _open_tables(tree, names, roles)):
            return tables
        raise
    # One folder of images beside a table is not a class.
    if len(set(folders.labels)) == 1:
        return _open_tables(tree, names, roles) or folders
    contents, is_unsplit = tree.paths_or_contents(names), not (roles.split or any(folders.parts))
    conflicts = {
        name: conflict
        for name, content in contents.items()
        if (conflict := _conflict_with_folders(tree, name, content, folders, roles, is_unsplit))
    }
    if conflicts and not level and all(map(_is_metadata_table, conflicts)):
        return _open_tables(tree, list(filter(_is_metadata_table, contents)), roles)
    for name in _files_that_list_a_split(tree, contents, folders.names) if is_unsplit else ():
        conflicts.setdefault(
            name, "a split. Name a table of paths, labels and splits as the source, or move it"
        )
    for name, conflict in conflicts.items():
        raise InputError(f"{tree.root}: unlike the folders, '{name}' seems to give {conflict}.")
    return folders


def _is_metadata_table(name: str) -> bool:
    """Return whether a file is named `metadata`, as Hugging Face names the table that labels a folder."""
    return stem(name).lower() == "metadata"


def _open_tables(tree: FileTree, names: list[str], roles: ColumnRoles) -> dict[str, Table]:
    """Open these table files of a tree, and return by name all but those that list no examples."""
    tables = {}
    for name, content in tree.paths_or_contents(names).items():
        with suppress(NoExamplesError):
            tables[name] = open_table(str(tree.root / name), content, ImageFinder.in_tree(tree, name), roles)
    return tables


def _conflict_with_folders(
    tree: FileTree,
    name: str,
    content: Path | bytes,
    folders: SourceExamples,
    roles: ColumnRoles,
    is_unsplit: bool,
) -> str | None:
    """Return a phrase on how the table file `name` contradicts the class folders and what to do, or None.

    `folders` are the examples as the folders label them. The table may hold labels that cut across those
    classes, or a train/test split where `is_unsplit` says that there is none so far.
    """
    with suppress(InputError):  # Any other table may lie beside class folders.
        table = open_table(name, content, ImageFinder.in_tree(tree, name), roles)
        for column in table.read_columns()[1] if is_unsplit else ():
            if suggests_split(column) and not (mentions_label(column.title) or roles.declares(column.name)):
                return f"a split. Give {flag_advice('split', column.name)}, or --ignore for that column"
        if roles.label_level:
            return None
        crossing, repeats_folders = [], False
        for column in with_side_tables(folders, tree, [name]).columns:
            pairs = {pair for pair in zip(folders.labels, column.cells, strict=True) if pair[1]}
            classes, values = {label for label, _ in pairs}, {value for _, value in pairs}
            repeats_folders |= len(pairs) == len(classes) == len(values) > 1
            # Labels that only divide or join the folders' classes are another view of those classes.
            cuts_across = len(pairs) > max(len(classes), len(values)) or len(values) > len(classes) == 1
            if cuts_across and not roles.declares(column.name):
                crossing.append(column.name)
        cure = f"Give {flag_advice('label')}, or --label folders if the folders are the classes"
        if crossing and not repeats_folders and is_series(sorted(set(folders.labels))):
            return f"the labels, in one of {quoted(crossing, 8)}. {cure}"
        labelling = read_manifest(table, ImageFinder.in_tree(tree, name), None, roles).labelling
        if labelling.is_explicit and any(column.name in crossing for column in labelling.columns):
            return f"other labels, in {quoted_columns(labelling.columns)}. {cure}"
    return None


def _files_that_list_a_split(
    tree: FileTree, tables: dict[str, Path | bytes], images: Sequence[str]
) -> list[str]:
    """Return the files that seem to give a split: a splits.json, or a test.txt that names some `images`."""
    found = [
        name
        for name in other_files(tree)
        if mentions_split(stem(name)) and name.lower().endswith((".txt", ".json", ".mat", ".npy", ".pkl"))
    ]
    for name, content in tables.items():
        if mentions_part(stem(name)) and not name.lower().endswith(".parquet"):
            raw = content.read_bytes() if isinstance(content, Path) else content
            tokens = set(re.split(r"[\s,;|\"']+", decode_text(raw).replace("\\", "/")))
            paths = {_folder_and_stem(token) for token in tokens if "/" in token}
            stems = {stem(t) for t in tokens if "/" not in t and (is_image(t) or is_part_name(stem(name)))}
            listed = sum(_folder_and_stem(image) in paths or stem(image) in stems for image in images)
            if 0 < listed < len(images):
                found.append(name)
    return found


def _folder_and_stem(path: str) -> tuple[str, str]:
    """Return a path's last folder and its bare file name. Classes may number their images alike."""
    return posixpath.basename(posixpath.dirname(path)), stem(path)


def _examples_of_manifests(manifests: list[Manifest], root: Path, read_files: _FileReader) -> SourceExamples:
    """Join the examples that several table files list, and give them a function that decodes their images.

    The images lie in the tables themselves, or `read_files` yields (path, bytes) for paths below `root`.
    """
    for table in (manifest.table for manifest in manifests if manifest.table.heading_lines):
        level = logging.WARNING if len(table.heading_lines) > 1 else logging.INFO
        log.log(
            level, f"{table.name}: read {quoted(table.heading_lines)} as a title or header, not as examples."
        )
    examples = SourceExamples.concatenate([manifest.examples for manifest in manifests])
    if examples.are_files:
        return replace(examples, read=partial(_decode_files, root, read_files))
    return examples.with_images(chain.from_iterable(map(_embedded_images, manifests)))


def _decode_files(
    root: Path, read_files: _FileReader, files: Sequence[str]
) -> Iterator[tuple[int, str, Array]]:
    """Yield (position in `files`, full path, decoded pixels) for each image file, in the reader's order."""
    positions = {file: position for position, file in enumerate(files)}
    for file, content in read_files(files):
        yield positions[file], str(root / file), pixels.decode_image(str(root / file), content)


def _embedded_images(manifest: Manifest) -> Iterator[tuple[str, Array]]:
    """Yield (name, pixels) for each example of a table that holds its images, as files or as numbers."""
    table, rows = manifest.table, set(manifest.rows)
    if table.image_files is None:
        yield from _images_from_pixel_columns(table, rows)
        return
    for row, content in enumerate(table.image_files()):
        if row in rows:
            rows.remove(row)
            yield table.where(row + 1), pixels.decode_image(table.where(row + 1), content)
    if rows:
        raise InputError(f"{table.name} is damaged: it has fewer images than labels. Copy it again.")


def _images_from_pixel_columns(table: Table, rows: set[int]) -> Iterator[tuple[str, Array]]:
    """Yield (the table's name, a grey uint8 image) for each of these rows of a table of pixel values."""
    images: list[Array] = []
    for row, (number, cells) in enumerate(table.lines()):
        if row in rows:
            images.append(_parse_pixels(table.where(number), [cells[i] for i in table.image_columns]))
            if len(images[-1]) != len(images[0]):
                raise InputError(
                    f"{table.where(number)} has {len(images[-1]):,} pixels, not {len(images[0]):,}. "
                    "Give the images one size."
                )
    size = pixel_image_size(table.name, [table.header[i] for i in table.image_columns], len(images[0]))
    # Only the whole table shows whether white is 1 or 255.
    stack = as_image_stack(table.name, np.stack(images).reshape(-1, *size), None)
    return ((table.name, pixels.quantise(image)) for image in stack)


def _parse_pixels(where: str, cells: list[str]) -> Array:
    """Return the numbers in one row's cells, as uint8 if they all fit. A single cell may list them all."""
    if len(cells) == 1:
        cells = cells[0].removeprefix("[").removesuffix("]").replace(",", " ").split()
    try:
        values = np.array(cells, dtype=np.float64)
    except ValueError:
        values = np.array([_parse_number(where, cell) for cell in cells])
    are_bytes = ((values >= 0) & (values <= 255) & (values == np.rint(values))).all()
    return values.astype(np.uint8) if are_bytes else values


def _parse_number(where: str, cell: str) -> float:
    """Return the number in a cell, which may have a decimal comma, or raise InputError naming `where`."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise InputError(f"{where}: the pixel '{cell[:20]}' is not a number. Mend or remove it.") from None
