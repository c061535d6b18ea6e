"""Which columns or paths tell training rows from the rest. Standard library only.

A split that goes unnoticed gets training rows certified, so a column that only might be one is refused.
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
    some,
    stem,
    words,
)
from pacsmooth.data.tables.table import Column, Roles, as_id, flag, group_noun, is_titled, names_of
from pacsmooth.runtime.errors import InputError

SPLIT_TITLES = {"split", "set", "subset", "part", "partition"}
# These name other things as often, such as the one source of all the rows.
LIKELY_TITLES = {"dataset", "phase", "cv", "seen", "settype", "setname", "setid", "datasettype"}
# A column with more values than this is no split just because one of them is `train`.
MOST_VALUES = 10
# Too short to mean a part in the name of a file.
_SHORT_VALUES: dict[str, Part] = {"tr": "train", "seen": "train", "va": "val", "te": "test", "ts": "test"}
# The part of a row that the columns leave several for, as `is_valid` = False does.
_PREFERENCE: tuple[Part, ...] = ("train", "test", "eval", "val")
SPLIT_BY_PATHS = "The split is the one that the images' paths name."


def read_split(
    columns: Sequence[Column], roles: Roles, where: Callable[[int], str]
) -> tuple[list[Column], list[Part]]:
    """The columns that the user declares, or that hold or name parts, and the part of each row."""
    if roles.split:
        declared = [column for column in columns if is_titled(column.name, roles.split_title)][:1]
        return declared, _declared(declared[0], roles.split.partition("=")[2], where) if declared else []
    # A column that relates images may still hold the split.
    columns = [
        c for c in columns if not roles.ignores(c.name) and (is_split(c) or not roles.declares(c.name))
    ]
    plain = [column for column in columns if is_split(column)]
    varied = [column for column in plain if len(set(_options(column))) > 1]
    # A plain split settles what doubtful columns leave open, and one named so does even with a single part.
    settling = varied or [column for column in plain if _title(column) in SPLIT_TITLES]
    mentioning = [column for column in columns if _mentions_parts(column)]
    for column in columns:
        if column not in plain + mentioning and (not settling or _title(column) == "split"):
            _refuse_if_doubtful(column, where)
    chosen = settling or mentioning or plain[:1]
    return chosen, _parts_in(chosen, where)


def _parts_in(columns: list[Column], where: Callable[[int], str]) -> list[Part]:
    parts = []
    for row, options in enumerate(zip(*map(_options, columns), strict=True)):
        if not (possible := frozenset.intersection(*options)):
            raise InputError(
                f"{where(row)}: the columns {names_of(columns)} disagree about its split. Choose one with "
                f"{flag('split')}."
            )
        parts.append(next(part for part in _PREFERENCE if part in possible))
    return parts


def _declared(column: Column, test_value: str, where: Callable[[int], str]) -> list[Part]:
    """The rows with `test_value` are the test part. Without one, the column must name each row's part."""
    if not test_value:
        if is_split(column) or all(map(_part_of_value, column.values)):
            return _parts_in([column], where)
        raise _unclear(column, where)
    tested = {value for value in column.values if as_id(value) == as_id(test_value)}
    if not tested:
        raise InputError(
            f"No row of '{column.name}' holds '{test_value}'. Choose from {some(column.values, 8)}."
        )
    return ["test" if cell in tested else "train" for cell in column.cells]


def is_split(column: Column) -> bool:
    """Whether every value names a part, or the title does and every value is true or false."""
    if is_part_name(column.title) and column.truths is not None:
        return True
    if has_split_title(column.title):
        return all(map(_part_of_value, column.values))
    return all(is_part_name(value) or value.lower() in _SHORT_VALUES for value in column.values)


def may_split(column: Column) -> bool:
    """Whether the title or the values suggest more than one part."""
    suggestive = is_split(column) or has_split_title(column.title) or names_several_parts(column)
    return suggestive and len(column.values) > 1


def names_several_parts(column: Column) -> bool:
    return len({part_of(value) for value in column.values if is_part_name(value)}) > 1


def _title(column: Column) -> str:
    return "".join(words(column.title))


