"""Which images a source itself calls related: by a column, an array, its folders or its files' names."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pacsmooth.data.collection import Collection
from pacsmooth.data.details import Details, as_id
from pacsmooth.data.groups import group_titles as titles
from pacsmooth.data.groups.group_paths import folder_levels, is_fixed_by, named_in_files, named_in_folders
from pacsmooth.data.groups.group_titles import names_a_group
from pacsmooth.data.names import is_image, some, words
from pacsmooth.data.tables.table import Column
from pacsmooth.data.tables.titles import is_image_title
from pacsmooth.runtime.errors import InputError

__all__ = ["Relation", "named_groups", "names_a_group"]

# So few values may be the arms of a trial, whatever their title.
FEW = 3
# Up to this many values are categories, unless something else says that they are ids.
CATEGORIES = 10
# So are up to this many, if each has more than this many images.
LARGE = 50
NONE = "`--group none` (in a config, the source's `group`)"
_ROW_TITLES = {"index", "idx", "unnamed", "row", "column", "no", "nr", "number"}
_RECORDING = re.compile(r"\.(mp4|avi|mov|mkv|webm|nii|nii\.gz|dcm|svs)$|youtu\.?be|vimeo", re.IGNORECASE)
_MEASURED = re.compile(
    r"[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?|[+-]?[\d.,]+ ?(%|[cmk]?m|px|k?g|m?s|[kmg]b)|\d+ ?[x×] ?\d+"  # Sizes
    r"|(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?:\d\d)([ t:].*)?"  # Dates and times.
    r"|[\[{(].*|https?:.*|(\S+ ){3}.*",  # Boxes, links and sentences.
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Relation:
    # Fits in the sentence "Images with the same {title} count once".
    title: str
    # One for each example, in canonical order. Equal means related.
    ids: NDArray[np.int64]
    # The collection's notes, less the mention of its columns as unused.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class _Clue:
    """A column, a level of folders or a piece of the files' names."""

    column: Column
    origin: Literal["column", "folders", "files"]

    @cached_property
    def noun(self) -> str | None:
        return titles.noun_of(self.column.title)

    @cached_property
    def ids(self) -> list[str]:
        spelled = {value: as_id(value) for value in self.column.values}
        return [spelled[cell] for cell in self.column.cells]

    @cached_property
    def sizes(self) -> Counter[str]:
        return Counter(filter(None, self.ids))

    @cached_property
    def values(self) -> list[str]:
        return list(filter(as_id, self.column.values))

    @property
    def repeats(self) -> bool:
        return self.sizes.total() > len(self.sizes)

    @property
    def is_numbered(self) -> bool:
        return all(re.search(r"\d", value) for value in self.sizes)

    @property
    def title(self) -> str:
        if self.origin == "column":
            return f"'{self.column.name}'"
        if self.origin == "folders":
            return f"{self.noun or 'inner'} folder"
        return f"{self.noun} in their names"

    @property
    def subject(self) -> str:
        where = self.title if self.origin == "column" else f"the {self.origin}"
        return f"{where} ({some([' '.join(value.split())[:24] for value in self.values])})"

    @property
    def option(self) -> str:
        name = "folders" if self.origin == "folders" else " ".join(self.column.name.split())
        return f"`--group {shlex.quote(name.lstrip('-'))}`"


class _Examples:
    """The clues that a collection holds."""

    def __init__(self, collection: Collection) -> None:
        self.details: Details = collection.details()
        self.labels = [collection.classes[label] for label in collection.labels]
        self.parts = collection.parts
        self.homes = list(zip(self.labels, self.parts, strict=True))
        # A table that holds the images may still give their names.
        listed = (column.cells for column in self.details.columns if all(map(is_image, column.values)))
        files = collection.files or next(listed, [""] * len(self.labels))
        levels = folder_levels(files, self.labels)
        self.columns = [_Clue(column, "column") for column in self.details.columns]
        self.folders = [_Clue(named_in_folders(level), "folders") for level in levels]
        self.files = [_Clue(column, "files") for column in named_in_files(files, self.labels)]


def named_groups(source: str, collection: Collection, choice: str) -> Relation | None:
    """The groups that the source names, if any. `choice` is auto, none, folders or a column's title."""
    if choice == "none":
        return None
    examples = _Examples(collection)
    if choice == "auto":
        _refuse_groups_as_labels(source, collection.groups_as_labels)
        clues = _recognised(source, examples)
    else:
        clues = (
            _chosen_folders(source, examples) if choice == "folders" else _chosen(source, examples, choice)
        )
        # The answer to a question about one clue must not switch off those that needed none.
        plain = _plainly_named(examples)[1]
        clues += plain if any(clue not in plain for clue in clues) else []
    if not clues:
        return None
    used = {titles.plain_title(clue.column.name) for clue in clues if clue.origin == "column"}
    title = " or ".join(dict.fromkeys(clue.title for clue in clues))
    return Relation(title, _joined(clues), collection.notes_without(used))


