"""Finding the columns of a table that hold the labels. Standard library only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pacsmooth.data.names import is_part_name, mentions_split, normalise_unicode, quoted, spaced, words
from pacsmooth.data.tables.split_columns import SPLIT_TITLES, is_split_column, names_several_parts
from pacsmooth.data.tables.table import (
    LABEL_WORDS,
    NO_LABEL,
    Column,
    ColumnRoles,
    Table,
    as_boolean,
    flag_advice,
    group_noun,
    is_image_title,
    mentions_label,
    quoted_columns,
    title_matches,
)
from pacsmooth.runtime.errors import InputError

# From this many rows on, a column that never repeats itself is not taken for labels unless its title says so.
_FEWEST_TO_REPEAT = 20
# Titles of these words name geometry, free text, or the row numbers that pandas writes.
_NEVER_LABELS = {"x", "y", "w", "h", "width", "height", "min", "max", "xmin", "xmax", "ymin", "ymax", "bbox"}
_NEVER_LABELS |= {"x1", "x2", "y1", "y2", "caption", "description", "prompt", "objects", "unnamed"}
_NEVER_LABELS |= {"remark", "remarks", "comment", "comments"}


class NoLabelsError(InputError):
    """A table lists images but gives no labels, as a competition's test table does."""


@dataclass(frozen=True)
class Labelling:
    """Each row's label, and the one column or the one-hot columns that the labels came from."""

    columns: list[Column]
    labels: list[str]
    # The classes in the order of their indices, if the table gives an order.
    classes: tuple[str, ...] = ()
    # Whether the user or the table says that these are labels. Otherwise they were the only column left.
    is_explicit: bool = True


def read_labels(
    table: Table, columns: list[Column], roles: ColumnRoles, where: Callable[[int], str]
) -> Labelling:
    """Find the labels among a table's `columns`, and return each row's label with the columns that gave it.

    The column that the user chose in `roles` is taken, or else titles and values decide, in the order under
    "Tables" in docs/data.md. NoLabelsError is raised if no column fits, and InputError if several do. `where`
    turns a row's index into words for those messages.
    """
    if roles.label:
        if chosen := next((column for column in columns if title_matches(column.name, roles.label)), None):
            return _labels_from_column(table, chosen, where, is_explicit=True)
        raise NoLabelsError(f"{table.name} has no column '{roles.label}' for --label{_header_hint(table)}.")
    columns = [column for column in columns if not roles.declares(column.name) or _has_label_title(column)]
    columns = [column for column in columns if not roles.ignores(column.name)]
    binary = [c for c in columns if c.booleans is not None and not mentions_split(c.title)]
    one_hot = _one_hot_columns(binary)
    titled = _best_titled([c for c in columns if words(c.title) == ["label"] or not names_several_parts(c)])
    possible = [column for column in columns if _may_be_labels(column)]
    if len(possible) > 1:
        possible = [c for c in possible if not (_identifies_rows(c) or is_part_name(c.title))]
    if len(possible) > 1 and not one_hot:
        possible = [column for column in possible if not group_noun(column.title)]
    # Among many one-hot columns `y` or `target` is a class, and just two may as well be `male` and `female`.
    rivals = titled if len(one_hot) > 2 else titled or [c for c in possible if len(c.values) < len(c.cells)]
    if one_hot and all(c in one_hot and (len(one_hot) > 2 or not _has_label_title(c)) for c in rivals):
        return _labels_from_one_hot(table, one_hot)
    flags = [column for column in possible if column in binary]
    if flags and not titled:
        _check_no_stray_cells([column for column in possible if column not in binary], where)
    if len(flags) > 1 and all(c in flags and not _has_label_title(c) for c in titled):
        _check_one_class_each(flags, titled, where)
    candidates = _prefer_index_column(titled or possible)
    if not candidates or (not titled and len(candidates) == 1 and _is_free_text(candidates[0])):
        raise NoLabelsError(
            f"{table.name} has no column of labels{_header_hint(table)}. Name it with {flag_advice('label')}."
        )
    if len(candidates) > 1:
        raise InputError(
            f"{table.name}: which column holds the labels, of {quoted_columns(candidates)}? "
            f"Give {flag_advice('label')}."
        )
    return _labels_from_column(table, candidates[0], where, is_explicit=bool(titled))


def _has_label_title(column: Column) -> bool:
    """Return whether a column's title is exactly a word for labels, such as `label`, `class` or `y`."""
    return spaced(column.title) in LABEL_WORDS


def _may_be_labels(column: Column) -> bool:
    """Return False if a column holds a split, a group's ids, geometry or captions, and otherwise True."""
    has_split_title = column.title.lower() in SPLIT_TITLES or mentions_split(column.title)
    holds_ids = (
        group_noun(column.title) and not column.booleans and any(map(str.isdigit, "".join(column.values)))
    )
    title_words = [word for word in words(column.title) if not word.isdigit()]
    is_other = has_split_title or holds_ids or (title_words and _NEVER_LABELS.issuperset(title_words))
    return not (is_other or is_split_column(column) or names_several_parts(column))


def _header_hint(table: Table) -> str:
    """Return " (it has 'a', 'b')" with a table's titles for a message, or "" if the table has no header."""
    return f" (it has {quoted(table.header, 6)})" if any(table.header) else ""


