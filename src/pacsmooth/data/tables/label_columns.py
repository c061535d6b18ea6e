"""Which columns of a table hold the labels. Standard library only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pacsmooth.data.names import clean, is_part_name, mentions_split, some, words
from pacsmooth.data.tables.split_columns import SPLIT_TITLES, is_split, names_several_parts
from pacsmooth.data.tables.table import (
    LABEL_WORDS,
    NO_LABEL,
    Column,
    Roles,
    Table,
    flag,
    group_noun,
    is_image_title,
    is_label_title,
    is_never_label,
    is_titled,
    mentions_label,
    names_of,
    truth_of,
)
from pacsmooth.runtime.errors import InputError

# From this many rows on, a column that never repeats itself is not taken for labels unless its title says so.
FEWEST_TO_REPEAT = 20


class NoLabels(InputError):
    """A table of images alone, as a competition's test part is."""


@dataclass(frozen=True)
class Labelling:
    columns: list[Column]
    labels: list[str]
    # The classes in the order of their indices, if the table gives one.
    classes: tuple[str, ...] = ()
    # Whether the table says that these are labels, rather than having no other column.
    declared: bool = True


def read_labels(table: Table, columns: list[Column], roles: Roles, where: Callable[[int], str]) -> Labelling:
    """The labels in the column that the user declares, or else in the one that the titles point to."""
    if roles.label:
        if chosen := next((column for column in columns if is_titled(column.name, roles.label)), None):
            return _from_column(table, chosen, where, declared=True)
        raise NoLabels(f"{table.name} has no column '{roles.label}' for --label{_seen(table)}.")
    columns = [
        column for column in columns if not roles.declares(column.name) or is_label_title(column.title)
    ]
    columns = [column for column in columns if not roles.ignores(column.name)]
    binary = [c for c in columns if c.truths is not None and not mentions_split(c.title)]
    one_hot = _one_hot_group(binary)
    named = _named([c for c in columns if words(c.title) == ["label"] or not names_several_parts(c)])
    others = [column for column in columns if _may_be_labels(column)]
    if len(others) > 1:
        others = [c for c in others if not (_identifies_rows(c) or is_part_name(c.title))]
    if len(others) > 1 and not one_hot:
        others = [column for column in others if not group_noun(column.title)]
    # Among many one-hot columns `y` or `target` is a class, and just two may as well be `male` and `female`.
    rivals = named if len(one_hot) > 2 else named or [c for c in others if len(c.values) < len(c.cells)]
    if one_hot and all(c in one_hot and (len(one_hot) > 2 or not is_label_title(c.title)) for c in rivals):
        return _from_one_hot(table, one_hot)
    if not named and any(column in binary for column in others):
        _refuse_stray_cells([column for column in others if column not in binary], where)
    flags = [column for column in others if column in binary]
    if len(flags) > 1 and all(c in flags and not is_label_title(c.title) for c in named):
        _refuse_unless_named(flags, named, where)
    candidates = _without_synonyms(named or others)
    if not candidates or (not named and len(candidates) == 1 and _is_free_text(candidates[0])):
        raise NoLabels(f"{table.name} has no column of labels{_seen(table)}. Name it with {flag('label')}.")
    if len(candidates) > 1:
        raise InputError(
            f"{table.name}: which column holds the labels, of {names_of(candidates)}? Give {flag('label')}."
        )
    return _from_column(table, candidates[0], where, declared=bool(named))


def _may_be_labels(column: Column) -> bool:
    is_titled_split = column.title.lower() in SPLIT_TITLES or mentions_split(column.title)
    holds_ids = (
        group_noun(column.title) and not column.truths and any(map(str.isdigit, "".join(column.values)))
    )
    is_other = is_titled_split or holds_ids or is_never_label(column.title)
    return not (is_other or is_split(column) or names_several_parts(column))


def _seen(table: Table) -> str:
    return f" (it has {some(table.header, 6)})" if any(table.header) else ""


