"""Tables and their columns: what a cell means, and a column's role as declared or as its title says.

Standard library only.
"""

import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, Self

from pacsmooth.data.names import part_of, quoted, spaced, unspaced, words
from pacsmooth.runtime.errors import InputError

# A line is a row's number in its file, and the row's cells.
Line = tuple[int, list[str]]
# A piece of a column is the column's title, and (position of an example, cell) for some of the examples.
ColumnPiece = tuple[str, Iterable[tuple[int, str]]]

# In --group and --ignore, these words stand for the images' folders, their file names and their order.
FOLDERS, NAMES, ORDER = "folders", "names", "order"
# These two values of --group name no column.
GROUP_AUTO, GROUP_NONE = "auto", "none"

PERSON_NOUNS = ("patient", "subject", "person")
_GROUP_NOUNS = "|".join([*PERSON_NOUNS, "lesion", "case", "study", "video", "session", "group"])
_ID_WORD = " ?(?:u?ids?|instance uid|no|nr|num|number|code|name)"
_GROUP_TITLE = re.compile(rf"(?:source |id )?({_GROUP_NOUNS})s?(?:{_ID_WORD})?|.+ ({_GROUP_NOUNS}) ?ids?")
_NOUN_AND_ID = re.compile(
    rf"(?<![a-z])({_GROUP_NOUNS}|sub|ses)s?(?:{_ID_WORD})? ?((?=[a-f]*\d)[0-9a-f]{{8,}}\b|[a-z]{{0,3}}\d+)"
)
# The Brain Imaging Data Structure abbreviates two of the nouns.
_ABBREVIATIONS = {"sub": "subject", "ses": "session"}

# These titles of labels are in order of precedence.
LABEL_WORDS = ("label", "labels", "class", "category", "target", "y")
_LABEL_FORMS = {"name", "names", "id", "idx", "index", "number", "num", "no", "code", "text", "str", "int"}
_LABEL_FORMS |= {"true", "gt", "value", "encoded"}
_PREDICTION_WORDS = {"pred", "predicted", "prediction", "pseudo"}
PATH_WORDS = {"path", "file", "filename", "filepath", "image", "img"}
_IMAGE_WORDS = PATH_WORDS | {"id", "name", "code", "paths", "files", "filenames", "filepaths", "images"}

# A cell with one of these values holds no label, and one with any of the blanks holds no id.
NO_LABEL = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?", "-"}
NO_LABEL |= {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
_BLANKS = {blank.casefold() for blank in NO_LABEL} | {"none", "unknown", "missing", "<na>", "n.a.", "--", "."}
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux"), False),
}
_WHOLE_NUMBER = re.compile(r"[+-]?\d+([.,]0*)?|[+-]?\d([.,]\d+)?e\+\d\d")
_WITH_THOUSANDS = re.compile(r"\d{1,3}([,. '’]\d{3})+([.,]0{1,2})?")


class NoExamplesError(InputError):
    """A table file lists no images. In a folder, such a file is some other table, and no fault."""


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table: its position, its title (empty if it has none), and its cells as text."""

    index: int
    title: str
    cells: list[str]

    @property
    def name(self) -> str:
        """What messages and flags call the column: its title, or else "column N", counted from 1."""
        return self.title or f"column {self.index + 1}"

    @cached_property
    def values(self) -> list[str]:
        """The column's distinct cells, in the order of their first occurrence."""
        return list(dict.fromkeys(self.cells))

    @cached_property
    def booleans(self) -> list[bool] | None:
        """The column's cells as booleans, or None unless every cell spells true or false."""
        if any(as_boolean(value) is None for value in self.values):
            return None
        true = set(filter(as_boolean, self.values))
        return [cell in true for cell in self.cells]


