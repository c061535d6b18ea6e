"""Which columns of a table tell training rows from the rest. Standard library only.

A split that goes unnoticed gets training rows certified, so a column that only might be one is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass

from pacsmooth.data.groups.group_titles import names_a_group
from pacsmooth.data.names import some, words
from pacsmooth.data.parts import PARTS, Part, is_part_name, mentions_part, mentions_split, part_of
from pacsmooth.data.tables.table import Column, names_of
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


@dataclass(frozen=True)
class SplitColumns:
    columns: list[Column]
    parts: list[Part]


def read_split(columns: list[Column], where: Callable[[int], str]) -> SplitColumns | None:
    """`columns` are all but those of the images and labels."""
    plain = [column for column in columns if is_split(column)]
    varied = [column for column in plain if len(set(_options(column))) > 1]
    # A plain split settles what doubtful columns leave open, and one named so does even with a single part.
    settling = varied or [column for column in plain if _title(column) in SPLIT_TITLES]
    mentioning = [column for column in columns if _mentions_parts(column)]
    for column in columns:
        if column not in plain + mentioning and (not settling or _title(column) == "split"):
            _refuse_if_doubtful(column, where)
    chosen = settling or mentioning or plain[:1]
    if not chosen:
        return None
    parts = []
    for row, options in enumerate(zip(*map(_options, chosen), strict=True)):
        if not (possible := frozenset.intersection(*options)):
            raise InputError(
                f"{where(row)}: the columns {names_of(chosen)} disagree about its split. Keep only one."
            )
        parts.append(next(part for part in _PREFERENCE if part in possible))
    return SplitColumns(chosen, parts)


def is_split(column: Column) -> bool:
    """Whether every value names a part, or the title does and every value is true or false."""
    if is_part_name(column.title) and column.truths is not None:
        return True
    if has_split_title(column.title):
        return all(map(_part_of_value, column.values))
    return all(map(_names_part, column.values))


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


def _names_part(value: str) -> bool:
    return is_part_name(value) or value.lower() in _SHORT_VALUES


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
    if not (
        _title(column) in SPLIT_TITLES
        or (len(values) > 1 and has_split_title(column.title))
        or (few and mentions_part(column.title) and not names_a_group(column.title))
        or (few and any(map(is_part_name, values)) and "invalid" not in map(str.lower, values))
        or (few and len(set(map(part_of, values)) - {None}) > 1)
        or names_several_parts(column)
    ):
        return
    row = next((i for i, cell in enumerate(column.cells) if not _part_of_value(cell)), 0)
    raise InputError(
        f"{where(row)}: the split seems to be in '{column.name}', which holds {some(values, 5)}, but "
        f"'{column.cells[row]}' is not train, val or test. Write one of those on every row, in a column "
        f"named 'split'. If '{column.name}' is no split, remove it."
    )
