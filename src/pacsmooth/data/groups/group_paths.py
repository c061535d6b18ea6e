"""What the images' paths say about related images, as columns. Standard library only."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

from pacsmooth.data.groups.group_titles import SORTS, ids_in_folder, ids_in_name, is_storage, noun_of
from pacsmooth.data.names import stem, words
from pacsmooth.data.parts import part_of
from pacsmooth.data.tables.table import Column


def folder_levels(files: Sequence[str], labels: Sequence[str]) -> list[Column]:
    """The levels that are neither class nor part, outermost first, titled with the nouns that they name."""
    homes = [(file.rpartition("/")[0], label) for file, label in zip(files, labels, strict=True)]
    in_classes = all(label in folder.split("/") for folder, label in set(homes))
    levels = {home: _by_level(home[0], home[1] if in_classes else None) for home in set(homes)}
    columns = []
    for depth in sorted({depth for own in levels.values() for depth in own}):
        cells = [levels[home].get(depth, "") for home in homes]
        level = _titled(depth, cells)
        is_class = is_fixed_by(cells, labels) and not (level.title and in_classes)
        if len(level.values) > 1 and not is_class:
            columns.append(level)
    return columns


def named_in_folders(level: Column) -> Column:
    """A titled level with just its ids, so that `patient_1_left` and `patient_1_right` are alike."""
    ids = {name: ids_in_folder(name).get(level.title, name) for name in level.values}
    return Column(level.index, level.title, [ids[name] for name in level.cells])


def named_in_files(files: Sequence[str], labels: Sequence[str]) -> list[Column]:
    """A column for each noun that names such as `patient12_img3.png` give an id for."""
    in_label = cache(ids_in_name)
    cells: dict[str, list[str]] = {}
    for position, (file, label) in enumerate(zip(files, labels, strict=True)):
        for noun, number in ids_in_name(stem(file)).items():
            # Where people are the classes, their photos are the examples.
            if noun not in in_label(label) and not _numbers_the_file(stem(file), noun, number):
                if noun not in cells:
                    cells[noun] = [""] * len(files)
                cells[noun][position] = number
    columns = [Column(0, noun, own) for noun, own in cells.items()]
    # Random names spell a noun now and then.
    return [c for c in columns if len(c.values) > 1 and c.cells.count("") <= 0.98 * len(files)]


def is_fixed_by(cells: Sequence[object], keys: Sequence[object]) -> bool:
    """Whether the examples of each key have a single value."""
    return len(set(zip(keys, cells, strict=True))) == len(set(keys))


def _numbers_the_file(name: str, noun: str, number: str) -> bool:
    """Each class may have its own animal_1.png, or its own p1.png."""
    prefix = noun if noun in SORTS - {"subject"} else "p"
    return "".join(words(name)) == prefix + number


def _by_level(folder: str, label: str | None) -> dict[int, str]:
    """Levels count from the class's folder if there is one, since the parts may be wrapped differently."""
    names = folder.split("/")
    # As in patients/17/1.png.
    titled = [
        f"{noun_of(parent)} {name}" if _holds_ids(parent, name) else name
        for parent, name in zip(["", *names], names, strict=False)
    ]
    at = names.index(label) if label else -1
    above, below = (list(filter(_may_relate, own)) for own in (titled[: max(at, 0)], titled[at + 1 :]))
    return dict(enumerate(above + below, start=-len(above)))


def _holds_ids(parent: str, name: str) -> bool:
    is_bare = _may_relate(name) and not is_storage(name) and not ids_in_folder(name)
    return is_bare and bool(noun_of(parent)) and not ids_in_folder(parent)


def _may_relate(name: str) -> bool:
    """`images` does not, but `frames_17` may."""
    is_plain = name in ("", ".", "..") or part_of(name) or (is_storage(name) and not name[-1].isdigit())
    return bool(ids_in_name(name)) or not is_plain


def _titled(depth: int, cells: list[str]) -> Column:
    """`control_1` beside `patient_1` is a patient too."""
    names = set(cells) - {""}
    nouns = Counter(noun for name in sorted(names) for noun in ids_in_folder(name))
    common = [noun for noun, count in nouns.most_common() if 3 * count >= len(names)]
    return Column(depth, common[0] if common else "", cells)