@dataclass(frozen=True)
class Table:
    """An opened table file, whichever its format: its header, and functions that read its rows."""

    name: str
    # The header has one title for each column, which is empty where the column has none.
    header: list[str]
    # This reads the rows afresh, each as wide as the header. A table of pixels is too large to keep as text.
    lines: Callable[[], Iterator[Line]]
    # What messages call a row: "line" or "row".
    unit: str = "line"
    # The lines above the first example: any titles, and the header.
    heading_lines: list[str] = field(default_factory=list)
    # The columns of pixels, in reading order, or the one column whose files `image_files` yields.
    image_columns: list[int] = field(default_factory=list)
    image_files: Callable[[], Iterator[bytes]] | None = None
    # By a column's index, the names that the file gives to the integers in that column.
    value_names: dict[int, list[str]] = field(default_factory=dict)

    @property
    def titles(self) -> list[str]:
        """What messages and flags call each column that does not hold the images themselves."""
        return [column.name for column in self._empty_columns()]

    def where(self, number: int) -> str:
        """Return the words that locate a row in a message, such as "list.csv, line 17"."""
        return f"{self.name}, {self.unit} {number}"

    def read_columns(self) -> tuple[list[int], list[Column]]:
        """Return the rows' numbers in the file, and every column that does not hold the images themselves."""
        numbers, columns = [], self._empty_columns()
        for number, cells in self.lines():
            numbers.append(number)
            for column in columns:
                column.cells.append(cells[column.index])
        if not numbers:
            raise NoExamplesError(f"{self.name} has no rows. Give it a row for each example.")
        return numbers, columns

    def _empty_columns(self) -> list[Column]:
        """Return a `Column` with no cells for each column that does not hold the images themselves."""
        of_images = set(self.image_columns)
        return [Column(i, title, []) for i, title in enumerate(self.header) if i not in of_images]


@dataclass(frozen=True)
class ColumnRoles:
    """The columns that the user has declared as the labels, the split, the group's ids, or to be ignored."""

    label: str | None = None
    # The split may end in `=VALUE`, which marks the test rows.
    split: str | None = None
    group: str | None = None
    ignore: tuple[str, ...] = ()

    @classmethod
    def of(cls, source: Any) -> Self:
        """Return the user's choice of columns: the `label`, `split`, `group` and `ignore` of `source`."""
        return cls(source.label, source.split, source.group, tuple(source.ignore))

    @property
    def group_title(self) -> str | None:
        """The title of the column to group by, or None if `group` is unset, "auto" or "none"."""
        return None if self.group in (GROUP_AUTO, GROUP_NONE) else self.group

    @property
    def split_title(self) -> str:
        """The title of the declared split column without any `=VALUE`, or "" if none is declared."""
        return (self.split or "").partition("=")[0]

    @property
    def label_level(self) -> int | None:
        """The user's depth of class folders: 1 for `--label folders`, N for `folderN`, or else None."""
        match = re.fullmatch(r"folders? ?([1-9]?)", self.label or "")
        return match and int(match[1] or 1)

    def ignores(self, title: str) -> bool:
        """Return whether the user has asked to ignore the column with this title."""
        return any(title_matches(title, each) for each in self.ignore)

    def declares(self, title: str) -> bool:
        """Return whether the user has named the column with this title in any role, or to be ignored."""
        declared = (self.label, self.split_title, self.group_title, *self.ignore)
        return any(title_matches(title, each) for each in declared if each)

    def check_columns_exist(self, source: str, titles: Sequence[str]) -> None:
        """Raise InputError if a column that `label`, `split` or `ignore` names is not among `titles`."""
        declared = [("label", None if self.label_level else self.label), ("split", self.split_title)]
        declared += [("ignore", each) for each in self.ignore if each not in (FOLDERS, NAMES, ORDER)]
        for role, name in declared:
            if name and not any(title_matches(title, name) for title in titles):
                choices = f"It has {quoted(titles, 12)}" if titles else "It has no columns to choose from"
                raise InputError(f"{source} has no column '{name}' for {flag_advice(role, name)}. {choices}.")


def flag_advice(role: str, *columns: str) -> str:
    """Return advice for a message, such as "--label breed (in a config, the source's `label`)".

    `role` is the flag's name, and `columns` are its values, or else the placeholder COLUMN.
    """
    return f"--{role} {shlex.join(columns) or 'COLUMN'} (in a config, the source's `{role}`)"


def quoted_columns(columns: Sequence[Column]) -> str:
    """Return the names of the first six columns as text for a message, with a count of any others."""
    return quoted([column.name for column in columns], 6)


def canonical_title(title: str) -> str:
    """Return a title in lower case, without spacing or words like `train`: `Groups_train` gives `groups`."""
    return "".join(word for word in words(title) if not part_of(word)) or unspaced(title)


def title_matches(title: str, typed: str) -> bool:
    """Return whether a name that the user typed means a column's title, ignoring case and spacing.

    Words such as `train` may be left off, so `groups` means `Groups_train`.
    """
    return unspaced(typed) in (unspaced(title), canonical_title(title))


