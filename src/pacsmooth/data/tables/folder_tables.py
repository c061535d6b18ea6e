"""The examples in all the tables of a folder or archive, such as train.csv and test.csv.

A *side table* gives no labels, and only adds columns for images that are labelled elsewhere. Standard library
only.
"""

import logging
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from pacsmooth.data.names import (
    PARTS,
    Part,
    is_image,
    is_part_name,
    is_table,
    mentions_split,
    part_in_path,
    quoted,
    stem,
    words,
)
from pacsmooth.data.source_examples import SourceExamples
from pacsmooth.data.sources import FileTree
from pacsmooth.data.tables.formats import open_table
from pacsmooth.data.tables.image_finder import ImageFinder, find_path_column
from pacsmooth.data.tables.label_columns import NoLabelsError
from pacsmooth.data.tables.manifest import Manifest, read_manifest
from pacsmooth.data.tables.table import (
    LABEL_WORDS,
    ColumnPiece,
    ColumnRoles,
    NoExamplesError,
    Table,
    mentions_label,
)
from pacsmooth.runtime.errors import InputError

log = logging.getLogger(__name__)

_ONE_TABLE_CURE = "Name one table as the source, or move the other out."
_SHARD_NUMBER = re.compile(r"\b[0-9]{3,}(-[0-9a-f]+(?=\.))?(?=[^/]*$)")
_TEXT_TABLE_WORDS = {*LABEL_WORDS, "annotations", "list", "metadata"}


def candidate_tables(tree: FileTree) -> list[str]:
    """Return the names of the table files in a folder or archive that may list examples."""
    return [name for name in other_files(tree) if is_table(name) and _may_list_examples(name)]


def other_files(tree: FileTree) -> list[str]:
    """Return the files that are not images, less each annotation that shares its name with an image.

    A file whose name is a plain word, such as labels.csv, stays even beside an image of that name.
    """
    files = [name for name in tree.names if not is_image(name) and not name.endswith("/")]
    images = {stem(name) for name in tree.names if is_image(name)} if files else set()
    return [name for name in files if stem(name) not in images or stem(name).isalpha()]


def read_tables(
    tree: FileTree, tables: dict[str, Table], roles: ColumnRoles
) -> tuple[dict[str, Manifest], list[str]]:
    """Read the labelled examples of each of a folder's opened `tables`, and return them by the table's name.

    The second result has sentences on what was left out. An image that several tables list stays only in the
    first. Tables that do not fit together raise InputError. `roles` holds the user's choice of columns.
    """
    # A wrapper folder's name says nothing about the tables in it.
    wrapper = posixpath.commonpath([posixpath.dirname(name) for name in tree.names if name[-1] != "/"])
    parts = {name: part_in_path(name.removeprefix(wrapper)) for name in tables}
    manifests: dict[str, Manifest] = {}
    notes, errors = [], {}
    for name in sorted(tables, key=lambda name: PARTS.index(parts[name] or "train")):
        try:
            if parts[name] == "test" and _lacks_label_column(tables[name], manifests):
                raise NoLabelsError(name)
            manifest = read_manifest(tables[name], ImageFinder.in_tree(tree, name), parts[name], roles)
        except (NoLabelsError, NoExamplesError) as error:
            errors[name] = error
            notes.append(f"Took no labels from '{name}', which has no labelled images.")
            continue
        manifests[name] = replace(manifest, examples=_placed_in_tree(manifest.examples, name, parts[name]))
    labelled_parts = {parts[name] for name in manifests}
    for name in errors:  # A part's second table may give only its ids.
        if isinstance(errors[name], NoLabelsError) and parts[name] in {"train", "val"} - labelled_parts:
            raise errors[name]
    if not manifests:
        raise next(iter(errors.values()))
    _check_tables_fit(tree, manifests)
    manifests = _without_repeats(tree, manifests)
    listed = {file for manifest in manifests.values() for file in manifest.examples.names}
    if unlisted := [name for name in tree.names if is_image(name) and name not in listed]:
        notes.append(f"Left out {len(unlisted):,} image(s) that no table labels: {quoted(unlisted)}.")
    log.info(f"{tree.root}: the labels are in {quoted(list(manifests))}.")
    return manifests, notes