def _best_titled(columns: list[Column]) -> list[Column]:
    """Return the columns with the best title for labels: `label`, `class` and so on, or else any mention."""
    if any(words(column.title) == ["x"] for column in columns):
        columns = [column for column in columns if words(column.title) != ["y"]]
    mentioning = [column for column in columns if mentions_label(column.title)]
    # A bare `y` says no more than `class_name` does.
    exact = ([c for c in mentioning if words(c.title) == [word]] for word in LABEL_WORDS if word != "y")
    return next(filter(None, exact), mentioning)


def _prefer_index_column(columns: list[Column]) -> list[Column]:
    """Return just the column of integers if the others only name the same classes, and else all `columns`.

    The index is what a trained model must agree with.
    """
    integers = [column for column in columns if all(value.isdecimal() for value in column.values)]
    if len(integers) != 1:
        return columns
    rows = set(zip(*(column.cells for column in columns), strict=True))
    return integers if all(len(column.values) == len(rows) for column in columns) else columns


def _identifies_rows(column: Column) -> bool:
    """Return whether a column never repeats a cell, and has no title or one such as `id` or `filename`."""
    return len(column.values) == len(column.cells) and (not column.title or is_image_title(column.title))


def _is_free_text(column: Column) -> bool:
    """Return whether a column never repeats a cell, and either has many rows or is titled `text`."""
    never_repeats = len(column.values) == len(column.cells)
    return never_repeats and (len(column.cells) >= _FEWEST_TO_REPEAT or words(column.title) == ["text"])


def _true_counts(columns: Sequence[Column]) -> list[int]:
    """Return for each row how many of these boolean columns are true in it."""
    return [sum(row) for row in zip(*(column.booleans or () for column in columns), strict=True)]


def _one_hot_columns(binary: list[Column]) -> list[Column]:
    """Return those of the boolean columns that are one-hot together, or [] if they are not.

    A column `train` marks the split if the rest are one-hot without it, and is a class otherwise.
    """
    without_parts = [column for column in binary if not is_part_name(column.title)]
    with_train = [column for column in binary if column in without_parts or column.title.lower() == "train"]
    choices = (without_parts, with_train) if without_parts else ()
    return next((each for each in choices if len(each) > 1 and set(_true_counts(each)) == {1}), [])


def _check_no_stray_cells(columns: list[Column], where: Callable[[int], str]) -> None:
    """Raise InputError if a column is empty, or boolean in all but a few cells.

    One bad cell would otherwise hide that its column is one of the one-hot columns.
    """
    for column in columns:
        strays = [row for row, cell in enumerate(column.cells) if as_boolean(cell) is None]
        if strays and (4 * len(strays) < len(column.cells) or column.values == [""]):
            raise InputError(
                f"{where(strays[0])}: '{column.name}' holds '{column.cells[strays[0]]}', but a one-hot "
                f"column holds 0 or 1. Mend it, or name the column of the labels with {flag_advice('label')}."
            )


def _check_one_class_each(flags: list[Column], titled: list[Column], where: Callable[[int], str]) -> None:
    """Raise InputError if a row is true in none or several of the boolean columns `flags`.

    Such rows are allowed if `titled`, the columns with a title like `label`, is exactly one column, unless
    three or more flags are one-hot in over three quarters of the rows. `where` locates a row for the message.
    """
    counts = _true_counts(flags)
    faulty = [row for row, count in enumerate(counts) if count != 1]
    if faulty and (len(titled) != 1 or (len(flags) > 2 and 4 * len(faulty) < len(counts))):
        raise InputError(
            f"{where(faulty[0])} marks {counts[faulty[0]]} of the columns {quoted_columns(flags)}, but an "
            "image needs exactly one class. Mend or remove it, or name the column of the labels with "
            f"{flag_advice('label')}."
        )


def _labels_from_one_hot(table: Table, columns: list[Column]) -> Labelling:
    """Return the labelling in which each row's class is the title of the column that is true in it."""
    classes = tuple(normalise_unicode(column.title) or str(index) for index, column in enumerate(columns))
    if len(set(classes)) < len(classes):
        raise InputError(
            f"{table.name}: two one-hot columns have the same title. Rename one, or give "
            f"{flag_advice('label')}."
        )
    rows = zip(*(column.booleans or () for column in columns), strict=True)
    return Labelling(columns, [classes[row.index(True)] for row in rows], classes)


def _labels_from_column(
    table: Table, column: Column, where: Callable[[int], str], *, is_explicit: bool
) -> Labelling:
    """Return the labels in one column, with any class names that the file has in place of its integers.

    `is_explicit` records that the user or the title, and no guess, chose the column. A cell with several
    labels raises InputError, which locates its row by `where`.
    """
    labels = [normalise_unicode(cell) for cell in column.cells]
    for row, label in enumerate(labels):
        if label.startswith("{") or (label.startswith("[") and ("," in label or label == "[]")):
            raise InputError(
                f"{where(row)}: '{label[:40]}' is not one label. Give each image one class, or name another "
                f"column with {flag_advice('label')}."
            )
    names = table.value_names.get(column.index, [])
    # Hugging Face writes -1 where there is no label.
    by_index = {"-1": ""} | {str(index): name for index, name in enumerate(names)}
    if names and len(set(names) - NO_LABEL) == len(names) and by_index.keys() >= set(labels):
        return Labelling([column], [by_index[label] for label in labels], tuple(names))
    return Labelling([column], labels, is_explicit=is_explicit)