def _chosen(source: str, examples: _Examples, choice: str) -> list[_Clue]:
    wanted = titles.plain_title(choice)
    for title, fault in examples.details.faults.items():
        if titles.plain_title(title) == wanted:
            raise InputError(fault)
    for clue in examples.columns + examples.files:
        if titles.plain_title(clue.column.name) == wanted:
            # Another part may give the same ids under another title.
            return [clue, *(other for other in examples.columns if _continues(other, clue))]
    raise InputError(f"{source} has no column or array '{choice}' to group by. {_choices(examples)}")


def _chosen_folders(source: str, examples: _Examples) -> list[_Clue]:
    levels = _without_counters(examples.folders)
    if not levels:
        raise InputError(f"{source} has no folders but those of classes and parts. {_choices(examples)}")
    named = [level for level in levels if level.noun and not _doubt(level, examples)]
    doubtful = [level for level in levels if _is_unclear(level, named, examples)]
    # Of levels that only some images have, the outer one holds the inner.
    innermost = max(reversed(doubtful or levels), key=lambda level: level.sizes.total())
    return [*named, innermost] if doubtful or not named else named


def _choices(examples: _Examples) -> str:
    names = [clue.column.name for clue in examples.columns] + ["folders"] * bool(examples.folders)
    return f"For `--group` (in a config, the source's `group`), choose from {some([*names, 'none'], 30)}."


def _plainly_named(examples: _Examples) -> tuple[list[_Clue], list[_Clue]]:
    """The clues that could relate images, and those among them whose names say that they do."""
    everything = examples.columns + examples.folders + examples.files
    clues = [clue for clue in everything if clue.sizes and not _names_classes(clue, examples)]
    clues = [clue for clue in _without_counters(clues) if clue.repeats or _is_continued(clue, clues)]
    return clues, [clue for clue in clues if clue.noun and not _doubt(clue, examples)]


def _recognised(source: str, examples: _Examples) -> list[_Clue]:
    _refuse_unreadable(examples)
    clues, used = _plainly_named(examples)
    if unclear := [clue for clue in clues if _is_unclear(clue, used, examples)]:
        reason = _doubt(unclear[0], examples) if unclear[0].noun else ""
        raise _question(source, reason or "Images that belong together must count once.", unclear, used)
    sizes = np.bincount(_joined(used)) if used else np.zeros(0)
    if len(sizes) == 1 and len(used) > 1:
        raise _question(source, "Taken together, its ids join all the images into one group.", used, [])
    return used if len(sizes) < len(examples.labels) else []


def _question(source: str, reason: str, unclear: list[_Clue], used: list[_Clue]) -> InputError:
    subjects = " or ".join(clue.subject for clue in unclear)
    options = " or ".join(dict.fromkeys(clue.option for clue in unclear))
    others = " or ".join(dict.fromkeys(clue.option for clue in used))
    otherwise = f"{others} if only that relates them, or " if used else ""
    return InputError(
        f"{source}: it is unclear which images are related, as the photos of one patient are. {reason}\n"
        f"If those that share {subjects} are, give {options}. Give {otherwise}`--group none` if all are "
        "independent. In a config, set the source's `group`."
    )


def _refuse_groups_as_labels(source: str, title: str) -> None:
    if title:
        raise InputError(
            f"{source}: '{title}' names groups of images, and no column is named for the labels. Name one "
            f"'label'. If those are the classes, give {NONE}."
        )


def _refuse_unreadable(examples: _Examples) -> None:
    """A list of the patients' names may lie beside each image's index into it."""
    readable = {clue.noun for clue in examples.columns if all(clue.column.cells)}
    for title, fault in examples.details.faults.items():
        if titles.noun_of(title) not in {None, *readable}:
            raise InputError(f"{fault} If '{title}' relates no images, give {NONE}.")


def _names_classes(clue: _Clue, examples: _Examples) -> bool:
    """As `animal` does when it holds cat and dog, or any unknown column that the label settles."""
    is_sort = clue.noun in titles.SORTS - {"group"} and not clue.is_numbered
    return (is_sort or not clue.noun) and is_fixed_by(clue.ids, examples.labels)


def _doubt(clue: _Clue, examples: _Examples) -> str:
    """Why a clue that names groups is not taken at its word, if it is not."""
    if clue.origin == "files":
        return ""
    count = len(clue.sizes)
    is_firm = clue.noun in titles.INDIVIDUALS if clue.origin == "column" else clue.noun != "group"
    is_few = count == 1 or (count <= FEW and not (is_firm and clue.is_numbered))
    is_sort = not titles.is_never_class(clue.column.title) and clue.noun not in ("subject", "person")
    if is_few or (is_sort and count <= CATEGORIES and not clue.is_numbered):
        return f"There are only {count} value(s) of {clue.title}."
    if clue.origin == "column":
        pieces = [
            other for other in examples.columns + examples.folders + examples.files if _continues(other, clue)
        ]
        covered = {
            part
            for each in (clue, *pieces)
            for part, id_ in zip(examples.parts, each.ids, strict=True)
            if id_
        }
        if missing := sorted(map(str, set(examples.parts) - covered)):
            return f"No {missing[0]} image has a value of {clue.title}: add them if you can."
    return ""


