"""CSV and JSON Lines, as people and spreadsheets save them."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from pacsmooth.data.names import is_image, some, words
from pacsmooth.data.tables.image_finder import ImageFinder
from pacsmooth.data.tables.table import (
    PATH_WORDS,
    Line,
    NoExamples,
    Roles,
    Table,
    as_cell,
    flag,
    is_image_title,
    mentions_label,
)
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import decode

# Which columns of a table hold pixels, and in what shape. Standard library only.

# Without titles that say so, fewer numbers than an 8×8 image has are not taken for pixels.
FEWEST_UNNAMED = 64
_NAMED = re.compile(r"(?:pixel|pix|px)[ _.-]?([0-9]{1,9})(?:[ _.x-]([0-9]{1,9}))?", re.IGNORECASE)
_NUMBERED = re.compile(r"(?:[a-z]{0,7}[ _.-]?)([0-9]{1,9})(?:[_x]([0-9]{1,9}))?", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?[0-9]+(?:[.,][0-9]*)?(?:[eE][+-]?[0-9]+)?")


def _places(header: Sequence[str], pattern: re.Pattern[str]) -> dict[int, tuple[int, ...]]:
    """Each matching column's number, or its row and column in the image."""
    matches = ((i, pattern.fullmatch(title)) for i, title in enumerate(header))
    return {i: tuple(int(n) for n in match.groups() if n) for i, match in matches if match}


def pixel_columns(header: Sequence[str]) -> list[int]:
    """In reading order: `pixel0` and so on, numbered ones beside a label, or one column `pixels`."""
    places = _places(header, _NAMED)
    if len(places) < 4:
        if any(PATH_WORDS.intersection(words(title)) and "id" not in words(title) for title in header):
            return []
        places = _places(header, _NUMBERED)
        # With no label beside them, numbered columns are one-hot labels.
        if len(places) < FEWEST_UNNAMED or not any(map(mentions_label, header)):
            return [i for i, title in enumerate(header) if title.lower() == "pixels"][:1]
    return sorted(places, key=places.__getitem__)


def is_bare_pixels(cells: Sequence[str]) -> bool:
    """Whether a row could be an image, with a label at one end."""
    return len(cells) > FEWEST_UNNAMED and all(map(_NUMBER.fullmatch, cells[1:-1]))


def label_end(name: str, width: int, rows: Iterable[Sequence[str]]) -> int:
    """The label's column where no title names it: that end which cannot be a corner of the images."""
    pairs = {(row[0], row[-1]) for row in rows}
    ends = {0: {first for first, _ in pairs}, width - 1: {last for _, last in pairs}}
    text = [end for end, values in ends.items() if not all(map(_NUMBER.fullmatch, values))]
    chosen = text or [end for end, values in ends.items() if len(values) > 1]
    if len(chosen) != 1:
        raise InputError(
            f"{name}: the labels could be in the first or the last column. "
            "Add a header that names them 'label', and the pixels 'pixel0', 'pixel1' and so on."
        )
    return chosen[0]


def image_size(name: str, titles: Sequence[str], count: int) -> tuple[int, int]:
    """The height and width of a grey image of `count` pixels, in columns with these titles."""
    places = list(_places(titles, _NUMBERED).values())
    if len(set(places)) < len(places):
        raise InputError(f"{name}: two columns of pixels have the same number. Number them in reading order.")
    if len(places) == count and all(len(place) == 2 for place in places):
        height, width = (len(set(axis)) for axis in zip(*places, strict=True))
    else:
        height = width = math.isqrt(count)
    if height * width != count or not count:
        raise InputError(
            f"{name}: {count:,} values do not make a square grey image, so their size and the order of "
            "their channels are unclear. Save them as an .npz, with images of shape (n, H, W, C)."
        )
    return height, width


# Parquet tables, such as Hugging Face's, which hold the image files themselves. This needs pyarrow.

BATCH_ROWS = 256


