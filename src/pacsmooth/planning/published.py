"""Published certified accuracies, from a user's CSV file as a spreadsheet may have saved it."""

import csv
import io
import re
from decimal import Decimal
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import decode_text
from pacsmooth.settings.stages import PublishedRow

EXAMPLE = "name,cite,0,0.5,acr"
NUMBER = r"\d+(?:[.,]\d*)?|[.,]\d+"
CITE_TITLE = re.compile(r"(cite|citation|bib|bibtex|ref|reference)?[ _]?(key)?", re.IGNORECASE)
# Such as 0.5, R = 0.5, "ε=0,5 (%)" or 36/255.
RADIUS_TITLE = re.compile(rf"[^\d.,-]*({NUMBER})(?:/([1-9]\d*))?[ (\[%\])]*")
VALUE = re.compile(rf"({NUMBER})\s*(%?)")
KEY = re.compile(r"(?:\\cite[pt]?\{|@)?([A-Za-z0-9_:./+-]+)\}?")
BLANKS = {"", "-", "–", "—", "n/a", "na"}

# A line's cells, by the titles of their columns.
Cells = dict[str, str]


def read_published(path: str) -> tuple[PublishedRow, ...]:
    """The rows of a file with a name, a citation key, and a value for each radius and perhaps `acr`."""
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError:
        raise InputError(f"`published` must be a CSV file, and {path} cannot be read.") from None
    try:
        lines = _lines(decode_text(content))
        if not lines:
            raise InputError("it has no rows below its titles.")
        names = [line.get("name", "") for line in lines]
        repeated = [name for name in names if name and names.count(name) > 1]
        if repeated:
            raise InputError(f"two rows are called '{repeated[0]}'. Give each a name of its own.")
        in_percent = [_is_in_percent(line) for line in lines]
        return tuple(_row(line, own, any(in_percent)) for line, own in zip(lines, in_percent, strict=True))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _lines(text: str) -> list[Cells]:
    """Those below the titles. The separator is the one that sets the title `cite` apart."""
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        try:
            rows = [[" ".join(cell.split()) for cell in row] for row in reader if "".join(row).strip()]
        except csv.Error:
            continue
        for index, titles in enumerate(rows):
            if len(titles) > 2 and any(map(_is_cite_title, titles)):
                return [_by_title(titles, row) for row in rows[index + 1 :]]
    raise InputError(f"it needs a line of titles, as in {EXAMPLE}. Save it as CSV, with such a line.")


def _is_cite_title(title: str) -> bool:
    return bool(title and CITE_TITLE.fullmatch(title))


def _by_title(titles: list[str], row: list[str]) -> Cells:
    """The first column beside the citation's is the name, whatever its title. Blank cells are left out."""
    titles = ["cite" if _is_cite_title(title) else title for title in titles]
    titles[next(index for index, title in enumerate(titles) if title != "cite")] = "name"
    titles += [""] * (len(row) - len(titles))
    filled = [(title, cell) for title, cell in zip(titles, row, strict=False) if cell.lower() not in BLANKS]
    cells = dict(filled)
    if "" in cells or len(cells) < len(filled):
        raise InputError(
            f"each cell of '{row[0]}' needs a title of its own. Quote any cell that holds a separator."
        )
    return cells


def _accuracies(line: Cells) -> Cells:
    return {title: cell for title, cell in line.items() if title.lower() not in ("name", "cite", "acr")}


def _is_in_percent(line: Cells) -> bool:
    return any("%" in title + cell or _number(cell) > 1 for title, cell in _accuracies(line).items())


def _row(line: Cells, is_in_percent: bool, has_percent: bool) -> PublishedRow:
    """`has_percent` says whether any row of the file is in percent."""
    name, key = line.get("name"), KEY.fullmatch(line.get("cite", ""))
    if not (name and key):
        raise InputError(
            f"'{name or next(iter(line.values()), '')}' needs a name, and one BibTeX key under `cite`."
        )
    values = {_radius(title): _number(cell) for title, cell in _accuracies(line).items()}
    if len(values) < len(_accuracies(line)):
        raise InputError("two columns have the same radius. Remove one.")
    if has_percent and not is_in_percent and any(values.values()):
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
        acr=next((f"{_number(cell):f}" for title, cell in line.items() if title.lower() == "acr"), None),
    )


def _radius(title: str) -> float:
    found = RADIUS_TITLE.fullmatch(title)
    if not found:
        raise InputError(f"the title '{title}' is no radius. Give only columns such as {EXAMPLE}.")
    return float(found[1].replace(",", ".")) / int(found[2] or 1)


def _number(cell: str) -> Decimal:
    found = VALUE.fullmatch(cell)
    if not found:
        raise InputError(
            f"'{cell}' is not one number. Give only columns such as {EXAMPLE}, with 0.71 or 71%."
        )
    return Decimal(found[1].replace(",", "."))
