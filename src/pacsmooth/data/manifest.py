"""A CSV that lists image paths and labels, as people and spreadsheets save it. Standard library only."""

import codecs
import csv
import io
import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from pacsmooth.data import limits
from pacsmooth.data.names import Part, clean, is_image, part_of, some, words
from pacsmooth.runtime.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")
DELIMITERS = ",;\t| "
PATH_WORDS = {"path", "file", "filename", "filepath", "image", "img"}
LABEL_WORDS = ("label", "labels", "class", "category", "target", "y")
PART_WORDS = ("split", "set", "subset", "part", "partition")
NO_LABEL = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?", "-"}

Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Row:
    name: str
    path: Path
    label: str
    part: Part


@dataclass(frozen=True)
class Manifest:
    rows: list[Row]
    # The lines above the first example: a title and a header.
    passed_over: list[str]


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_manifest(path: Path) -> Manifest:
    above, lines = _split_lines(path, _decode(path))
    first = lines[0][1]
    header = next((cells for _, cells in reversed(above) if sum(map(bool, cells)) > 1), [])
    path_column, label_column, part_column = _choose_columns(path, header, first)
    width = max(len(header or first), path_column + 1, label_column + 1)
    rows = []
    first_line: dict[str, int] = {}
    for number, cells in lines:
        if cells == header:
            continue
        where = f"{path}, line {number}"
        if len(cells) > width:
            raise InputError(
                f"{where} has {len(cells)} cells, not {width}. Quote any that holds a separator."
            )
        cells = cells + [""] * (width - len(cells))
        name, label = cells[path_column].replace("\\", "/"), clean(cells[label_column])
        image = _find(path.parent, name)
        if not name:
            raise InputError(f"{where} has no path. Give it one, or remove the line.")
        if image is None:
            raise InputError(f"{where}: there is no image '{name}'. Paths start at the CSV's own folder.")
        if label in NO_LABEL:
            raise InputError(f"{where}: '{name}' has no label ('{label}'). Give it one, or remove the line.")
        if (earlier := first_line.setdefault(os.path.normpath(image), number)) != number:
            raise InputError(f"{where}: '{name}' is already on line {earlier}. List each image once.")
        part = "train" if part_column is None else part_of(cells[part_column])
        if part is None:
            raise InputError(f"{where}: the split of '{name}' must be train, val or test.")
        rows.append(Row(clean(name).removeprefix("./"), image, label, part))
    return Manifest(rows, [", ".join(cells) for _, cells in above])


def _decode(path: Path) -> str:
    limits.check_bytes(f"{path} takes", path.stat().st_size, limits.MAX_CSV_BYTES, "List fewer images.")
    raw = path.read_bytes()
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def _split_lines(path: Path, text: str) -> tuple[list[Line], list[Line]]:
    """The lines above the first example, and the rest. The separator is the one that sets a path apart."""
    attempts = []
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, cells) for row in reader if (cells := _trim(row))]
        except csv.Error:
            continue
        for start, (_, cells) in enumerate(lines):
            if len(cells) > 1 and any(map(is_image, cells)):
                if any(is_image(cell) and _find(path.parent, cell) for cell in cells):
                    return _with_earlier_examples(path, lines, start)
                attempts.append((lines, start))
                break
    if not attempts:
        raise InputError(
            f"{path} does not list images and labels. Each line needs both, as in: cats/1.png,cat"
        )
    return _with_earlier_examples(path, *attempts[0])


def _with_earlier_examples(path: Path, lines: list[Line], start: int) -> tuple[list[Line], list[Line]]:
    """An example with no label or no extension must not pass for a title."""
    examples = (cells for _, cells in lines[start:] if any(map(is_image, cells)))
    values = {(column, cell) for cells in examples for column, cell in enumerate(cells) if cell}
    for index, (_, cells) in enumerate(lines[:start]):
        shares_a_label = len(cells) > 1 and not values.isdisjoint(enumerate(cells))
        if shares_a_label or any(is_image(cell) or _find(path.parent, cell) for cell in cells):
            return lines[:index], lines[index:]
    return lines[:start], lines[start:]


def _trim(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find(folder: Path, name: str) -> Path | None:
    name = name.replace("\\", "/")
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        # Unlike Path.is_file, this tolerates text that is too long to be a name.
        if os.path.isfile(folder / spelling):  # noqa: PTH113
            return folder / spelling
    return None


def _choose_columns(path: Path, header: list[str], first: list[str]) -> tuple[int, int, int | None]:
    """The columns of the path, the label and, if there is one, the split."""
    columns = range(max(len(header), len(first), 2))
    titles = [words(title) for title in header] + [[] for _ in columns[len(header) :]]
    images = [i for i, cell in enumerate(first) if is_image(cell)]
    found = [i for i, cell in enumerate(first) if _find(path.parent, cell)]
    paths = found or images or [0]
    if len(paths) > 1:
        paths = [i for i in paths if PATH_WORDS.issuperset(titles[i]) and titles[i]]
    if len(paths) != 1:
        raise InputError(f"{path}: several columns hold paths. Name the one to use 'path' in the header.")
    part = next((i for i in columns if " ".join(titles[i]) in PART_WORDS), None)
    others = [i for i in columns if i not in (paths[0], part)]
    exact = [[i for i in others if titles[i] == [word]] for word in LABEL_WORDS]
    partial = [i for i in others if set(titles[i]) & set(LABEL_WORDS)]
    labels = next(filter(None, [*exact, partial, others]), [])
    if len(labels) != 1:
        seen = f" (it has {some(header, 6)})" if header else ""
        raise InputError(f"{path}: which column holds the labels? Name just one 'label' in the header{seen}.")
    return paths[0], labels[0], part