def read_parquet(name: str, content: Path | bytes, roles: Roles) -> Table:
    def records(titles: list[str], rows: int = BATCH_ROWS) -> Iterator[dict[str, Any]]:
        with _opened(name, content) as file:
            for batch in file.iter_batches(rows, columns=titles, use_threads=False):
                yield from batch.to_pylist()

    with _opened(name, content) as file:
        header, metadata = file.schema_arrow.names, file.schema_arrow.metadata or {}
    if len(set(header)) < len(header):
        raise InputError(f"{name} has two columns of one name. Rename one.")
    first = next(records(header, 1), {})
    images = _image_titles(name, {title: first[title] for title in first if not roles.ignores(title)})
    unread = [
        title for title in first if title in images or (roles.ignores(title) and _holds_file(first[title]))
    ]

    def lines() -> Iterator[Line]:
        for number, record in enumerate(records([title for title in header if title not in unread]), start=1):
            yield number, [as_cell(_unwrapped(record.get(title), "path")) for title in header]

    def contents() -> Iterator[bytes]:
        return (_unwrapped(record[images[0]], "bytes") or b"" for record in records(images))

    return Table(
        name,
        header,
        lines,
        unit="row",
        image_columns=[header.index(title) for title in images] or pixel_columns(header),
        contents=contents if images else None,
        value_names=_value_names(header, metadata),
    )


@contextmanager
def _opened(name: str, content: Path | bytes) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(
            f"{name} is a Parquet file, which needs pyarrow. Run: pip install 'pacsmooth[parquet]'"
        ) from None
    try:
        source = content if isinstance(content, Path) else pyarrow.BufferReader(content)
        with pyarrow.parquet.ParquetFile(source) as file:
            yield file
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno:
            raise  # The system's fault, and not the file's.
        raise InputError(f"{name} is damaged, or is not Parquet ({error}). Copy it again.") from None


def _unwrapped(value: Any, key: str) -> Any:
    """Hugging Face stores an image as its bytes and its path, of which either may be missing."""
    return value.get(key) if isinstance(value, dict) and key in value else value


def _holds_file(value: Any) -> bool:
    """Whether a cell holds a binary file. Some writers store text as bytes too."""
    content = _unwrapped(value, "bytes")
    return isinstance(content, bytes) and b"\0" in content


def _image_titles(name: str, first: dict[str, Any]) -> list[str]:
    """The column of image files, if there is one."""
    titles = [title for title, value in first.items() if _holds_file(value)]
    chosen = titles if len(titles) < 2 else [title for title in titles if is_image_title(title)]
    if titles and len(chosen) != 1:
        raise InputError(
            f"{name}: {some(titles)} all hold files. Leave out the others with {flag('ignore')}."
        )
    return chosen


def _value_names(header: list[str], metadata: dict[bytes, bytes]) -> dict[int, list[str]]:
    """Hugging Face stores the names of a column's classes beside the schema."""
    found = {}
    for index, title in enumerate(header):
        with suppress(KeyError, TypeError, ValueError):
            names = json.loads(metadata[b"huggingface"])["info"]["features"][title]["names"]
            found[index] = [as_cell(each) for each in names]
    return found


DELIMITERS = ",;\t| "
# The separator and the header are judged by this many lines.
HEAD = 1000

Reader = Callable[[], Iterator[Line]]


def read_jsonl(name: str, content: bytes) -> Table:
    records = []
    for number, line in enumerate(_opener(content)(), start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{name}, line {number} is not a JSON object. "
                'Give each line one, as in: {"file_name": "1.png", "label": "cat"}'
            )
        records.append((number, {as_cell(key): as_cell(value) for key, value in record.items()}))
    header = list(dict.fromkeys(key for _, record in records for key in record))
    lines = [(number, [record.get(key, "") for key in header]) for number, record in records]
    return Table(name, header, lambda: iter(lines), image_columns=pixel_columns(header))


