"""A table of examples, whichever format it came in, and the ids in its cells. Standard library only."""

import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, Self

from pacsmooth.data.names import part_of, some, words
from pacsmooth.runtime.errors import InputError

# A column's role, as the user declares it or as its title says. Standard library only.

# These words take the place of a column's title: for the paths and the order of the files, and as a `group`.
FOLDERS, NAMES, ORDER = "folders", "names", "order"
AUTO, NONE = "auto", "none"

INDIVIDUALS = ("patient", "subject", "person")
_NOUNS = "|".join([*INDIVIDUALS, "lesion", "case", "study", "video", "session", "group"])
_ID = " ?(?:u?ids?|instance uid|no|nr|num|number|code|name)"
_GROUP_TITLE = re.compile(rf"(?:source |id )?({_NOUNS})s?(?:{_ID})?|.+ ({_NOUNS}) ?ids?")
_NUMBERED = re.compile(
    rf"(?<![a-z])({_NOUNS}|sub|ses)s?(?:{_ID})? ?((?=[a-f]*\d)[0-9a-f]{{8,}}\b|[a-z]{{0,3}}\d+)"
)
# The Brain Imaging Data Structure abbreviates two of the nouns.
_ABBREVIATIONS = {"sub": "subject", "ses": "session"}

# In order of precedence.
LABEL_WORDS = ("label", "labels", "class", "category", "target", "y")
_LABEL_FORMS = {"name", "names", "id", "idx", "index", "number", "num", "no", "code", "text", "str", "int"}
_LABEL_FORMS |= {"true", "gt", "value", "encoded"}
_GUESS_WORDS = {"pred", "predicted", "prediction", "pseudo"}
PATH_WORDS = {"path", "file", "filename", "filepath", "image", "img"}
_IMAGE_WORDS = PATH_WORDS | {"id", "name", "code", "paths", "files", "filenames", "filepaths", "images"}
_NEVER_LABELS = {"x", "y", "w", "h", "width", "height", "min", "max", "xmin", "xmax", "ymin", "ymax", "bbox"}
_NEVER_LABELS |= {"x1", "x2", "y1", "y2", "caption", "description", "prompt", "objects", "unnamed"}
_NEVER_LABELS |= {"remark", "remarks", "comment", "comments"}


@dataclass(frozen=True)
class Roles:
    """The columns that the user has named. `split` may end in `=VALUE`, which marks the test rows."""

    label: str | None = None
    split: str | None = None
    group: str | None = None
    ignore: tuple[str, ...] = ()

    @classmethod
    def of(cls, source: Any) -> Self:
        """The roles in a source's settings, or in a command's flags."""
        return cls(source.label, source.split, source.group, tuple(source.ignore))

    @property
    def group_title(self) -> str | None:
        return None if self.group in (AUTO, NONE) else self.group

    @property
    def split_title(self) -> str:
        return (self.split or "").partition("=")[0]

    @property
    def label_level(self) -> int | None:
        """The level of folders that `label` names, as in "folder 2". Plain "folders" is the outermost."""
        match = re.fullmatch(r"folders? ?([1-9]?)", self.label or "")
        return match and int(match[1] or 1)

    def ignores(self, title: str) -> bool:
        return any(is_titled(title, each) for each in self.ignore)

    def declares(self, title: str) -> bool:
        """Whether the user has given this column any role, or none."""
        declared = (self.label, self.split_title, self.group_title, *self.ignore)
        return any(is_titled(title, each) for each in declared if each)

    def check(self, source: str, titles: Sequence[str]) -> None:
        """Refuse a role for a column that the source lacks."""
        wanted = [("label", None if self.label_level else self.label), ("split", self.split_title)]
        wanted += [("ignore", each) for each in self.ignore if each not in (FOLDERS, NAMES, ORDER)]
        for role, name in wanted:
            if name and not any(is_titled(title, name) for title in titles):
                found = f"It has {some(titles, 12)}" if titles else "It has no columns to choose from"
                raise InputError(f"{source} has no column '{name}' for {flag(role, name)}. {found}.")


def flag(role: str, *columns: str) -> str:
    """The words with which a message tells the user to declare a column's role."""
    return f"--{role} {shlex.join(columns) or 'COLUMN'} (in a config, the source's `{role}`)"


def plain_title(title: str) -> str:
    """One spelling of a title, whatever its case and spacing, and whichever part it is for."""
    found = words(title)
    return "".join([word for word in found if not part_of(word)] or found)


def is_titled(title: str, name: str) -> bool:
    """Whether the name that a user typed means the column with this title."""
    return "".join(words(name)) in ("".join(words(title)), plain_title(title))


def group_noun(title: str) -> str | None:
    """What a title such as `PatientID` or `source_video` names one of. `patient_age` names nothing."""
    match = _GROUP_TITLE.fullmatch(" ".join(word for word in words(title) if not part_of(word)))
    return match and (match[1] or match[2])


@lru_cache(maxsize=4096)
def ids_in_name(name: str) -> dict[str, str]:
    """The id that follows each noun in a file's or a folder's name, as in `patient12_img3` or `sub-01`."""
    return {_ABBREVIATIONS.get(noun, noun): id_ for noun, id_ in _NUMBERED.findall(" ".join(words(name)))}


def is_label_title(title: str) -> bool:
    """As `label` is."""
    return " ".join(words(title)) in LABEL_WORDS


def mentions_label(title: str) -> bool:
    """As `class_name` and `true_label` do, but not `class_weight`, `center_y` or `predicted_label`."""
    found = words(title)
    while found and found[-1] in _LABEL_FORMS:
        found.pop()
    if not found or not _GUESS_WORDS.isdisjoint(found):
        return False
    return found[-1] in LABEL_WORDS and (found[-1] != "y" or found in (["y"], ["true", "y"]))


