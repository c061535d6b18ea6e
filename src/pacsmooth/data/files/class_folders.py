"""Each image's class and part, from the folders that it lies in. Standard library only."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, permutations
from pathlib import Path

import numpy as np

from pacsmooth.data.collection import Collection
from pacsmooth.data.files.archives import Tree
from pacsmooth.data.images.pixels import decode, quantise
from pacsmooth.data.names import (
    ARRAY_CURE,
    Part,
    is_array,
    is_idx,
    is_image,
    is_part_name,
    mentions_split,
    part_of,
    some,
    words,
)
from pacsmooth.data.tables.split_columns import SPLIT_BY_PATHS, split_of_paths
from pacsmooth.data.tables.table import NAMES, flag, ids_in_name, mentions_label
from pacsmooth.runtime.errors import InputError

Components = tuple[str, ...]
Groups = dict[str, list[Components]]
LAYOUT = "Give each class a subfolder, as in cat/1.png or train/cat/1.png"
_UNLABELLED = re.compile(r"\b(unlabell?ed|unknown|pred|predict|predictions?|inference)\b")
_NUMBERED_SET = re.compile(r"(set|subset|part|partition) ?([0-9]+|[a-z])")


def read_class_folders(source: Path, names: list[str], level: int | None) -> Collection:
    """Each image's class is its outermost folder, or its folder at the `level` that the user declares."""
    found = _outermost_as_classes(source, names, is_declared=bool(level))
    below = [_folders_below(*row) for row in zip(found.names, found.labels, found.parts, strict=True)]
    if level and level > 1:
        if shallow := [name for name, own in zip(found.names, below, strict=True) if len(own) < level - 1]:
            raise InputError(f"{source}: {some(shallow)} lies in no folder at level {level}. Check --label.")
        return replace(found, labels=[own[level - 2] for own in below])
    inner = [next((name for name in own if not ids_in_name(name)), "") for own in below]
    pairs = {pair for pair in zip(found.labels, inner, strict=True) if pair[1]}
    outer, shared = sorted(set(found.labels)), sorted(set(inner) - {""})
    if level or not 1 < len(shared) < len(pairs):
        return found
    # A part with one patient has taken that folder for a wrapper, and has its classes already.
    labels = [name or label for label, name in zip(found.labels, inner, strict=True)]
    if 2 * sum(bool(ids_in_name(name)) for name in outer) >= len(outer) and set(shared).issuperset(labels):
        return replace(found, labels=labels).noting(
            f"The classes are {some(shared)}, and not the folders that hold them."
        )
    if is_series(outer):
        raise InputError(
            f"{source}: the classes could be {some(outer)}, or the folders in them, {some(shared)}. Give "
            f"--label folders for the first, or {flag('label', 'folder2')}."
        )
    note = f"The classes are {some(outer)}, and not {some(shared)}, which --label folder2 would take."
    return found.noting(note) if len(pairs) == len(outer) * len(shared) else found


def is_series(names: Sequence[str]) -> bool:
    """Whether folders differ only in a number or a last letter, as those that merely store files do."""
    stems = {re.sub(r" ?\d+| [a-z]$", "", " ".join(words(name))) for name in names}
    return len(names) > len(stems) == 1 and all(stem and not mentions_label(stem) for stem in stems)


def _folders_below(file: str, label: str, part: Part | None) -> list[str]:
    folders = file.split("/")[:-1]
    return [name for name in folders[folders.index(label) + 1 :] if not (part and is_part_name(name))]


def _outermost_as_classes(source: Path, names: list[str], is_declared: bool) -> Collection:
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
        return _with_inner_parts(
            source, _examples(source, images, top, None, folders), groups, top, is_declared
        )
    notes = [
        f"Left out the {len(groups.pop(name)):,} image(s) in '{name}', which have no labels."
        for name in _unlabelled(groups, top)
    ]
    if unknown := [name for name in groups if part_of(name) is None]:
        raise InputError(
            f"{source}: {some(unknown)} is not one of train, val and test, but lies beside them. "
            "Move its images into one of those, or move it out."
        )
    parts = [
        _examples(source, group, _class_depth(group, top + 1), part_of(name), folders)
        for name, group in groups.items()
    ]
    return Collection.joined(parts).noting(*notes)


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


def _examples(
    source: Path, group: list[Components], depth: int, part: Part | None, folders: set[Components]
) -> Collection:
    if loose := ["/".join(image) for image in group if len(image) <= depth + 1]:
        raise InputError(
            f"{source}: no class folder holds {some(loose)}. {LAYOUT}, or add a table of paths and labels."
        )
    filled = {image[: depth + 1] for image in group}
    beside = {folder for folder in folders if folder[:-1] == group[0][:depth]}
    if empty := sorted("/".join(folder) for folder in beside - filled):
        raise InputError(f"{source}: the class {some(empty)} has no images. Fill or remove its folder.")
    files, labels = list(map("/".join, group)), [image[depth] for image in group]
    return Collection(files, labels, [part] * len(group), are_files=True, in_folders=True)


