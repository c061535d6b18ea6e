"""Each image's class and part, from the folders that it lies in. Standard library only."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from pacsmooth.data.files.split_paths import SPLIT_BY_PATHS, split_of_paths
from pacsmooth.data.groups.group_titles import SORTS, ids_in_folder, ids_in_name, is_place, is_storage
from pacsmooth.data.names import ARRAY_CURE, is_array, is_idx, is_image, some, words
from pacsmooth.data.parts import Part, is_part_name, mentions_split, part_of
from pacsmooth.runtime.errors import InputError

Components = tuple[str, ...]
Groups = dict[str, list[Components]]
LAYOUT = "Give each class a subfolder, as in cat/1.png or train/cat/1.png"
_CLASSES_ARE = "The classes are"
_UNLABELLED = re.compile(r"\b(unlabell?ed|unknown|pred|predict|predictions?|inference)\b")
_NUMBERED_SET = re.compile(r"(set|subset|part|partition) ?([0-9]+|[a-z])")


@dataclass(frozen=True)
class Entry:
    name: str
    label: str
    part: Part | None
    # Whether it lies in a subfolder of its class.
    nested: bool


@dataclass(frozen=True)
class ClassFolders:
    entries: list[Entry]
    notes: list[str]


def read_class_folders(source: Path, names: list[str]) -> ClassFolders:
    folders = _outermost_as_classes(source, names)
    entries = _below_groups(folders.entries)
    if entries is None:
        return folders
    notes = [note for note in folders.notes if not note.startswith(_CLASSES_ARE)]
    classes = sorted({entry.label for entry in entries})
    return ClassFolders(
        entries, [*notes, f"{_CLASSES_ARE} {some(classes)}, and not the folders that hold them."]
    )


def _below_groups(entries: list[Entry]) -> list[Entry] | None:
    """The classes may lie inside the folders of patients or the like, as in patient_01/cat/1.png."""
    outer = {entry.label for entry in entries}
    if 2 * sum(map(_is_group, outer)) < len(outer):
        return None
    inner = [_inner_class(entry) for entry in entries]
    pairs = {(entry.label, label) for entry, label in zip(entries, inner, strict=True) if label}
    classes = {label for _, label in pairs}
    # A part with one patient has taken that folder for a wrapper, and has its classes already.
    labels = [label or entry.label for entry, label in zip(entries, inner, strict=True)]
    if not 1 < len(classes) < len(pairs) or not classes.issuperset(labels):
        return None
    return [replace(entry, label=label, nested=False) for entry, label in zip(entries, labels, strict=True)]


def _is_group(name: str) -> bool:
    """As `lesion_17` and `patient_alice` are, but not `lesion_benign`."""
    return bool(ids_in_name(name) or ids_in_folder(name).keys() - (SORTS - {"subject"}))


def _inner_class(entry: Entry) -> str:
    folders = entry.name.split("/")[:-1]
    below = folders[folders.index(entry.label) + 1 :]
    others = (ids_in_name, is_storage, is_place, is_part_name)
    return next((name for name in below if not any(is_other(name) for is_other in others)), "")


def _outermost_as_classes(source: Path, names: list[str]) -> ClassFolders:
    images = [tuple(name.split("/")) for name in names if is_image(name)]
    if not images:
        others = [name for name in names if not name.endswith("/")]
        cure = ARRAY_CURE if any(map(is_array, others)) else LAYOUT
        cure = "Unpack its IDX files" if any(map(is_idx, others)) else cure
        raise InputError(f"{source} holds no image files{f', only {some(others)}' * bool(others)}. {cure}.")
    folders = {tuple(name.split("/")[:depth]) for name in names for depth in range(1, name.count("/") + 1)}
    top = _class_depth(images, 0)
    groups: Groups = {}
    for image in images:
        groups.setdefault(image[top], []).append(image)
    if not _are_parts(groups, top):
        return _with_inner_parts(source, _entries(source, images, top, None, folders), groups, top)
    notes = [
        f"Left out the {len(groups.pop(name)):,} image(s) in '{name}', which have no labels."
        for name in _unlabelled(groups, top)
    ]
    if unknown := [name for name in groups if part_of(name) is None]:
        raise InputError(
            f"{source}: {some(unknown)} is not one of train, val and test, but lies beside them. "
            "Move its images into one of those, or move it out."
        )
    entries = []
    for name, group in groups.items():
        entries += _entries(source, group, _class_depth(group, top + 1), part_of(name), folders)
    return ClassFolders(entries, notes)


def _class_depth(images: list[Components], minimum: int) -> int:
    """The number of wrapper folders: those that hold every image, short of the images' own folder."""
    depth = minimum
    while len({image[: depth + 1] for image in images}) == 1 and all(len(i) > depth + 2 for i in images):
        depth += 1
    return depth


