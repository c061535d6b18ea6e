"""Examples in class folders or in tables, whether in a folder, in an archive or named alone."""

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

from pacsmooth.data.collection import Collection
from pacsmooth.data.dataset import Array
from pacsmooth.data.files.archives import Tree, other_files, table_names
from pacsmooth.data.files.arrays import image_stack
from pacsmooth.data.files.class_folders import is_series, read_class_folders, without_companions
from pacsmooth.data.images.pixels import decode as decode_image
from pacsmooth.data.images.pixels import quantise
from pacsmooth.data.names import clean, is_image, is_part_name, mentions_part, mentions_split, some, stem
from pacsmooth.data.sources import read_image_file
from pacsmooth.data.tables.folder_tables import read_tables, with_side_tables
from pacsmooth.data.tables.formats import image_size
from pacsmooth.data.tables.manifest import Manifest, open_table, open_table_file, read_manifest
from pacsmooth.data.tables.split_columns import may_split
from pacsmooth.data.tables.table import NAMES, NoExamples, Roles, Table, flag, mentions_label, names_of
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import decode

# The images that a table holds itself: files in a Parquet column, or pixels as numbers.


def held_images(manifest: Manifest) -> Iterator[tuple[str, Array]]:
    """The name and the image of each of the manifest's rows, in order."""
    table, wanted = manifest.table, set(manifest.indices)
    if table.contents is None:
        yield from _pixel_images(table, wanted)
        return
    for index, content in enumerate(table.contents()):
        if index in wanted:
            wanted.remove(index)
            yield table.where(index + 1), decode_image(table.where(index + 1), content)
    if wanted:
        raise InputError(f"{table.name} is damaged: it has fewer images than labels. Copy it again.")


def _pixel_images(table: Table, wanted: set[int]) -> Iterator[tuple[str, Array]]:
    rows: list[Array] = []
    for index, (number, cells) in enumerate(table.lines()):
        if index in wanted:
            rows.append(_values(table.where(number), [cells[i] for i in table.image_columns]))
            if len(rows[-1]) != len(rows[0]):
                raise InputError(
                    f"{table.where(number)} has {len(rows[-1]):,} pixels, not {len(rows[0]):,}. "
                    "Give the images one size."
                )
    size = image_size(table.name, [table.header[i] for i in table.image_columns], len(rows[0]))
    # Only the whole table shows whether white is 1 or 255.
    stack = image_stack(table.name, np.stack(rows).reshape(-1, *size), None)
    return ((table.name, quantise(image)) for image in stack)


def _values(where: str, cells: list[str]) -> Array:
    if len(cells) == 1:
        cells = cells[0].removeprefix("[").removesuffix("]").replace(",", " ").split()
    try:
        values = np.array(cells, dtype=np.float64)
    except ValueError:
        values = np.array([_number(where, cell) for cell in cells])
    are_bytes = ((values >= 0) & (values <= 255) & (values == np.rint(values))).all()
    return values.astype(np.uint8) if are_bytes else values


