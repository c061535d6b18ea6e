"""Finding the columns or paths that tell training rows from the rest. Standard library only.

A split that goes unnoticed gets training rows certified, so a column that only might be a split is refused.
"""

import os
from collections import Counter
from collections.abc import Callable, Sequence

from pacsmooth.data.names import (
    PARTS,
    Part,
    is_part_name,
    mentions_part,
    mentions_split,
    part_of,
    quoted,
    stem,
    unspaced,
)
from pacsmooth.data.tables.table import (
    Column,
    ColumnRoles,
    as_id,
    flag_advice,
    group_noun,
    quoted_columns,
    title_matches,
)
from pacsmooth.runtime.errors import InputError

SPLIT_TITLES = {"split", "set", "subset", "part", "partition"}
# These titles name other things as often as a split, such as the one source of all the rows.
_LIKELY_TITLES = {"dataset", "phase", "cv", "seen", "settype", "setname", "setid", "datasettype"}
# A column with more values than this is no split just because one of them is `train`.
MOST_SPLIT_VALUES = 10
# These values name a part in a cell, but are too short to mean one in the name of a file.
_SHORT_VALUES: dict[str, Part] = {"tr": "train", "seen": "train", "va": "val", "te": "test", "ts": "test"}
# Where the columns allow a row several parts, as `is_valid` = 0 does, the row takes the first of these.
_PREFERENCE: tuple[Part, ...] = ("train", "test", "eval", "val")
SPLIT_BY_PATHS_NOTE = "The split is the one that the images' paths name."


def read_split(
    columns: Sequence[Column], roles: ColumnRoles, where: Callable[[int], str]
) -> tuple[list[Column], list[Part]]:
    """Return the columns that give a train/test split, and each row's "train", "val", "eval" or "test".

    Both lists are empty if there is no split. The column that the user chose in `roles` is taken, or else
    those whose values or titles name splits. A column that only might be a split raises InputError, with
    `where(row index)` to locate a row.
    """
    if roles.split:
        declared = [column for column in columns if title_matches(column.name, roles.split_title)][:1]
        test_value = roles.split.partition("=")[2]
        return declared, _declared_parts(declared[0], test_value, where) if declared else []
    # A column that relates images may still hold the split.
    columns = [
        c for c in columns if not roles.ignores(c.name) and (is_split_column(c) or not roles.declares(c.name))
    ]
    clear = [column for column in columns if is_split_column(column)]
    varied = [column for column in clear if len(set(_possible_parts(column))) > 1]
    # A clear split settles what doubtful columns leave open, and one titled so does even with a single part.
    settling = varied or [column for column in clear if unspaced(column.title) in SPLIT_TITLES]
    mentioning = [column for column in columns if _values_mention_parts(column)]
    for column in columns:
        is_unsettled = column not in clear + mentioning and (
            not settling or unspaced(column.title) == "split"
        )
        if is_unsettled and _is_doubtful(column):
            raise _unclear_split_error(column, where)
    chosen = settling or mentioning or clear[:1]
    return chosen, _parts_in_columns(chosen, where)


def parts_from_paths(
    source: str, paths: Sequence[str], labels: Sequence[str], cure: str
) -> list[Part] | None:
    """Return each image's split, such as "train", as its path names it, or None if the paths give no split.

    The folders count first, as in images/train/1.png, and then the file names, as in train_1.png. Names that
    merely follow the classes in `labels` do not count. If only some paths name a split, InputError is raised
    about `source`, with the advice `cure`.
    """
    for parts, is_clear in (_parts_by_folder(paths, labels), _parts_by_file_name(paths)):
        if not is_clear or set(parts) == {parts[0]} or _parts_are_classes(parts, labels):
            continue
        named = [part for part in parts if part]
        if len(named) == len(parts):
            return named
        example = next(path for path, part in zip(paths, parts, strict=True) if part)
        raise InputError(
            f"{source}: the path '{example}' names a part of a split, but '{paths[parts.index(None)]}' "
            f"names none. {cure}"
        )
    return None


def is_split_column(column: Column) -> bool:
    """Return whether a column's values all name splits like `train`, or are booleans under such a title."""
    if is_part_name(column.title) and column.booleans is not None:
        return True
    if is_split_title(column.title):
        return all(map(_part_of_value, column.values))
    return all(is_part_name(value) or value.lower() in _SHORT_VALUES for value in column.values)


def suggests_split(column: Column) -> bool:
    """Return whether a column has several values, and its title or those values suggest a split."""
    is_suggestive = is_split_column(column) or is_split_title(column.title) or names_several_parts(column)
    return is_suggestive and len(column.values) > 1


def names_several_parts(column: Column) -> bool:
    """Return whether a column's values include the names of two or more parts, such as `train` and `test`."""
    return len({part_of(value) for value in column.values if is_part_name(value)}) > 1


def is_split_title(title: str) -> bool:
    """Return whether a title suggests a split, as `split`, `subset`, `phase` and `fold` do."""
    return unspaced(title) in SPLIT_TITLES | _LIKELY_TITLES or mentions_split(title)