def with_side_tables(examples: SourceExamples, tree: FileTree, names: Sequence[str]) -> SourceExamples:
    """Return the examples with the columns that these further tables of the tree give for their images."""
    if not names:
        return examples
    positions = {file: position for position, file in enumerate(examples.names)}
    pieces: list[ColumnPiece] = []
    unreadable: dict[str, str] = {}
    for name, content in tree.paths_or_contents(names).items():
        with suppress(InputError):  # Any other table may lie among the images.
            finder = ImageFinder.in_tree(tree, _effective_location(tree, name))
            table = open_table(str(tree.root / name), content, finder, ColumnRoles())
            try:
                if not table.image_columns:
                    pieces += _side_columns(tree, name, table, positions)
            except InputError as error:
                if not isinstance(error, NoExamplesError):
                    unreadable |= dict.fromkeys(table.titles, str(error))
    return examples.with_columns(pieces, unreadable)


def _may_list_examples(name: str) -> bool:
    """Return whether a table file's name leaves open that it lists examples.

    A .txt file needs a telling name. A sample submission has made-up labels, and never counts.
    """
    title = stem(name)
    if "submission" in title.lower():
        return False
    is_telling = (
        is_part_name(title) or mentions_split(title) or not _TEXT_TABLE_WORDS.isdisjoint(words(title))
    )
    return is_telling or not name.lower().endswith(".txt")


def _lacks_label_column(table: Table, others: dict[str, Manifest]) -> bool:
    """Return whether a table's header has no title that suggests labels, nor one that holds them in `others`.

    `others` are the tables read so far. The result is False if they or this table lack titles. Without this
    test, the one other column of a competition's test.csv would be taken for its labels.
    """
    titles = {column.title for manifest in others.values() for column in manifest.labelling.columns} - {""}
    are_titled = bool(titles) and any(table.header)
    return are_titled and titles.isdisjoint(table.header) and not any(map(mentions_label, table.header))


def _placed_in_tree(examples: SourceExamples, table: str, part: Part | None) -> SourceExamples:
    """Return the examples of the table file at the path `table`, with paths from the data's root folder.

    A row with no split, such as "train", takes the table's split `part`, or else the one split that all the
    images' folders name. The "test" rows of a training table become "eval".
    """
    folder_parts = {part_in_path(posixpath.dirname(name)) for name in examples.names if examples.are_files}
    part = part or (folder_parts.pop() if len(folder_parts) == 1 else None)
    # The rows that train.csv holds out may have been tuned on, so a test.csv outranks them.
    parts: list[Part | None] = [
        "eval" if (part, of_row) == ("train", "test") else of_row or part for of_row in examples.parts
    ]
    names = [
        posixpath.normpath(posixpath.join(posixpath.dirname(table), name))
        if examples.are_files
        else f"{table}, {name}"
        for name in examples.names
    ]
    return replace(examples, names=names, parts=parts, notes=[f"{table}: {note}" for note in examples.notes])


def _check_tables_fit(tree: FileTree, manifests: dict[str, Manifest]) -> None:
    """Raise InputError if the tables read into `manifests` cannot be the splits or shards of one data set."""
    (first_name, first), *_ = manifests.items()
    first_of_part: dict[Part | None, str] = {}
    for name, manifest in manifests.items():
        part = manifest.examples.parts[0]
        if (part is None) != (first.examples.parts[0] is None):
            raise InputError(
                f"{tree.root}: of '{first_name}' and '{name}', only one names its part. {_ONE_TABLE_CURE}"
            )
        if len({(bool(m.table.image_columns), bool(m.labelling.classes)) for m in (first, manifest)}) > 1:
            raise InputError(
                f"{tree.root}: '{first_name}' and '{name}' are tables of different kinds. {_ONE_TABLE_CURE}"
            )
        other = first_of_part.setdefault(part, name)
        # Files that two tables share come to light later. Images inside the tables do not.
        is_doubtful = manifest.table.image_columns or (
            part is None and manifest.examples.names != manifests[other].examples.names
        )
        # train-00000.parquet and train-00001.parquet are shards, but fold1.csv and fold2.csv are not.
        are_shards = _SHARD_NUMBER.sub("", other) == _SHARD_NUMBER.sub("", name)
        if is_doubtful and not are_shards:
            raise InputError(
                f"{tree.root}: it is unclear how '{other}' and '{name}' belong together. {_ONE_TABLE_CURE} "
                "The tables of a split are named train, val and test."
            )


