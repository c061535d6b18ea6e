"""Reading the examples of one table: each row's image, label and part. Standard library only."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from pacsmooth.data.names import Part, words
from pacsmooth.data.source_examples import SourceExamples
from pacsmooth.data.tables.image_finder import ImageFinder, find_path_column
from pacsmooth.data.tables.label_columns import Labelling, NoLabelsError, read_labels
from pacsmooth.data.tables.split_columns import SPLIT_BY_PATHS_NOTE, parts_from_paths
from pacsmooth.data.tables.table import NO_LABEL, Column, ColumnRoles, Table, flag_advice, quoted_columns
from pacsmooth.runtime.errors import InputError


@dataclass(frozen=True)
class Manifest:
    """The labelled examples that one table lists, and how they were read from it."""

    table: Table
    # The examples' names are paths from the table's folder, or lines if the table holds the images itself.
    examples: SourceExamples
    labelling: Labelling
    # Each example's index among all of the table's rows.
    rows: list[int]
    # Whether the images had to be searched for, since the table gives less than each file's path.
    was_searched: bool


def read_manifest(table: Table, finder: ImageFinder, table_part: Part | None, roles: ColumnRoles) -> Manifest:
    """Find a table's columns of images, labels and split, and return its labelled rows as examples.

    `finder` looks up the image files, and `roles` holds the user's choice of columns. `table_part` is the
    split, such as "train", that the table's name mentions. It only helps to find the image files.
    """
    numbers, columns = table.read_columns()

    def where(row: int) -> str:
        """Return the words that locate the row of this index in a message."""
        return table.where(numbers[row])

    paths, searches = (
        (None, False) if table.image_columns else find_path_column(table, columns, finder, roles)
    )
    columns = [c for c in columns if not (paths and c.index == paths.index) and (c.title or any(c.cells))]
    try:
        labelling = read_labels(table, columns or [Column(1, "", [""] * len(numbers))], roles, where)
        names = paths.cells if paths else [f"{table.unit} {number}" for number in numbers]
        others = [column for column in columns if column not in labelling.columns]
        examples = SourceExamples(
            names,
            labelling.labels,
            [None] * len(names),
            others,
            table.titles,
            notes=_label_notes(table, labelling, has_other_columns=bool(others)),
            classes=labelling.classes,
            are_files=bool(paths),
        ).with_split(roles, where)
    except InputError as error:
        # A line that is no example, such as one of totals, spoils every column, so it is named as the cause.
        for row, cell in enumerate(paths.cells if paths and not isinstance(error, NoLabelsError) else ()):
            if not (finder.search(cell) if searches else finder.exact(cell)):
                raise _missing_image_error(where(row), cell) from None
        raise
    is_split_by_title = any(words(c.title) == ["split"] for c in others if c not in examples.columns)
    rows = _labelled_rows(table, examples, where)
    if len(rows) < len(names):
        examples = examples.take(rows).with_notes(
            f"Left out the {len(names) - len(rows):,} test row(s), which have no labels."
        )
    if paths:
        parts = [part or table_part for part in examples.parts]
        found = (
            finder.search_all(examples.names, parts, lambda row: where(rows[row]))
            if searches
            else map(finder.exact, examples.names)
        )
        files = _checked_files(table, [numbers[row] for row in rows], examples.names, found)
        examples = replace(examples, names=files)
        if not (is_split_by_title or len(set(examples.parts)) > 1 or (roles.split and any(examples.parts))):
            cure = f"Name a column that holds the split with {flag_advice('split')}."
            if by_path := parts_from_paths(table.name, examples.names, examples.labels, cure):
                examples = replace(examples, parts=by_path).with_notes(SPLIT_BY_PATHS_NOTE)
    return Manifest(table, examples, labelling, rows, searches)


def _labelled_rows(table: Table, examples: SourceExamples, where: Callable[[int], str]) -> list[int]:
    """Return the indices of all rows, less the test rows if none of those has a label.

    Any other row that lacks its label or its image raises InputError.
    """
    labels, parts = examples.labels, examples.parts
    if (NO_LABEL | {"-1"}).issuperset(labels):
        raise NoLabelsError(
            f"{where(0)} has no label, nor has any other {table.unit}. Give each image one, or name "
            f"another column with {flag_advice('label')}."
        )
    test_labels = {label for label, part in zip(labels, parts, strict=True) if part == "test"}
    other_labels = {label for label, part in zip(labels, parts, strict=True) if part != "test"}
    # -1 stands for no label, unless it is a class of the other parts.
    is_test_unlabelled = test_labels <= NO_LABEL | ({"-1"} - other_labels)
    rows = [row for row, part in enumerate(parts) if not (is_test_unlabelled and part == "test")]
    for row in rows:
        if not examples.names[row]:
            raise _missing_image_error(where(row), "")
        if labels[row] in NO_LABEL:
            image = f"'{examples.names[row]}'" if examples.are_files else "the image"
            raise InputError(
                f"{where(row)}: {image} has no label ('{labels[row]}'). Give it one, or remove it."
            )
    return rows


def _checked_files(
    table: Table, numbers: list[int], cells: Sequence[str], found: Iterable[str | None]
) -> list[str]:
    """Return the file that was `found` for each cell, or raise InputError if one is missing or listed twice.

    `numbers` are the cells' line numbers, for the messages.
    """
    first_line: dict[str, int] = {}
    files = []
    for number, cell, file in zip(numbers, cells, found, strict=True):
        where = table.where(number)
        if file is None:
            raise _missing_image_error(where, cell)
        if (earlier := first_line.setdefault(os.path.normpath(file), number)) != number:
            raise InputError(f"{where}: '{cell}' is already on {table.unit} {earlier}. List each image once.")
        files.append(file)
    return files


def _missing_image_error(where: str, cell: str) -> InputError:
    """Return the error for a row whose cell is empty, or names an image that does not exist."""
    if not cell:
        return InputError(f"{where} has no path. Give it one, or remove it.")
    return InputError(f"{where}: there is no image '{cell}'. Paths start at the table's own folder.")


def _label_notes(table: Table, labelling: Labelling, *, has_other_columns: bool) -> list[str]:
    """Return a note that names the columns taken for the labels, or [] if that choice was plain."""
    if len(labelling.columns) > 1:
        return [f"The labels are the one-hot columns {quoted_columns(labelling.columns)}, in that order."]
    is_plain = not (has_other_columns or table.image_columns) or words(labelling.columns[0].title) == [
        "label"
    ]
    return [] if is_plain else [f"The labels are in {quoted_columns(labelling.columns)}."]