def is_image_title(title: str) -> bool:
    """As `filename`, `id` and `image_id` are."""
    return bool(words(title)) and _IMAGE_WORDS.issuperset(words(title))


def is_never_label(title: str) -> bool:
    """Geometry, free text, and the row numbers that pandas writes."""
    found = [word for word in words(title) if not word.isdigit()]
    return bool(found) and _NEVER_LABELS.issuperset(found)


# A row's number in its file, and its cells.
Line = tuple[int, list[str]]

NO_LABEL = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?", "-"}
NO_LABEL |= {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux"), False),
}
# A column's title, and cells of it by their examples' positions.
Piece = tuple[str, Iterable[tuple[int, str]]]

_BLANKS = {blank.casefold() for blank in NO_LABEL} | {"none", "unknown", "missing", "<na>", "n.a.", "--", "."}
_WHOLE = re.compile(r"[+-]?\d+([.,]0*)?|[+-]?\d([.,]\d+)?e\+\d\d")
_THOUSANDS = re.compile(r"\d{1,3}([,. '’]\d{3})+([.,]0{1,2})?")


class NoExamples(InputError):
    """A file that lists no images. In a folder it is some other table, and no fault."""


@dataclass(frozen=True, eq=False)
class Column:
    index: int
    title: str
    cells: list[str]

    @property
    def name(self) -> str:
        return self.title or f"column {self.index + 1}"

    @cached_property
    def values(self) -> list[str]:
        return list(dict.fromkeys(self.cells))

    @cached_property
    def truths(self) -> list[bool] | None:
        """Its cells as booleans, if all are."""
        if any(truth_of(value) is None for value in self.values):
            return None
        true = set(filter(truth_of, self.values))
        return [cell in true for cell in self.cells]


@dataclass(frozen=True)
class Table:
    name: str
    # One title for each column, empty where it has none.
    header: list[str]
    # Reads the rows afresh, each as wide as the header: a table of pixels is too large to keep as text.
    lines: Callable[[], Iterator[Line]]
    unit: str = "line"
    # Titles above the header, and the header.
    passed_over: list[str] = field(default_factory=list)
    # The columns of pixels, in reading order; or the one column of image files that `contents` yields.
    image_columns: list[int] = field(default_factory=list)
    contents: Callable[[], Iterator[bytes]] | None = None
    # The names that the file gives to the integers of a column.
    value_names: dict[int, list[str]] = field(default_factory=dict)

    @property
    def titles(self) -> list[str]:
        """What messages and flags call each column that does not hold the images themselves."""
        taken = set(self.image_columns)
        return [Column(i, title, []).name for i, title in enumerate(self.header) if i not in taken]

    def where(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def read_columns(self) -> tuple[list[int], list[Column]]:
        """The rows' numbers, and every column that does not hold the images themselves."""
        taken = set(self.image_columns)
        columns = [Column(i, title, []) for i, title in enumerate(self.header) if i not in taken]
        numbers = []
        for number, cells in self.lines():
            numbers.append(number)
            for column in columns:
                column.cells.append(cells[column.index])
        if not numbers:
            raise NoExamples(f"{self.name} has no rows. Give it a row for each example.")
        return numbers, columns


def truth_of(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _TRUTHS.get(cell.lower())


def names_of(columns: Sequence[Column], shown: int = 6) -> str:
    return some([column.name for column in columns], shown)


def as_cell(value: object) -> str:
    """A value of a typed format as a CSV would hold it."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    # JSON can spell half of a surrogate pair, which cannot be printed or stored.
    return "" if value is None else str(value).encode(errors="replace").decode().strip()


def as_id(cell: str) -> str:
    """One spelling of `12`, `12.0` and `012`, or of `P-01` and `p1`. A missing value gives nothing."""
    text = unicodedata.normalize("NFKC", cell).casefold().strip().strip("'\"=")
    if text in _BLANKS:
        return ""
    if _WHOLE.fullmatch(text):
        return format(Decimal(text.replace(",", ".")), "f").partition(".")[0]
    if thousands := _THOUSANDS.fullmatch(text):
        return re.sub(r"\D", "", text.removesuffix(thousands[2] or "")).lstrip("0") or "0"
    # Only between numbers does a separator tell ids apart, as it does 1-23 and 12-3.
    runs = re.findall(r"\d+|[^\W\d_]+", text)
    return "".join(f"{run.lstrip('0') or 0} " if run.isdecimal() else run for run in runs) or text


def gather(pieces: Iterable[Piece], count: int) -> list[Column]:
    """One column for each title, from the pieces that several tables or arrays hold of it."""
    titles: dict[str, str] = {}
    cells: dict[str, list[tuple[int, str]]] = {}
    for title, own in pieces:
        cells.setdefault(titles.setdefault("".join(words(title)), title), []).extend(own)
    return [Column(i, title, _one_each(own, count)) for i, (title, own) in enumerate(cells.items())]


def _one_each(cells: list[tuple[int, str]], count: int) -> list[str]:
    """Two ids that are given to one example are one id from then on."""
    found = [""] * count
    aliases: dict[str, str] = {}

    def settled(cell: str) -> str:
        passed = []
        while as_id(cell) in aliases:
            passed.append(as_id(cell))
            cell = aliases[passed[-1]]
        aliases.update(dict.fromkeys(passed, cell))
        return cell

    for position, cell in cells:
        if not found[position] or not as_id(found[position]):
            found[position] = cell
        elif as_id(cell) and as_id(settled(cell)) != as_id(settled(found[position])):
            aliases[as_id(settled(cell))] = settled(found[position])
    return list(map(settled, found)) if aliases else found
