"""A split that only the images' paths show. Standard library only."""

import os
from collections import Counter
from collections.abc import Sequence

from pacsmooth.data.names import stem
from pacsmooth.data.parts import Part, is_part_name, part_of
from pacsmooth.runtime.errors import InputError

SPLIT_BY_PATHS = "The split is the one that the images' paths name."


def split_of_paths(source: str, paths: Sequence[str], labels: Sequence[str], cure: str) -> list[Part] | None:
    """By their folders, as in images/train/1.png, or else by their names, as in train_1.png."""
    for parts, plain in (_by_folder(paths, labels), _by_name(paths)):
        found = [part for part in parts if part]
        if not plain or set(parts) == {parts[0]} or _are_classes(parts, labels):
            continue
        if len(found) == len(parts):
            return found
        example = next(path for path, part in zip(paths, parts, strict=True) if part)
        raise InputError(
            f"{source}: the path '{example}' names a part of a split, but '{paths[parts.index(None)]}' "
            f"names none. {cure}"
        )
    return None


def _are_classes(parts: Sequence[Part | None], labels: Sequence[str]) -> bool:
    """A class may be called `train`: then the class and the part always go together."""
    pairs = set(zip(parts, labels, strict=True))
    per_part, per_label = Counter(part for part, _ in pairs), Counter(label for _, label in pairs)
    return all(per_part[part] == per_label[label] == 1 for part, label in pairs if part)


def _by_folder(paths: Sequence[str], labels: Sequence[str]) -> tuple[list[Part | None], bool]:
    """Each path's part, and whether they are too plain to be chance."""
    folders = [path.split("/")[:-1] for path in paths]
    shared = len(os.path.commonprefix(folders))  # noqa: RUF071 (these are lists of components)
    held: dict[str, set[str]] = {}
    for components, label in zip(folders, labels, strict=True):
        for name in components[shared:]:
            held.setdefault(name, set()).add(label)
    # `seg_test` holds several classes, and `test_tube` is one.
    marks = {name: part_of(name) for name, own in held.items() if len(own) > 1 or is_part_name(name)}
    parts = [next(filter(None, map(marks.get, components[shared:])), None) for components in folders]
    return parts, any(map(is_part_name, marks)) or len(set(parts) - {None}) > 1


def _by_name(paths: Sequence[str]) -> tuple[list[Part | None], bool]:
    parts = [part_of(stem(path)) for path in paths]
    return parts, len(set(parts) - {None}) > 1 and 2 * parts.count(None) < len(parts)