def _without_repeats(tree: FileTree, manifests: dict[str, Manifest]) -> dict[str, Manifest]:
    """Return the examples of each table file, by its name, with each image left only in the first to list it.

    The same table in two formats is harmless. Tables that disagree about an image raise InputError.
    """
    first_listing: dict[str, tuple[str, str, Part | None]] = {}
    reduced = {}
    for name, manifest in manifests.items():
        examples = manifest.examples
        for file, label, part in zip(examples.names, examples.labels, examples.parts, strict=True):
            other, *earlier = first_listing.setdefault(file, (name, label, part))
            if earlier != [label, part]:
                raise InputError(
                    f"{tree.root}: '{other}' and '{name}' give '{file}' different labels or parts. "
                    f"{_ONE_TABLE_CURE}"
                )
        rows = [row for row, file in enumerate(examples.names) if first_listing[file][0] == name]
        reduced[name] = replace(manifest, examples=examples.take(rows))
    return reduced


def _effective_location(tree: FileTree, table: str) -> str:
    """Return `table`, a table file's path in `tree`, if there are images in or below its folder, and else "".

    The image paths in the table are taken to start at the result's folder, so a table in a folder such as
    meta/ counts as lying at the root.
    """
    folder = table.removesuffix(posixpath.basename(table))
    return table if any(name.startswith(folder) and is_image(name) for name in tree.names) else ""


def _side_columns(
    tree: FileTree, name: str, table: Table, positions: dict[str, int]
) -> Iterator[ColumnPiece]:
    """Yield the metadata in the table file at the path `name`, as (title, [(example's index, cell), …]).

    Every column but that of the image paths is yielded. `positions` gives each example's index by its path in
    `tree`. Rows may be missing, come twice, or name images that are gone.
    """
    location = _effective_location(tree, name)
    finder, folder = ImageFinder.in_tree(tree, location), posixpath.dirname(location)
    _, columns = table.read_columns()
    paths, _ = find_path_column(table, columns, finder, ColumnRoles())
    matches = []
    for row, cell in enumerate(paths.cells):
        exact = finder.exact(cell)
        # Images are often sorted into class folders, or converted, after their table was written.
        found = [exact] if exact else finder.search(cell) or finder.search(_bare_name(cell))
        if len(found) > 1:
            found = _likeliest_files(found, {column.cells[row] for column in columns}, name)
        files = [posixpath.normpath(posixpath.join(folder, file)) for file in found]
        matches += [(positions[file], row) for file in files if file in positions]
    for column in columns:
        if column.index != paths.index and matches:
            yield column.name, [(position, column.cells[row]) for position, row in matches]


def _bare_name(path: str) -> str:
    """Return a path's last component, without its extension if that is an image's."""
    name = posixpath.basename(path.replace("\\", "/"))
    return stem(name) if is_image(name) else name


def _likeliest_files(files: list[str], cells: set[str], table: str) -> list[str]:
    """Return those of the same-named `files` that a table's row most likely means.

    A file scores for each of the row's `cells` that is a component of its path, and for naming the same
    split, such as train, as the table's path `table`.
    """
    part = part_in_path(table)
    scores = [len(cells.intersection(file.split("/"))) + (part_in_path(file) == part) for file in files]
    best = max(scores)
    return [file for file, score in zip(files, scores, strict=True) if score == best]