def group_noun(title: str) -> str | None:
    """Return the noun, such as "patient", if a title names a group's id as `PatientID` does, or else None.

    `source_video` gives "video", and `patient_age` gives None.
    """
    match = _GROUP_TITLE.fullmatch(" ".join(word for word in words(title) if not part_of(word)))
    return match and (match[1] or match[2])


@lru_cache(maxsize=4096)
def ids_in_name(name: str) -> dict[str, str]:
    """Return by noun the ids in a file's or folder's name, so `patient12_img3` gives {"patient": "12"}."""
    return {_ABBREVIATIONS.get(noun, noun): id_ for noun, id_ in _NOUN_AND_ID.findall(spaced(name))}


def mentions_label(title: str) -> bool:
    """Return whether a title suggests labels, as `label`, `class_name` and `true_label` do.

    `class_weight`, `center_y` and `predicted_label` do not.
    """
    kept = words(title)
    while kept and kept[-1] in _LABEL_FORMS:
        kept.pop()
    if not kept or not _PREDICTION_WORDS.isdisjoint(kept):
        return False
    return kept[-1] in LABEL_WORDS and (kept[-1] != "y" or kept in (["y"], ["true", "y"]))


def is_image_title(title: str) -> bool:
    """Return whether a title only names the image of a row, as `filename`, `id` and `image_id` do."""
    return bool(words(title)) and _IMAGE_WORDS.issuperset(words(title))


def as_boolean(cell: str) -> bool | None:
    """Return the boolean that a cell such as `1`, `0.0`, `true` or `no` spells, or None if it spells none."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _BOOLEANS.get(cell.lower())


def as_cell(value: object) -> str:
    """Return a value from JSON, Parquet or NumPy as the stripped text of a CSV cell. None gives ""."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    # JSON can spell half of a surrogate pair, which cannot be printed or stored.
    return "" if value is None else str(value).encode(errors="replace").decode().strip()


def as_id(cell: str) -> str:
    """Return one spelling of an id, the same for `12`, `12.0` and `012`, and for `P-01` and `p1`.

    A cell that marks a missing value gives "".
    """
    text = unicodedata.normalize("NFKC", cell).casefold().strip().strip("'\"=")
    if text in _BLANKS:
        return ""
    if _WHOLE_NUMBER.fullmatch(text):
        return format(Decimal(text.replace(",", ".")), "f").partition(".")[0]
    if thousands := _WITH_THOUSANDS.fullmatch(text):
        return re.sub(r"\D", "", text.removesuffix(thousands[2] or "")).lstrip("0") or "0"
    # Only between numbers does a separator tell ids apart, as it does 1-23 and 12-3.
    runs = re.findall(r"\d+|[^\W\d_]+", text)
    return "".join(f"{run.lstrip('0') or 0} " if run.isdecimal() else run for run in runs) or text


def merge_columns(pieces: Iterable[ColumnPiece], count: int) -> list[Column]:
    """Return one column of `count` cells for each title, from pieces of (title, pairs of row index and cell).

    Titles match whatever their case and spacing, and a row that no piece covers gets "".
    """
    titles: dict[str, str] = {}
    by_title: dict[str, list[tuple[int, str]]] = {}
    for title, cells in pieces:
        by_title.setdefault(titles.setdefault(unspaced(title), title), []).extend(cells)
    return [Column(i, title, _merge_cells(cells, count)) for i, (title, cells) in enumerate(by_title.items())]


def _merge_cells(cells: list[tuple[int, str]], count: int) -> list[str]:
    """Return one cell for each of `count` examples from (position, cell) pairs, with "" where there is none.

    Two ids that are given to one example become one id throughout the column.
    """
    merged = [""] * count
    aliases: dict[str, str] = {}

    def resolve_alias(cell: str) -> str:
        """Return the id that stands for all ids merged with `cell`, by union-find with path compression."""
        chain = []
        while as_id(cell) in aliases:
            chain.append(as_id(cell))
            cell = aliases[chain[-1]]
        aliases.update(dict.fromkeys(chain, cell))
        return cell

    for position, cell in cells:
        if not merged[position] or not as_id(merged[position]):
            merged[position] = cell
        elif as_id(cell) and as_id(resolve_alias(cell)) != as_id(resolve_alias(merged[position])):
            aliases[as_id(resolve_alias(cell))] = resolve_alias(merged[position])
    return list(map(resolve_alias, merged)) if aliases else merged
