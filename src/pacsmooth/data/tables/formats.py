"""Opening CSV, JSON Lines and Parquet files as a `Table`, and finding their header and columns of pixels.

Only Parquet needs more than the standard library, and pyarrow is imported when such a file is opened.
"""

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

from pacsmooth.data import limits
from pacsmooth.data.names import Part, is_image, part_of, quoted, words
from pacsmooth.data.tables.image_finder import ImageFinder
from pacsmooth.data.tables.table import (
    PATH_WORDS,
    ColumnRoles,
    Line,
    NoExamplesError,
    Table,
    as_cell,
    flag_advice,
    is_image_title,
    mentions_label,
)
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import decode_text

_DELIMITERS = ",;\t| "
# A CSV file's delimiter and header are judged by its head, which has this many lines.
_HEAD_LINES = 1000
_PARQUET_BATCH_ROWS = 256
# Without titles that say so, fewer numbers than an 8×8 image has are not taken for pixels.
_FEWEST_UNNAMED_PIXELS = 64
_PIXEL_TITLE = re.compile(r"(?:pixel|pix|px)[ _.-]?([0-9]{1,9})(?:[ _.x-]([0-9]{1,9}))?", re.IGNORECASE)
_NUMBERED_TITLE = re.compile(r"(?:[a-z]{0,7}[ _.-]?)([0-9]{1,9})(?:[_x]([0-9]{1,9}))?", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?[0-9]+(?:[.,][0-9]*)?(?:[eE][+-]?[0-9]+)?")

# A line reader reads a CSV file from its start, under one delimiter.
_LineReader = Callable[[], Iterator[Line]]


def open_table(name: str, content: Path | bytes, finder: ImageFinder, roles: ColumnRoles) -> Table:
    """Open a table file from its path or its bytes: as Parquet or JSON Lines if so named, and else as CSV.

    `finder` looks up image files, by which a CSV file's delimiter and header are recognised. `roles` names
    the columns that the user wants ignored.
    """
    if name.lower().endswith(".parquet"):
        return _open_parquet(name, content, roles)
    if isinstance(content, Path):
        size = content.stat().st_size
        limits.check_bytes(f"{name} takes", size, limits.MAX_CSV_BYTES, "List fewer images.")
        content = content.read_bytes()
    if name.lower().endswith((".jsonl", ".ndjson")):
        return _open_jsonl(name, content)
    return _open_csv(name, content, finder)


def open_table_file(path: Path, roles: ColumnRoles) -> tuple[Table, ImageFinder, Part | None]:
    """Open a table file, and return (table, finder of the images in its folder, split in its name or None).

    The split is "train" for train.csv, for example. `roles` names the columns that the user wants ignored.
    """
    finder = ImageFinder.on_disk(path.parent)
    return open_table(str(path), path, finder, roles), finder, part_of(path.stem)


def pixel_image_size(name: str, titles: Sequence[str], count: int) -> tuple[int, int]:
    """Return the height and width of a grey image of `count` pixels, in columns with these titles.

    The image must be square, unless the titles give each pixel's row and column.
    """
    numbers = list(_numbers_in_titles(titles, _NUMBERED_TITLE).values())
    if len(set(numbers)) < len(numbers):
        raise InputError(f"{name}: two columns of pixels have the same number. Number them in reading order.")
    if len(numbers) == count and all(len(each) == 2 for each in numbers):
        height, width = (len(set(axis)) for axis in zip(*numbers, strict=True))
    else:
        height = width = math.isqrt(count)
    if height * width != count or not count:
        raise InputError(
            f"{name}: {count:,} values do not make a square grey image, so their size and the order of "
            "their channels are unclear. Save them as an .npz, with images of shape (n, H, W, C)."
        )
    return height, width


def _pixel_columns(header: Sequence[str]) -> list[int]:
    """Return the indices of the columns that hold pixels, in reading order, or [] if there are none.

    Those are `pixel0` and so on, many numbered columns beside a label, or one column `pixels`.
    """
    numbers = _numbers_in_titles(header, _PIXEL_TITLE)
    if len(numbers) < 4:
        if any(PATH_WORDS.intersection(words(title)) and "id" not in words(title) for title in header):
            return []
        numbers = _numbers_in_titles(header, _NUMBERED_TITLE)
        # With no label beside them, numbered columns are one-hot labels.
        if len(numbers) < _FEWEST_UNNAMED_PIXELS or not any(map(mentions_label, header)):
            return [i for i, title in enumerate(header) if title.lower() == "pixels"][:1]
    return sorted(numbers, key=numbers.__getitem__)


def _numbers_in_titles(header: Sequence[str], pattern: re.Pattern[str]) -> dict[int, tuple[int, ...]]:
    """Return by column index the numbers in each matching title: a pixel's number, or row and column."""
    matches = ((i, pattern.fullmatch(title)) for i, title in enumerate(header))
    return {i: tuple(int(n) for n in match.groups() if n) for i, match in matches if match}


def _open_parquet(name: str, content: Path | bytes, roles: ColumnRoles) -> Table:
    """Open a Parquet file as a table, which may hold the image files themselves, as Hugging Face's do."""

    def read_records(titles: list[str], batch_rows: int = _PARQUET_BATCH_ROWS) -> Iterator[dict[str, Any]]:
        """Yield each row of the Parquet file as a dict of these columns."""
        with _parquet_file(name, content) as file:
            for batch in file.iter_batches(batch_rows, columns=titles, use_threads=False):
                yield from batch.to_pylist()

    with _parquet_file(name, content) as file:
        header, metadata = file.schema_arrow.names, file.schema_arrow.metadata or {}
    if len(set(header)) < len(header):
        raise InputError(f"{name} has two columns of one name. Rename one.")
    first = next(read_records(header, 1), {})
    files = [title for title in first if _holds_file(first[title])]
    images = _image_file_column(name, [title for title in files if not roles.ignores(title)])
    unread = [title for title in files if title in images or roles.ignores(title)]

    def read_lines() -> Iterator[Line]:
        """Yield (row number, cells as text) for each row, without reading the image files."""
        records = read_records([title for title in header if title not in unread])
        for number, record in enumerate(records, start=1):
            yield number, [as_cell(_unwrapped(record.get(title), "path")) for title in header]

    def read_image_files() -> Iterator[bytes]:
        """Yield the bytes of each row's image file, which are empty if the row has none."""
        return (_unwrapped(record[images[0]], "bytes") or b"" for record in read_records(images))

    return Table(
        name,
        header,
        read_lines,
        unit="row",
        image_columns=[header.index(title) for title in images] or _pixel_columns(header),
        image_files=read_image_files if images else None,
        value_names=_hugging_face_class_names(header, metadata),
    )


@contextmanager
def _parquet_file(name: str, content: Path | bytes) -> Iterator[Any]:
    """Provide pyarrow's ParquetFile for a block. Damage, or a missing pyarrow, raises InputError."""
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
            raise  # The fault is the system's, and not the file's.
        raise InputError(f"{name} is damaged, or is not Parquet ({error}). Copy it again.") from None


def _unwrapped(value: Any, key: str) -> Any:
    """Return `value[key]` if the value is a dict with that key, and otherwise the value itself.

    Hugging Face stores an image as a dict of its "bytes" and its "path", of which either may be missing.
    """
    return value.get(key) if isinstance(value, dict) and key in value else value


def _holds_file(value: Any) -> bool:
    """Return whether a Parquet cell holds a binary file. Some writers store text as bytes too."""
    content = _unwrapped(value, "bytes")
    return isinstance(content, bytes) and b"\0" in content


def _image_file_column(name: str, titles: list[str]) -> list[str]:
    """Return as a list the one title that holds the images, among the `titles` of columns that hold files.

    The list is empty if `titles` is. InputError is raised if the choice is unclear.
    """
    chosen = titles if len(titles) < 2 else [title for title in titles if is_image_title(title)]
    if titles and len(chosen) != 1:
        raise InputError(
            f"{name}: {quoted(titles)} all hold files. Leave out the others with {flag_advice('ignore')}."
        )
    return chosen


def _hugging_face_class_names(header: list[str], metadata: dict[bytes, bytes]) -> dict[int, list[str]]:
    """Return by column index the class names that Hugging Face stores in a Parquet file's metadata."""
    by_column = {}
    for index, title in enumerate(header):
        with suppress(KeyError, TypeError, ValueError):
            names = json.loads(metadata[b"huggingface"])["info"]["features"][title]["names"]
            by_column[index] = [as_cell(each) for each in names]
    return by_column


def _open_jsonl(name: str, content: bytes) -> Table:
    """Open a JSON Lines file as a table, with a column for each key that any of its objects has."""
    records = []
    for number, line in enumerate(_text_opener(content)(), start=1):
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
    return Table(name, header, lambda: iter(lines), image_columns=_pixel_columns(header))


def _open_csv(name: str, content: bytes, finder: ImageFinder) -> Table:
    """Open a CSV file as a table, finding its delimiter and header, or raise NoExamplesError.

    The delimiter is the first that sets an image apart: its path, or else its pixels, or else its id.
    """
    open_text = _text_opener(content)
    parses: list[tuple[_LineReader, list[Line]]] = []
    for delimiter in _DELIMITERS:
        read_lines: _LineReader = partial(_csv_lines, name, open_text, delimiter)
        head: list[Line] = []
        with suppress(InputError):  # If this is the right delimiter, the error comes up again.
            head.extend(islice(read_lines(), _HEAD_LINES))
        parses.append((read_lines, head))
    attempts: list[Callable[[_LineReader, list[Line]], Table | None]] = [
        partial(_as_table_of_files, name, finder, lambda cell: is_image(cell) and bool(finder.exact(cell))),
        partial(_as_table_of_pixels, name),
        partial(_as_table_of_files, name, finder, lambda cell: bool(finder.search(cell))),
        partial(_as_table_of_files, name, finder, is_image),
    ]
    for attempt in attempts:
        for read_lines, head in parses:
            if table := attempt(read_lines, head):
                return table
    by_commas = [cells for _, cells in parses[0][1]]
    if all(len(cells) == 1 for cells in by_commas[1:]) and any(is_image(cells[0]) for cells in by_commas):
        raise NoExamplesError(
            f"{name} lists images but no labels. Each line needs both, as in: cats/1.png,cat"
        )
    raise NoExamplesError(
        f"{name} does not list images and labels. Each line needs both, as in: cats/1.png,cat. "
        "An id in place of a path must name an image in or below the table's folder."
    )


def _text_opener(content: bytes) -> Callable[[], io.TextIOWrapper]:
    """Decode a file's bytes once, and return a function that opens a fresh text stream over them."""
    utf8 = decode_text(content).encode()  # Each StringIO would hold a copy of four bytes a letter.
    return lambda: io.TextIOWrapper(io.BytesIO(utf8), "utf-8", newline="")


def _csv_lines(name: str, open_text: Callable[[], io.TextIOWrapper], delimiter: str) -> Iterator[Line]:
    """Yield (line number, stripped cells) for each CSV row, without empty rows and trailing empty cells."""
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


def _as_table_of_files(
    name: str,
    finder: ImageFinder,
    names_image: Callable[[str], bool],
    read_lines: _LineReader,
    head: list[Line],
) -> Table | None:
    """Return the CSV file `name` as a table that lists image files, or None if its first lines list none.

    `head` holds those lines, and `read_lines` reads all. `names_image` tells whether a cell names an image,
    and `finder` looks up paths. The lines above the first example are the table's heading.
    """
    rows = [cells for _, cells in head]
    examples = [i for i, cells in enumerate(rows) if len(cells) > 1 and any(map(names_image, cells))]
    if not examples:
        return None
    # An example with no label, no extension or no file must not pass for a title.
    lists_ids, is_below_header = not any(map(is_image, rows[examples[-1]])), False
    for start, cells in enumerate(rows):
        if any(is_image(cell) or finder.exact(cell) for cell in cells):
            return _csv_table(name, read_lines, head, start)
        shared = {
            cell
            for i in examples
            if rows[i] != cells
            for cell, other in zip(cells, rows[i], strict=False)
            if cell and cell == other
        }
        # The titles 0, 1, … of one-hot columns look like labels, and like ids.
        if any(is_image_title(cell) and cell not in shared for cell in cells):
            is_below_header = len(cells) == len(rows[examples[-1]])
        elif len(cells) > 1 and (shared or start in examples or (lists_ids and is_below_header)):
            return _csv_table(name, read_lines, head, start)
    return None


def _as_table_of_pixels(name: str, read_lines: _LineReader, head: list[Line]) -> Table | None:
    """Return the CSV file `name` as a table with an image's pixels in each row, or None if it is not one.

    That is judged by its first lines, `head`. `read_lines` reads all its lines.
    """
    for start, (_, cells) in enumerate(head):
        if len(cells) > 1 and (columns := _pixel_columns(cells)):
            return replace(_csv_table(name, read_lines, head, start + 1), image_columns=columns)
        # With no header, a row of many numbers may be an image with its label at one end.
        if len(cells) > _FEWEST_UNNAMED_PIXELS and all(map(_NUMBER.fullmatch, cells[1:-1])):
            if is_image_title(cells[0]) and not mentions_label(cells[0]):
                return None
            # pandas numbers the columns that have no names.
            is_header = cells == [str(i) for i in range(len(cells))] and start + 1 < len(head)
            table = _csv_table(name, read_lines, head, start + 1 if is_header else start)
            width = len(table.header)
            label = _untitled_label_column(name, width, (row for _, row in table.lines()))
            return replace(table, header=[""] * width, image_columns=[i for i in range(width) if i != label])
        if any(map(is_image, cells)):
            break
    return None


def _untitled_label_column(name: str, width: int, rows: Iterable[Sequence[str]]) -> int:
    """Return 0 or `width` − 1: the end of these rows of pixels that holds their labels.

    That is the end with text, or else the end that varies, as a corner of the images seldom does.
    """
    pairs = {(row[0], row[-1]) for row in rows}
    ends = {0: {first for first, _ in pairs}, width - 1: {last for _, last in pairs}}
    with_text = [end for end, values in ends.items() if not all(map(_NUMBER.fullmatch, values))]
    chosen = with_text or [end for end, values in ends.items() if len(values) > 1]
    if len(chosen) != 1:
        raise InputError(
            f"{name}: the labels could be in the first or the last column. "
            "Add a header that names them 'label', and the pixels 'pixel0', 'pixel1' and so on."
        )
    return chosen[0]


def _csv_table(name: str, read_lines: _LineReader, head: list[Line], start: int) -> Table:
    """Return the table whose examples begin at `head[start]`, with its header taken from the lines above."""
    above = [cells for _, cells in head[:start]]
    header = _choose_header(above)
    width = max(len(header or head[start][1]), 2)

    def read_padded_lines() -> Iterator[Line]:
        """Yield (line number, cells padded to the table's width) for each example. Headers are skipped."""
        for number, cells in islice(read_lines(), start, None):
            if len(cells) > width:
                raise InputError(
                    f"{name}, line {number} has {len(cells)} cells, not {width}. "
                    "Quote any that holds a separator."
                )
            if cells != header:
                yield number, cells + [""] * (width - len(cells))

    heading_lines = [", ".join(cells[:8]) for cells in above]
    return Table(name, header or [""] * width, read_padded_lines, heading_lines=heading_lines)


def _choose_header(above: list[list[str]]) -> list[str]:
    """Return the header among the lines above the first example, or [] if none has several cells.

    That is the last line of several cells, unless that line is a row of units below known titles.
    """
    lines = [cells for cells in reversed(above) if sum(map(bool, cells)) > 1]
    for cells in lines:
        if len(cells) >= len(lines[0]) and any(
            is_image_title(cell) or mentions_label(cell) for cell in cells
        ):
            return cells
    return lines[0] if lines else []