def has_split_title(title: str) -> bool:
    return "".join(words(title)) in SPLIT_TITLES | LIKELY_TITLES or mentions_split(title)


def _part_of_value(value: str) -> Part | None:
    return _SHORT_VALUES.get(value.lower()) or part_of(value)


def _mentions_parts(column: Column) -> bool:
    """As `cars_train` and `cars_test` do."""
    return all(map(part_of, column.values)) and len(set(map(part_of, column.values))) > 1


def _options(column: Column) -> list[frozenset[Part | None]]:
    """The parts that each row may be in."""
    if column.truths is None:
        options = {value: frozenset([_part_of_value(value)]) for value in column.values}
        return [options[cell] for cell in column.cells]
    marked = frozenset([part_of(column.title)])
    rest = frozenset(PARTS) - marked
    return [marked if truth else rest for truth in column.truths]


def _refuse_if_doubtful(column: Column, where: Callable[[int], str]) -> None:
    values = column.values
    few = 1 < len(values) <= MOST_VALUES
    if (
        _title(column) in SPLIT_TITLES
        or (len(values) > 1 and has_split_title(column.title))
        or (few and mentions_part(column.title) and not group_noun(column.title))
        or (few and any(map(is_part_name, values)) and "invalid" not in map(str.lower, values))
        or (few and len(set(map(part_of, values)) - {None}) > 1)
        or names_several_parts(column)
    ):
        raise _unclear(column, where)


def _unclear(column: Column, where: Callable[[int], str]) -> InputError:
    row = next((i for i, cell in enumerate(column.cells) if not _part_of_value(cell)), 0)
    return InputError(
        f"{where(row)}: the split seems to be in '{column.name}', which holds {some(column.values, 5)}, but "
        f"'{column.cells[row]}' is not train, val or test. Name the value of the test rows with "
        f"{flag('split', f'{column.name}=VALUE')}. If it is no split, give {flag('ignore', column.name)}."
    )


def split_of_paths(source: str, paths: Sequence[str], labels: Sequence[str], cure: str) -> list[Part] | None:
    """By their folders, as in images/train/1.png, or else by their names, as in train_1.png."""
    for parts, plain in (_by_folder(paths, labels), _by_name(paths)):
        found = [part for part in parts if part]
        if not plain or set(parts) == {parts[0]} or _are_classes(parts, labels):
            continue
        if len(found) == len(parts):
            return found
        example = next(path for path, part in zip(paths, parts, strict=True) if part)
        raise InputError(
            f"{source}: the path '{example}' names a part of a split, but '{paths[parts.index(None)]}' "
            f"names none. {cure}"
        )
    return None


def _are_classes(parts: Sequence[Part | None], labels: Sequence[str]) -> bool:
    """A class may be called `train`: then the class and the part always go together."""
    pairs = set(zip(parts, labels, strict=True))
    per_part, per_label = Counter(part for part, _ in pairs), Counter(label for _, label in pairs)
    return all(per_part[part] == per_label[label] == 1 for part, label in pairs if part)


def _by_folder(paths: Sequence[str], labels: Sequence[str]) -> tuple[list[Part | None], bool]:
    """Each path's part, and whether they are too plain to be chance."""
    folders = [path.split("/")[:-1] for path in paths]
    shared = len(os.path.commonprefix(folders))  # noqa: RUF071 (these are lists of components)
    held: dict[str, set[str]] = {}
    for components, label in zip(folders, labels, strict=True):
        for name in components[shared:]:
            held.setdefault(name, set()).add(label)
    # `seg_test` holds several classes, and `test_tube` is one.
    marks = {name: part_of(name) for name, own in held.items() if len(own) > 1 or is_part_name(name)}
    parts = [next(filter(None, map(marks.get, components[shared:])), None) for components in folders]
    return parts, any(map(is_part_name, marks)) or len(set(parts) - {None}) > 1


def _by_name(paths: Sequence[str]) -> tuple[list[Part | None], bool]:
    parts = [part_of(stem(path)) for path in paths]
    return parts, len(set(parts) - {None}) > 1 and 2 * parts.count(None) < len(parts)