def _number(where: str, cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise InputError(f"{where}: the pixel '{cell[:20]}' is not a number. Mend or remove it.") from None


log = logging.getLogger(__name__)

ReadFiles = Callable[[Sequence[str]], Iterable[tuple[str, bytes]]]


def read_tree(tree: Tree, roles: Roles, seeks_companions: bool) -> Collection:
    found, tables = _survey(tree, roles), table_names(tree)
    if others := [name for name in tree.names if not (is_image(name) or name[-1] == "/" or name in tables)]:
        log.warning(f"{tree.root}: left out {len(others):,} file(s) that are not images: {some(others)}.")
    if isinstance(found, Collection):
        examples = without_companions(tree, found) if seeks_companions and not roles.ignores(NAMES) else found
        examples = replace(examples, read=partial(_read_files, tree.root, tree.read))
        if nested := sum(
            name.split("/")[-2] != label for name, label in zip(found.names, found.labels, strict=True)
        ):
            log.warning(
                f"{tree.root}: {nested:,} image(s) lie in subfolders of a class, and count as that class."
            )
    else:
        manifests, notes = read_tables(tree, found, roles)
        examples = _of_tables(list(manifests.values()), tree.root, tree.read).noting(*notes)
        tables = [name for name in found if name not in manifests]
    examples = with_side_tables(examples, tree, tables)
    return examples.with_split(roles, lambda row: examples.names[row]) if roles.split and tables else examples


def read_table_file(path: Path, roles: Roles) -> Collection:
    def read(names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        return ((name, read_image_file(root / files[name])) for name in names)

    root = path.parent
    examples = _of_tables([read_manifest(*open_table_file(path, roles), roles)], root, read)
    files = {clean(os.path.relpath(root / file, root)): file for file in examples.names}
    return replace(examples, names=list(files))


def _of_tables(manifests: list[Manifest], root: Path, read: ReadFiles) -> Collection:
    for table in (manifest.table for manifest in manifests if manifest.table.passed_over):
        level = logging.WARNING if len(table.passed_over) > 1 else logging.INFO
        log.log(level, f"{table.name}: read {some(table.passed_over)} as a title or header, not as examples.")
    examples = Collection.joined([manifest.examples for manifest in manifests])
    if examples.are_files:
        return replace(examples, read=partial(_read_files, root, read))
    held = chain.from_iterable(map(held_images, manifests))
    return replace(examples, read=lambda _: ((i, name, image) for i, (name, image) in enumerate(held)))


def _read_files(root: Path, read: ReadFiles, files: Sequence[str]) -> Iterator[tuple[int, str, Array]]:
    positions = {file: position for position, file in enumerate(files)}
    return (
        (positions[file], str(root / file), decode_image(str(root / file), content))
        for file, content in read(files)
    )


def _survey(tree: Tree, roles: Roles) -> Collection | dict[str, Table]:
    """Class folders where they make sense and no table contradicts them, and otherwise the tables by name."""
    names, level = table_names(tree), roles.label_level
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
    contents, unsplit = tree.tables(names), not (roles.split or any(folders.parts))
    reasons = {name: _contradiction(tree, name, contents[name], folders, roles, unsplit) for name in contents}
    against = {name: reason for name, reason in reasons.items() if reason}
    if against and not level and all(map(_is_metadata, against)):
        return _open_tables(tree, list(filter(_is_metadata, contents)), roles)
    for name in _lists_of_parts(tree, contents, folders.names) if unsplit else ():
        against.setdefault(
            name, "a split. Name a table of paths, labels and splits as the source, or move it"
        )
    for name, reason in against.items():
        raise InputError(f"{tree.root}: unlike the folders, '{name}' seems to give {reason}.")
    return folders


def _is_metadata(name: str) -> bool:
    """Hugging Face's name for the table that labels a folder."""
    return stem(name).lower() == "metadata"


def _open_tables(tree: Tree, names: list[str], roles: Roles) -> dict[str, Table]:
    tables = {}
    for name, content in tree.tables(names).items():
        with suppress(NoExamples):
            tables[name] = open_table(str(tree.root / name), content, tree.finder(name), roles)
    return tables


def _contradiction(
    tree: Tree, name: str, content: Path | bytes, folders: Collection, roles: Roles, unsplit: bool
) -> str | None:
    """The split that a table has and the folders lack, or its labels that cut across them, with the cure."""
    with suppress(InputError):  # Any other table may lie beside class folders.
        table = open_table(name, content, tree.finder(name), roles)
        for column in table.read_columns()[1] if unsplit else ():
            if may_split(column) and not (mentions_label(column.title) or roles.declares(column.name)):
                return f"a split. Give {flag('split', column.name)}, or --ignore for that column"
        if roles.label_level:
            return None
        across, is_matched = [], False
        for column in with_side_tables(folders, tree, [name]).columns:
            pairs = {pair for pair in zip(folders.labels, column.cells, strict=True) if pair[1]}
            classes, values = {label for label, _ in pairs}, {value for _, value in pairs}
            is_matched |= len(pairs) == len(classes) == len(values) > 1
            # Labels that only divide or join the folders' classes are another view of them.
            if len(pairs) > max(len(classes), len(values)) or len(values) > len(classes) == 1:
                across += [column.name] * (not roles.declares(column.name))
        cure = f"Give {flag('label')}, or --label folders if the folders are the classes"
        if across and not is_matched and is_series(sorted(set(folders.labels))):
            return f"the labels, in one of {some(across, 8)}. {cure}"
        labelling = read_manifest(table, tree.finder(name), None, roles).labelling
        if labelling.declared and any(column.name in across for column in labelling.columns):
            return f"other labels, in {names_of(labelling.columns)}. {cure}"
    return None


def _lists_of_parts(tree: Tree, contents: dict[str, Path | bytes], files: Sequence[str]) -> list[str]:
    """Files such as splits.json, or a test.txt that names some of the images."""
    found = [
        name
        for name in other_files(tree)
        if mentions_split(stem(name)) and name.lower().endswith((".txt", ".json", ".mat", ".npy", ".pkl"))
    ]
    for name, content in contents.items():
        if mentions_part(stem(name)) and not name.lower().endswith(".parquet"):
            raw = content.read_bytes() if isinstance(content, Path) else content
            tokens = set(re.split(r"[\s,;|\"']+", decode(raw).replace("\\", "/")))
            paths = {_ending(token) for token in tokens if "/" in token}
            names = {stem(t) for t in tokens if "/" not in t and (is_image(t) or is_part_name(stem(name)))}
            listed = sum(_ending(file) in paths or stem(file) in names for file in files)
            found += [name] * (0 < listed < len(files))
    return found


def _ending(path: str) -> tuple[str, str]:
    """The last folder and the name, since classes may number their images alike."""
    return posixpath.basename(posixpath.dirname(path)), stem(path)