def read_csv(name: str, content: bytes, finder: ImageFinder) -> Table:
    """The separator is the first that sets an image apart: a path, else pixels, else an id."""
    open_text = _opener(content)
    readings: list[tuple[Reader, list[Line]]] = []
    for delimiter in DELIMITERS:
        read: Reader = partial(_lines, name, open_text, delimiter)
        head: list[Line] = []
        with suppress(InputError):  # If this is the separator, the fault comes up again.
            head.extend(islice(read(), HEAD))
        readings.append((read, head))
    attempts: list[Callable[[Reader, list[Line]], Table | None]] = [
        partial(_of_files, name, finder, lambda cell: is_image(cell) and bool(finder.exact(cell))),
        partial(_of_pixels, name),
        partial(_of_files, name, finder, lambda cell: bool(finder.search(cell))),
        partial(_of_files, name, finder, is_image),
    ]
    for attempt in attempts:
        for read, head in readings:
            if table := attempt(read, head):
                return table
    if all(len(cells) == 1 for _, cells in readings[0][1][1:]) and any(
        is_image(c[0]) for _, c in readings[0][1]
    ):
        raise NoExamples(f"{name} lists images but no labels. Each line needs both, as in: cats/1.png,cat")
    raise NoExamples(
        f"{name} does not list images and labels. Each line needs both, as in: cats/1.png,cat. "
        "An id in place of a path must name an image in or below the table's folder."
    )


def _opener(content: bytes) -> Callable[[], io.TextIOWrapper]:
    utf8 = decode(content).encode()  # Each StringIO would hold a copy of four bytes a letter.
    return lambda: io.TextIOWrapper(io.BytesIO(utf8), "utf-8", newline="")


def _lines(name: str, open_text: Callable[[], io.TextIOWrapper], delimiter: str) -> Iterator[Line]:
    reader = csv.reader(open_text(), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith("```"):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{name}, line {reader.line_num}: {error}. Look for an unclosed quote.") from None


def _of_files(
    name: str, finder: ImageFinder, is_example: Callable[[str], bool], read: Reader, head: list[Line]
) -> Table | None:
    rows = [cells for _, cells in head]
    examples = [i for i, cells in enumerate(rows) if len(cells) > 1 and any(map(is_example, cells))]
    if not examples:
        return None
    # An example with no label, no extension or no file must not pass for a title.
    by_id, below_header = not any(map(is_image, rows[examples[-1]])), False
    for start, cells in enumerate(rows):
        if any(is_image(cell) or finder.exact(cell) for cell in cells):
            return _table(name, read, head, start)
        shared = {
            cell
            for i in examples
            if rows[i] != cells
            for cell, other in zip(cells, rows[i], strict=False)
            if cell and cell == other
        }
        # The titles 0, 1, … of one-hot columns look like labels, and like ids.
        if any(is_image_title(cell) and cell not in shared for cell in cells):
            below_header = len(cells) == len(rows[examples[-1]])
        elif len(cells) > 1 and (shared or start in examples or (by_id and below_header)):
            return _table(name, read, head, start)
    return None


def _of_pixels(name: str, read: Reader, head: list[Line]) -> Table | None:
    for start, (_, cells) in enumerate(head):
        if len(cells) > 1 and (columns := pixel_columns(cells)):
            return replace(_table(name, read, head, start + 1), image_columns=columns)
        if is_bare_pixels(cells):
            if is_image_title(cells[0]) and not mentions_label(cells[0]):
                return None
            # pandas numbers the columns that have no names.
            start += cells == [str(i) for i in range(len(cells))] and start + 1 < len(head)
            table = _table(name, read, head, start)
            width = len(table.header)
            label = label_end(name, width, (row for _, row in table.lines()))
            return replace(table, header=[""] * width, image_columns=[i for i in range(width) if i != label])
        if any(map(is_image, cells)):
            break
    return None


def _header(above: list[list[str]]) -> list[str]:
    """The last line of several cells, unless that is a row of units below known titles."""
    lines = [cells for cells in reversed(above) if sum(map(bool, cells)) > 1]
    titled = (
        c for c in lines if len(c) >= len(lines[0]) and any(is_image_title(t) or mentions_label(t) for t in c)
    )
    return next(titled, lines[0] if lines else [])


def _table(name: str, read: Reader, head: list[Line], start: int) -> Table:
    above = [cells for _, cells in head[:start]]
    header = _header(above)
    width = max(len(header or head[start][1]), 2)

    def lines() -> Iterator[Line]:
        for number, cells in islice(read(), start, None):
            if len(cells) > width:
                raise InputError(
                    f"{name}, line {number} has {len(cells)} cells, not {width}. "
                    "Quote any that holds a separator."
                )
            if cells != header:
                yield number, cells + [""] * (width - len(cells))

    return Table(name, header or [""] * width, lines, passed_over=[", ".join(cells[:8]) for cells in above])