def _subfolders(group: list[Components], top: int) -> set[str]:
    return {image[top + 1] for image in group if len(image) > top + 2}


def _are_parts(groups: Groups, top: int) -> bool:
    """Whether the top folders are train/, test/ and the like, rather than classes."""
    parts = {part_of(name) for name in groups}
    inner = [_subfolders(group, top) for name, group in groups.items() if part_of(name)]
    plain = {part_of(name) for name in groups if is_part_name(name)}
    if len(parts) == 1 and not plain:  # As the classes test_positive and test_negative are not.
        return len(inner) > 1 and bool(set.intersection(*inner))
    # A folder `train` that holds only images, beside `car`, is a class.
    return any(inner) or None not in parts or len(plain) > 1


def _unlabelled(groups: Groups, top: int) -> list[str]:
    """The folders of images to predict on: they have no classes, or one that stands for none."""
    known = {
        name
        for key, group in groups.items()
        if part_of(key) == "train"
        for i in group
        for name in i[top + 1 :]
    }

    def has_no_classes(group: list[Components]) -> bool:
        folders = {image[top + 1 : -1] for image in group}
        names = [name for folder in folders for name in folder[-1:]]
        return len(folders) == 1 and all(name not in known and _is_placeholder(name) for name in names)

    return [
        name
        for name, group in groups.items()
        if known and (part_of(name) == "test" or _means_unlabelled(name)) and has_no_classes(group)
    ]


def _means_unlabelled(name: str) -> bool:
    return bool(_UNLABELLED.search(" ".join(words(name))))


def _is_placeholder(name: str) -> bool:
    return (
        _means_unlabelled(name)
        or part_of(name) == "test"
        or name.lower() in ("images", "imgs", "data", "all")
    )


def _entries(
    source: Path, group: list[Components], depth: int, part: Part | None, folders: set[Components]
) -> list[Entry]:
    if loose := ["/".join(image) for image in group if len(image) <= depth + 1]:
        raise InputError(
            f"{source}: no class folder holds {some(loose)}. {LAYOUT}, or add a table of paths and labels."
        )
    filled = {image[: depth + 1] for image in group}
    beside = {folder for folder in folders if folder[:-1] == group[0][:depth]}
    if empty := sorted("/".join(folder) for folder in beside - filled):
        raise InputError(f"{source}: the class {some(empty)} has no images. Fill or remove its folder.")
    return [Entry("/".join(image), image[depth], part, len(image) > depth + 2) for image in group]


def _with_inner_parts(source: Path, entries: list[Entry], groups: Groups, top: int) -> ClassFolders:
    """The split may still lie inside the classes, as in cat/train/1.png."""
    cure = "Put every image under train/ or test/, as in train/cat/1.png."
    shared = sorted(set.intersection(*(_subfolders(group, top) for group in groups.values())))
    for names in (list(groups), shared) if len(shared) > 1 else ():
        if all(mentions_split(name) or _NUMBERED_SET.fullmatch(" ".join(words(name))) for name in names):
            raise InputError(
                f"{source}: {some(names)} look like a split, but do not say which is which. {cure}"
            )
    paths, labels = [entry.name for entry in entries], [entry.label for entry in entries]
    if parts := split_of_paths(str(source), paths, labels, cure):
        entries = [
            replace(entry, part=part, nested=entry.name.count("/") > top + 2)
            for entry, part in zip(entries, parts, strict=True)
        ]
        return ClassFolders(entries, [SPLIT_BY_PATHS])
    note = f"{_CLASSES_ARE} {some(list(groups))}, and not {some(shared)}, which each of them holds."
    return ClassFolders(entries, [note] if len(shared) > 1 else [])