def _parts_in_columns(columns: list[Column], where: Callable[[int], str]) -> list[Part]:
    """Return each row's split, such as "train", on which all these columns agree, or raise InputError.

    Where they allow several, as `is_valid` = 0 does, the first of train, test, eval and val is taken. `where`
    locates a row for the message.
    """
    parts = []
    for row, by_column in enumerate(zip(*map(_possible_parts, columns), strict=True)):
        if not (possible := frozenset.intersection(*by_column)):
            raise InputError(
                f"{where(row)}: the columns {quoted_columns(columns)} disagree about its split. Choose one "
                f"with {flag_advice('split')}."
            )
        parts.append(next(part for part in _PREFERENCE if part in possible))
    return parts


def _declared_parts(column: Column, test_value: str, where: Callable[[int], str]) -> list[Part]:
    """Return each row's split by the user's chosen column: "test" where it holds `test_value`, else "train".

    If `test_value` is empty, the column itself must name each row's split, or InputError is raised.
    """
    if not test_value:
        if is_split_column(column) or all(map(_part_of_value, column.values)):
            return _parts_in_columns([column], where)
        raise _unclear_split_error(column, where)
    spellings = {value for value in column.values if as_id(value) == as_id(test_value)}
    if not spellings:
        raise InputError(
            f"No row of '{column.name}' holds '{test_value}'. Choose from {quoted(column.values, 8)}."
        )
    return ["test" if cell in spellings else "train" for cell in column.cells]


def _part_of_value(value: str) -> Part | None:
    """Return "train", "val", "eval" or "test" if a cell mentions one, even as briefly as `tr`, or None."""
    return _SHORT_VALUES.get(value.lower()) or part_of(value)


def _values_mention_parts(column: Column) -> bool:
    """Return whether every value mentions a split, and they differ, as `cars_train` and `cars_test` do."""
    return all(map(part_of, column.values)) and len(set(map(part_of, column.values))) > 1


def _possible_parts(column: Column) -> list[frozenset[Part | None]]:
    """Return for each row the set of splits, of "train", "val", "eval" and "test", that this column allows.

    A boolean column allows the split in its title where it is true, and every other where it is false.
    """
    if column.booleans is None:
        by_value = {value: frozenset([_part_of_value(value)]) for value in column.values}
        return [by_value[cell] for cell in column.cells]
    marked = frozenset([part_of(column.title)])
    rest = frozenset(PARTS) - marked
    return [marked if is_true else rest for is_true in column.booleans]


def _is_doubtful(column: Column) -> bool:
    """Return whether a column that is no clear split might still be one, by its title or by its values."""
    values = column.values
    are_few = 1 < len(values) <= MOST_SPLIT_VALUES
    return (
        unspaced(column.title) in SPLIT_TITLES
        or (len(values) > 1 and is_split_title(column.title))
        or (are_few and mentions_part(column.title) and not group_noun(column.title))
        or (are_few and any(map(is_part_name, values)) and "invalid" not in map(str.lower, values))
        or (are_few and len(set(map(part_of, values)) - {None}) > 1)
        or names_several_parts(column)
    )


def _unclear_split_error(column: Column, where: Callable[[int], str]) -> InputError:
    """Return the error for a column that seems to hold the split, but has a value that names no split."""
    row = next((i for i, cell in enumerate(column.cells) if not _part_of_value(cell)), 0)
    return InputError(
        f"{where(row)}: the split seems to be in '{column.name}', which holds {quoted(column.values, 5)}, "
        f"but '{column.cells[row]}' is not train, val or test. Name the value of the test rows with "
        f"{flag_advice('split', f'{column.name}=VALUE')}. If it is no split, give "
        f"{flag_advice('ignore', column.name)}."
    )


def _parts_are_classes(parts: Sequence[Part | None], labels: Sequence[str]) -> bool:
    """Return whether the rows' splits `parts` match classes one to one, as when a class is called `train`."""
    pairs = set(zip(parts, labels, strict=True))
    per_part, per_label = Counter(part for part, _ in pairs), Counter(label for _, label in pairs)
    return all(per_part[part] == per_label[label] == 1 for part, label in pairs if part)


def _parts_by_folder(paths: Sequence[str], labels: Sequence[str]) -> tuple[list[Part | None], bool]:
    """Return the split, such as "train", or None that each path's folders mention, and whether that is clear.

    It is clear if a folder's name says only a split, or if several splits occur. A folder such as `test_tube`
    that holds just one class of `labels` does not count.
    """
    folders = [path.split("/")[:-1] for path in paths]
    shared = len(os.path.commonprefix(folders))  # noqa: RUF071 (these are lists of components)
    classes_in: dict[str, set[str]] = {}
    for components, label in zip(folders, labels, strict=True):
        for name in components[shared:]:
            classes_in.setdefault(name, set()).add(label)
    # The part `seg_test` holds several classes, whereas the class `test_tube` holds one.
    by_name = {name: part_of(name) for name in classes_in if len(classes_in[name]) > 1 or is_part_name(name)}
    parts = [next(filter(None, map(by_name.get, components[shared:])), None) for components in folders]
    return parts, any(map(is_part_name, by_name)) or len(set(parts) - {None}) > 1


def _parts_by_file_name(paths: Sequence[str]) -> tuple[list[Part | None], bool]:
    """Return the split, such as "train", or None that each file's name mentions, and whether that is clear.

    It is clear if most names mention a split, and several splits occur.
    """
    parts = [part_of(stem(path)) for path in paths]
    return parts, len(set(parts) - {None}) > 1 and 2 * parts.count(None) < len(parts)