def _named(columns: list[Column]) -> list[Column]:
    """The columns with the best title for labels."""
    if any(words(column.title) == ["x"] for column in columns):
        columns = [column for column in columns if words(column.title) != ["y"]]
    mentioning = [column for column in columns if mentions_label(column.title)]
    # A bare `y` says no more than `class_name` does.
    exact = ([c for c in mentioning if words(c.title) == [word]] for word in LABEL_WORDS if word != "y")
    return next(filter(None, exact), mentioning)


def _without_synonyms(columns: list[Column]) -> list[Column]:
    """Of an index and a name for the same classes, the index is the one that a model must agree with."""
    integers = [column for column in columns if all(value.isdecimal() for value in column.values)]
    if len(integers) != 1:
        return columns
    rows = set(zip(*(column.cells for column in columns), strict=True))
    return integers if all(len(column.values) == len(rows) for column in columns) else columns


def _identifies_rows(column: Column) -> bool:
    return len(column.values) == len(column.cells) and (not column.title or is_image_title(column.title))


def _is_free_text(column: Column) -> bool:
    distinct = len(column.values) == len(column.cells)
    return distinct and (len(column.cells) >= FEWEST_TO_REPEAT or words(column.title) == ["text"])


def _counts(columns: Sequence[Column]) -> list[int]:
    return [sum(row) for row in zip(*(column.truths or () for column in columns), strict=True)]


def _one_hot_group(binary: list[Column]) -> list[Column]:
    """A column `train` marks the split if the rest are one-hot without it, and is a class otherwise."""
    plain = [column for column in binary if not is_part_name(column.title)]
    with_train = [column for column in binary if column in plain or column.title.lower() == "train"]
    groups = (plain, with_train) if plain else ()
    return next((group for group in groups if len(group) > 1 and set(_counts(group)) == {1}), [])


def _refuse_stray_cells(columns: list[Column], where: Callable[[int], str]) -> None:
    """One bad cell would otherwise hide that its column is one of the one-hot ones."""
    for column in columns:
        strays = [row for row, cell in enumerate(column.cells) if truth_of(cell) is None]
        if strays and (4 * len(strays) < len(column.cells) or column.values == [""]):
            raise InputError(
                f"{where(strays[0])}: '{column.name}' holds '{column.cells[strays[0]]}', but a one-hot "
                f"column holds 0 or 1. Mend it, or name the column of the labels with {flag('label')}."
            )


def _refuse_unless_named(flags: list[Column], named: list[Column], where: Callable[[int], str]) -> None:
    counts = _counts(flags)
    faults = [row for row, count in enumerate(counts) if count != 1]
    # One title that mentions labels is enough, unless the columns are all but one-hot.
    if faults and (len(named) != 1 or (len(flags) > 2 and 4 * len(faults) < len(counts))):
        raise InputError(
            f"{where(faults[0])} marks {counts[faults[0]]} of the columns {names_of(flags)}, but an image "
            "needs exactly one class. Mend or remove it, or name the column of the labels with "
            f"{flag('label')}."
        )


def _from_one_hot(table: Table, columns: list[Column]) -> Labelling:
    classes = tuple(clean(column.title) or str(index) for index, column in enumerate(columns))
    if len(set(classes)) < len(classes):
        raise InputError(
            f"{table.name}: two one-hot columns have the same title. Rename one, or give {flag('label')}."
        )
    rows = zip(*(column.truths or () for column in columns), strict=True)
    return Labelling(columns, [classes[row.index(True)] for row in rows], classes)


def _from_column(table: Table, column: Column, where: Callable[[int], str], *, declared: bool) -> Labelling:
    labels = [clean(cell) for cell in column.cells]
    for row, label in enumerate(labels):
        if label.startswith("{") or (label.startswith("[") and ("," in label or label == "[]")):
            raise InputError(
                f"{where(row)}: '{label[:40]}' is not one label. Give each image one class, or name another "
                f"column with {flag('label')}."
            )
    names = table.value_names.get(column.index, [])
    # Hugging Face writes -1 where there is no label.
    by_index = {"-1": ""} | {str(index): name for index, name in enumerate(names)}
    if names and len(set(names) - NO_LABEL) == len(names) and by_index.keys() >= set(labels):
        return Labelling([column], [by_index[label] for label in labels], tuple(names))
    return Labelling([column], labels, declared=declared)
