"""Read published certified accuracies from a user's CSV file, as a spreadsheet may have saved it."""

import csv
import io
import re
from decimal import Decimal
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import decode_text
from pacsmooth.settings.stages import PublishedRow

_EXAMPLE = "name,cite,0,0.5,acr"
_NUMBER = r"\d+(?:[.,]\d*)?|[.,]\d+"
_CITE_TITLE = re.compile(r"(cite|citation|bib|bibtex|ref|reference)?[ _]?(key)?", re.IGNORECASE)
# This matches titles such as 0.5, R = 0.5, "ε=0,5 (%)" or 36/255.
_RADIUS_TITLE = re.compile(rf"[^\d.,-]*({_NUMBER})(?:/([1-9]\d*))?[ (\[%\])]*")
_VALUE = re.compile(rf"({_NUMBER})\s*(%?)")
_CITE_KEY = re.compile(r"(?:\\cite[pt]?\{|@)?([A-Za-z0-9_:./+-]+)\}?")
_BLANKS = {"", "-", "–", "—", "n/a", "na"}

# These are a line's cells, by the titles of their columns.
Cells = dict[str, str]


def read_published(path: str) -> tuple[PublishedRow, ...]:
    """Return a CSV file's published results, each a name, a citation key and certified accuracies by radius.

    Accuracies are returned as fractions. A row may also have `acr`, its average certified radius. Raise
    InputError if the file cannot be read or is ambiguous.
    """
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError:
        raise InputError(f"`published` must be a CSV file, and {path} cannot be read.") from None
    try:
        lines = _parse_csv(decode_text(content))
        if not lines:
            raise InputError("it has no rows below its titles.")
        names = [line.get("name", "") for line in lines]
        repeated = [name for name in names if name and names.count(name) > 1]
        if repeated:
            raise InputError(f"two rows are called '{repeated[0]}'. Give each a name of its own.")
        in_percent = [_is_in_percent(line) for line in lines]
        return tuple(_parse_row(line, any(in_percent)) for line in lines)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse_csv(text: str) -> list[Cells]:
    """Return the cells of each line below the line of titles.

    The separator is the comma, semicolon or tab that sets the title `cite` apart.
    """
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        try:
            rows = [[" ".join(cell.split()) for cell in row] for row in reader if "".join(row).strip()]
        except csv.Error:
            continue
        for index, titles in enumerate(rows):
            if len(titles) > 2 and any(map(_is_cite_title, titles)):
                return [_cells_by_title(titles, row) for row in rows[index + 1 :]]
    raise InputError(f"it needs a line of titles, as in {_EXAMPLE}. Save it as CSV, with such a line.")


def _is_cite_title(title: str) -> bool:
    """Return whether a column's title means the citation key, as "cite" and "BibTeX key" do."""
    return bool(title and _CITE_TITLE.fullmatch(title))


def _cells_by_title(titles: list[str], row: list[str]) -> Cells:
    """Return a row's cells that are not blank, by title. Raise InputError if a cell has no title of its own.

    The citation's column is called `cite`, and the first other column `name`, whatever their titles.
    """
    titles = ["cite" if _is_cite_title(title) else title for title in titles]
    titles[next(index for index, title in enumerate(titles) if title != "cite")] = "name"
    titles += [""] * (len(row) - len(titles))
    filled = [(title, cell) for title, cell in zip(titles, row, strict=False) if cell.lower() not in _BLANKS]
    cells = dict(filled)
    if "" in cells or len(cells) < len(filled):
        raise InputError(
            f"each cell of '{row[0]}' needs a title of its own. Quote any cell that holds a separator."
        )
    return cells


def _accuracy_cells(line: Cells) -> Cells:
    """Return the cells of a line that stand under a radius: all but its name, citation and `acr`."""
    return {title: cell for title, cell in line.items() if title.lower() not in ("name", "cite", "acr")}


def _is_in_percent(line: Cells) -> bool:
    """Return whether a line's accuracies are in percent, as a % sign or a value above 1 shows."""
    return any(
        "%" in title + cell or _parse_number(cell) > 1 for title, cell in _accuracy_cells(line).items()
    )


def _parse_row(line: Cells, file_has_percent: bool) -> PublishedRow:
    """Return a CSV line's published result, with its accuracies as fractions, or raise InputError.

    `file_has_percent` says that some line is in percent. A line that looks like fractions is then refused.
    """
    name, key = line.get("name"), _CITE_KEY.fullmatch(line.get("cite", ""))
    if not (name and key):
        raise InputError(
            f"'{name or next(iter(line.values()), '')}' needs a name, and one BibTeX key under `cite`."
        )
    values = {_parse_radius(title): _parse_number(cell) for title, cell in _accuracy_cells(line).items()}
    if len(values) < len(_accuracy_cells(line)):
        raise InputError("two columns have the same radius. Remove one.")
    is_in_percent = _is_in_percent(line)
    if file_has_percent and not is_in_percent and any(values.values()):
        raise InputError(
            f"other rows are in percent, and '{name}' may be in fractions. Write it in percent, with % signs."
        )
    fractions = {radius: value.scaleb(-2) if is_in_percent else value for radius, value in values.items()}
    if any(value > 1 for value in fractions.values()):
        raise InputError(f"'{name}' has an accuracy above 100%. Give fractions, or percent.")
    return PublishedRow(
        name=name,
        cite=key[1],
        accuracy=tuple((radius, f"{fractions[radius]:f}") for radius in sorted(fractions)),
        acr=next(
            (f"{_parse_number(cell):f}" for title, cell in line.items() if title.lower() == "acr"), None
        ),
    )


def _parse_radius(title: str) -> float:
    """Return the radius in a column's title, such as "R = 0.5" or "36/255", or raise InputError."""
    found = _RADIUS_TITLE.fullmatch(title)
    if not found:
        raise InputError(f"the title '{title}' is no radius. Give only columns such as {_EXAMPLE}.")
    return float(found[1].replace(",", ".")) / int(found[2] or 1)


def _parse_number(cell: str) -> Decimal:
    """Return the number in a cell, or raise InputError. A decimal comma is read, and a % sign is dropped."""
    found = _VALUE.fullmatch(cell)
    if not found:
        raise InputError(
            f"'{cell}' is not one number. Give only columns such as {_EXAMPLE}, with 0.71 or 71%."
        )
    return Decimal(found[1].replace(",", "."))