def _is_unclear(clue: _Clue, used: list[_Clue], examples: _Examples) -> bool:
    """Whether it may relate images that the used clues leave apart."""
    if clue in used or not clue.repeats:
        return False
    looks = _looks_like_ids if clue.origin == "column" else _look_like_groups
    if not (clue.noun or looks(clue, examples)):
        return False
    return not used or _joined([*used, clue]).max() < _joined(used).max()


def _looks_like_ids(clue: _Clue, examples: _Examples) -> bool:
    """For a column whose title names no group."""
    title, count = clue.column.name, len(clue.sizes)
    if titles.may_name_a_group(title) or all(map(_RECORDING.search, clue.values)):
        return count > FEW
    if titles.is_ordinary(title) or count == 1:
        return False
    # Each table or class may number its rows anew.
    numbers_rows = is_image_title(title) or not _ROW_TITLES.isdisjoint(words(title)[:1])
    if numbers_rows and len(set(zip(clue.ids, examples.homes, strict=True))) == len(clue.ids):
        return False
    is_many = count > LARGE or (count > CATEGORIES and clue.sizes.total() <= LARGE * count)
    if titles.is_id_title(title):
        return is_many or not titles.is_place(title)
    are_codes = clue.is_numbered and all(re.search(r"[^\W\d]", value) for value in clue.sizes)
    # Measurements are equal now and then by chance.
    shared = sum(size for size in clue.sizes.values() if size > 1)
    if _are_measured(clue) or (not are_codes and 4 * shared < clue.sizes.total()):
        return False
    return is_many or (are_codes and count > FEW and not titles.is_place(title))


def _look_like_groups(level: _Clue, examples: _Examples) -> bool:
    """For folders whose names say nothing."""
    if is_fixed_by(level.ids, examples.homes) or _are_measured(level):
        return False
    spread = Counter(name for name, _ in set(zip(level.ids, examples.labels, strict=True)) if name)
    are_shared = min(spread.values()) > 1
    if len(spread) > CATEGORIES:
        are_large = level.sizes.total() > LARGE * len(spread)
        return not (are_shared and are_large and all(map(titles.is_storage, level.values)))
    # As front/ and back/ in every class are, or images_1/ and images_2/.
    are_views = are_shared and len(spread) <= FEW and not level.is_numbered
    are_shards = are_shared and all(map(titles.is_storage, level.values))
    are_known = all(titles.is_place(name) or _is_view(name) for name in level.values)
    return not (are_views or are_shards or are_known)


def _is_view(folder: str) -> bool:
    """As `left` is, but not `x17`."""
    return titles.is_ordinary(folder) and len(re.sub(r"[\W\d_]", "", folder)) > 2


def _are_measured(clue: _Clue) -> bool:
    return 2 * sum(bool(_MEASURED.fullmatch(value)) for value in clue.values) > len(clue.values)


def _without_counters(clues: list[_Clue]) -> list[_Clue]:
    return [clue for clue in clues if not any(_counts_within(clue, other) for other in clues)]


def _counts_within(inner: _Clue, outer: _Clue) -> bool:
    """As a `study` of 1, 2, 3 for every patient does. Joining by it would make all patients one."""
    is_below = inner.origin == outer.origin == "folders" and inner.column.index > outer.column.index
    is_individual = inner.noun in titles.INDIVIDUALS
    outranked = (outer.noun or (is_below and not inner.noun)) and not is_individual
    if not outranked or len(inner.sizes) >= len(outer.sizes):
        return False
    pairs = {(own, other) for own, other in zip(inner.ids, outer.ids, strict=True) if own and other}
    # A video holds its clips, however many of them it has.
    if outer.noun not in titles.INDIVIDUALS and len(pairs) <= len(outer.sizes) and len(inner.sizes) > 1:
        return False
    if inner.noun in ("group", "study") and len(inner.sizes) <= FEW:
        return True
    spread = Counter(own for own, _ in pairs)
    widest = max(spread.values(), default=0)
    return widest >= FEW and 2 * widest > len(outer.sizes)


def _continues(clue: _Clue, other: _Clue) -> bool:
    """As `subject` in one table continues `patient_id` in another."""
    alike = clue.noun == other.noun or {clue.noun, other.noun} <= titles.INDIVIDUALS
    apart = (not (own and theirs) for own, theirs in zip(clue.ids, other.ids, strict=True))
    return clue is not other and bool(clue.noun) and alike and all(apart)


def _is_continued(clue: _Clue, clues: list[_Clue]) -> bool:
    return any(_continues(other, clue) for other in clues)


def _joined(clues: list[_Clue]) -> NDArray[np.int64]:
    """Examples are related if a chain of shared ids leads from one to the other."""
    count = len(clues[0].ids)
    firsts: list[int] = []
    seen: dict[_Clue, dict[str, int]] = {}
    for clue in clues:
        own = next((seen[other] for other in seen if _continues(clue, other)), {})
        seen[clue] = own
        firsts += [
            own.setdefault(id_, position) if id_ else position for position, id_ in enumerate(clue.ids)
        ]
    edges = np.tile(np.arange(count), len(clues)), np.array(firsts)
    graph = coo_array((np.ones(len(firsts)), edges), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.int64)