def _with_inner_parts(
    source: Path, found: Collection, groups: Groups, top: int, is_declared: bool
) -> Collection:
    """The split may still lie inside the classes, as in cat/train/1.png."""
    cure = "Put every image under train/ or test/, as in train/cat/1.png."
    shared = sorted(set.intersection(*(_subfolders(group, top) for group in groups.values())))
    for names in (list(groups), shared) if len(shared) > 1 and not is_declared else ():
        if all(mentions_split(name) or _NUMBERED_SET.fullmatch(" ".join(words(name))) for name in names):
            raise InputError(
                f"{source}: {some(names)} look like a split, but do not say which is which. {cure} If they "
                "are none, name the level of the classes with --label folder1 or --label folder2."
            )
    parts = split_of_paths(str(source), found.names, found.labels, cure)
    return replace(found, parts=parts).noting(SPLIT_BY_PATHS) if parts else found


# Files that accompany the examples in class folders and are none themselves, such as segmentation masks.

# A form is the set of the words in a path that many files of its class have, such as {"mask", "png"}.
Form = frozenset[str]
FEWEST_PAIRS, MOST_READ = 4, 16
# The share of one form's files that must have a twin of the other form, and that must look unlike it.
MOST = 0.9
# A picture whose commonest few values fill most of it is a map of regions.
REGIONS = 8


def without_companions(tree: Tree, examples: Collection) -> Collection:
    """Leave out the files that are named after other files, and show another kind of picture than those.

    A mirrored or cropped variant has the same kind of histogram as its original, and so stays an example.
    """
    classes = defaultdict(list)
    for name, label, part in zip(examples.names, examples.labels, examples.parts, strict=True):
        classes[label].append((name, part))
    twins = [pair for files in classes.values() for pair in _twins(files)]
    wanted = [name for _, pairs, _ in twins for pair in pairs for name in pair]
    counts = {name: _histogram(name, content) for name, content in tree.read(wanted)} if wanted else {}
    companions = {
        name
        for names, pairs, is_named_after in twins
        if _are_unlike(np.array([[counts[name] for name in pair] for pair in pairs]), is_named_after)
        for name in names
    }
    note = (
        f"Left out {len(companions):,} image(s) that accompany others, as masks do: "
        f"{some(sorted(companions))}. If they are examples, give {flag('ignore', NAMES)}."
    )
    kept = [row for row, name in enumerate(examples.names) if name not in companions]
    return examples.rows(kept).noting(note) if companions else examples


def _twins(files: list[tuple[str, Part | None]]) -> Iterator[tuple[list[str], list[tuple[str, str]], bool]]:
    """Find each form whose files have twins of another form, which differ from them only in those words.

    This yields the form's files, some pairs of a twin and a file, and whether the form only adds words.
    """
    tokens = [re.findall(r"\d+|[^\W\d]+", " ".join(words(name))) for name, _ in files]
    frequency = Counter(token for own in tokens for token in set(own) if token.isalpha())
    common = {token for token, count in frequency.items() if count >= max(FEWEST_PAIRS, len(files) / 20)}
    forms: dict[Form, dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (name, part), own in zip(files, tokens, strict=True):
        rest = tuple(token for token in own if token not in common)
        forms[frozenset(common.intersection(own))][part, rest].append(name)
    frequent = [form for form in forms if len(forms[form]) >= max(FEWEST_PAIRS, len(files) / 50)]
    for base, other in permutations(frequent, 2):
        shared = [rest for rest in forms[other] if rest in forms[base]]
        if len(shared) >= max(FEWEST_PAIRS, len(forms[other]) / 2):
            pairs = [(forms[base][rest][0], forms[other][rest][0]) for rest in islice(shared, MOST_READ)]
            names = [name for own in forms[other].values() for name in own]
            yield names, pairs, base < other


def _histogram(name: str, content: bytes) -> np.ndarray:
    """The share of the image's values at each level."""
    image = quantise(decode(name, content))
    return np.bincount(image.ravel(), minlength=256) / image.size


def _are_unlike(histograms: np.ndarray, is_named_after: bool) -> bool:
    """Whether the second of each pair is another kind of picture than the first.

    Files that are merely numbered alike, as in day/1.png and night/1.png, must be maps of regions for that.
    """
    is_map = np.sort(histograms)[..., -REGIONS:].sum(-1) > 0.99
    if np.mean(is_map[:, 1] & ~is_map[:, 0]) >= MOST:
        return True
    curves = histograms.cumsum(-1).reshape(-1, 256)
    distances = abs(curves[:, None] - curves).sum(-1) + np.diag(np.full(len(curves), np.inf))
    return is_named_after and bool(np.mean(distances.argmin(1) % 2 == np.arange(len(curves)) % 2) >= MOST)
