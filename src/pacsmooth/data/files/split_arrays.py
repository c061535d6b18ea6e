"""A split in the other arrays of an .npz, which are judged as the other columns of a table are."""

from pathlib import Path

from pacsmooth.data.files.array_files import read_npz
from pacsmooth.data.parts import Part, mentions_part, part_of
from pacsmooth.data.tables.split_columns import SplitColumns, has_split_title, read_split
from pacsmooth.data.tables.table import Column, as_cell
from pacsmooth.runtime.errors import InputError


def split_of_arrays(
    path: Path, keys: list[str], count: int, part: Part | None, scratch: Path
) -> SplitColumns | None:
    """`count` and `part` are those of the file's one array of images."""
    columns: list[Column] = []
    for key in keys:
        telling = has_split_title(key) or (mentions_part(key) and (part is None or part_of(key) != part))
        try:
            array = read_npz(path, key, scratch)
        except InputError:
            if telling:
                raise
            continue
        if array.size == count:
            columns.append(Column(len(columns), key, [as_cell(value) for value in array.ravel().tolist()]))
        elif telling:
            raise InputError(
                f"{path}['{key}'] seems to give a split, but not for each example. Save an array "
                "'split' of train, val or test for each, or save x_train, y_train, x_test and y_test."
            )
    return read_split(columns, lambda row: f"{path}, example {row}")
