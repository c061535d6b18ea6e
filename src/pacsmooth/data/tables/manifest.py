"""The examples in a table: each row's image, label and part. Standard library only."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pacsmooth.data import limits
from pacsmooth.data.collection import Collection
from pacsmooth.data.names import Part, part_of, words
from pacsmooth.data.tables.formats import read_csv, read_jsonl, read_parquet
from pacsmooth.data.tables.image_finder import ImageFinder, path_column
from pacsmooth.data.tables.label_columns import Labelling, NoLabels, read_labels
from pacsmooth.data.tables.split_columns import SPLIT_BY_PATHS, split_of_paths
from pacsmooth.data.tables.table import NO_LABEL, Column, Roles, Table, flag, names_of
from pacsmooth.runtime.errors import InputError


@dataclass(frozen=True)
class Manifest:
    table: Table
    # Their names are paths from the table's folder, or lines if the table holds the images itself.
    examples: Collection
    labelling: Labelling
    # Each example's place among all of the table's rows.
    indices: list[int]
    # Whether the table gives less than each file's path.
    searched: bool


def open_table(name: str, content: Path | bytes, finder: ImageFinder, roles: Roles) -> Table:
    if name.lower().endswith(".parquet"):
        return read_parquet(name, content, roles)
    if isinstance(content, Path):
        limits.check_bytes(
            f"{name} takes", content.stat().st_size, limits.MAX_CSV_BYTES, "List fewer images."
        )
        content = content.read_bytes()
    if name.lower().endswith((".jsonl", ".ndjson")):
        return read_jsonl(name, content)
    return read_csv(name, content, finder)


def open_table_file(path: Path, roles: Roles) -> tuple[Table, ImageFinder, Part | None]:
    """What `read_manifest` needs of a table that is the source itself."""
    finder = ImageFinder.on_disk(path.parent)
    return open_table(str(path), path, finder, roles), finder, part_of(path.stem)


def read_manifest(table: Table, finder: ImageFinder, own_part: Part | None, roles: Roles) -> Manifest:
    """`own_part` is the one in the table's name. It only helps to find the images."""
    numbers, columns = table.read_columns()

    def where(row: int) -> str:
        return table.where(numbers[row])

    paths, searched = (None, False) if table.image_columns else path_column(table, columns, finder, roles)
    columns = [c for c in columns if not (paths and c.index == paths.index) and (c.title or any(c.cells))]
    try:
        labelling = read_labels(table, columns or [Column(1, "", [""] * len(numbers))], roles, where)
        names = paths.cells if paths else [f"{table.unit} {number}" for number in numbers]
        others = [column for column in columns if column not in labelling.columns]
        unsplit = Collection(names, labelling.labels, [None] * len(names), others, table.titles)
        unsplit = replace(unsplit, classes=labelling.classes, are_files=bool(paths))
        examples = unsplit.noting(*_choice(table, labelling, has_more=bool(others))).with_split(roles, where)
    except InputError as fault:
        # A line that is no example, such as one of totals, spoils every column: name it as the cause.
        for row, cell in enumerate(paths.cells if paths and not isinstance(fault, NoLabels) else ()):
            if not (finder.search(cell) if searched else finder.exact(cell)):
                raise _no_image(where(row), cell) from None
        raise
    is_split_by_title = any(words(c.title) == ["split"] for c in others if c not in examples.columns)
    kept = _labelled_rows(table, examples, where)
    if len(kept) < len(names):
        examples = examples.rows(kept).noting(
            f"Left out the {len(names) - len(kept):,} test row(s), which have no labels."
        )
    if paths:
        parts = [part or own_part for part in examples.parts]
        found = (
            finder.search_all(examples.names, parts, lambda row: where(kept[row]))
            if searched
            else map(finder.exact, examples.names)
        )
        examples = replace(
            examples, names=_each_once(table, [numbers[i] for i in kept], examples.names, found)
        )
        if not (is_split_by_title or len(set(examples.parts)) > 1 or (roles.split and any(examples.parts))):
            cure = f"Name a column that holds the split with {flag('split')}."
            if by_path := split_of_paths(table.name, examples.names, examples.labels, cure):
                examples = replace(examples, parts=by_path).noting(SPLIT_BY_PATHS)
    return Manifest(table, examples, labelling, kept, searched)


def _labelled_rows(table: Table, examples: Collection, where: Callable[[int], str]) -> list[int]:
    """All rows, less a test part that has no labels at all."""
    labels, parts = examples.labels, examples.parts
    if (NO_LABEL | {"-1"}).issuperset(labels):
        raise NoLabels(
            f"{where(0)} has no label, nor has any other {table.unit}. Give each image one, or name "
            f"another column with {flag('label')}."
        )
    tested = {label for label, part in zip(labels, parts, strict=True) if part == "test"}
    others = {label for label, part in zip(labels, parts, strict=True) if part != "test"}
    # -1 stands for no label, unless it is a class of the other parts.
    hidden = tested <= NO_LABEL | ({"-1"} - others)
    kept = [row for row, part in enumerate(parts) if not (hidden and part == "test")]
    for row in kept:
        if not examples.names[row]:
            raise _no_image(where(row), "")
        if labels[row] in NO_LABEL:
            image = f"'{examples.names[row]}'" if examples.are_files else "the image"
            raise InputError(
                f"{where(row)}: {image} has no label ('{labels[row]}'). Give it one, or remove it."
            )
    return kept


def _each_once(
    table: Table, numbers: list[int], cells: Sequence[str], found: Iterable[str | None]
) -> list[str]:
    first: dict[str, int] = {}
    files = []
    for number, cell, file in zip(numbers, cells, found, strict=True):
        where = table.where(number)
        if file is None:
            raise _no_image(where, cell)
        if (earlier := first.setdefault(os.path.normpath(file), number)) != number:
            raise InputError(f"{where}: '{cell}' is already on {table.unit} {earlier}. List each image once.")
        files.append(file)
    return files


def _no_image(where: str, cell: str) -> InputError:
    if not cell:
        return InputError(f"{where} has no path. Give it one, or remove it.")
    return InputError(f"{where}: there is no image '{cell}'. Paths start at the table's own folder.")


def _choice(table: Table, labelling: Labelling, *, has_more: bool) -> list[str]:
    """The note on the columns that were taken for the labels, where there was a choice."""
    if len(labelling.columns) > 1:
        return [f"The labels are the one-hot columns {names_of(labelling.columns)}, in that order."]
    is_plain = not (has_more or table.image_columns) or words(labelling.columns[0].title) == ["label"]
    return [] if is_plain else [f"The labels are in {names_of(labelling.columns)}."]
