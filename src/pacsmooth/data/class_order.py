"""Numbering the classes as a trained model does."""

from collections.abc import Sequence

import numpy as np

from pacsmooth.data.dataset import Array
from pacsmooth.data.names import some
from pacsmooth.runtime.errors import InputError

# The order that torchvision's ImageFolder gives to folders: as text, so that 10 comes before 2.
IMAGE_FOLDER = ("imagefolder",)


def reorder(found: Sequence[str], wanted: Sequence[str], used: Array) -> tuple[tuple[str, ...], Array]:
    """The classes in the wanted order, and the new index of each found one. `used` have examples."""
    if tuple(wanted) == IMAGE_FOLDER:
        wanted = sorted(found)
    places: dict[str, list[int]] = {}
    for index, name in enumerate(wanted):
        # ImageNet's names list synonyms, as in "tabby, tabby cat".
        for key in {_loosely(name), *map(_loosely, name.split(","))}:
            places.setdefault(key, []).append(index)
    exact = {name: [index] for index, name in enumerate(wanted) if wanted.count(name) == 1}
    indices = [exact.get(name) or places.get(_loosely(name), []) for name in found]
    if all(name.isdecimal() and int(name) < len(wanted) for name in found) and not any(indices):
        indices = [[int(name)] for name in found]
    unclear = [found[label] for label in used.tolist() if len(indices[label]) != 1]
    if unclear:
        raise InputError(
            f"The model's classes ({some(wanted)}) do not name {some(unclear)} exactly once. Name "
            "each logit, in order, with --classes (in the config, the source's `classes`)."
        )
    return tuple(wanted), np.array([each[0] if each else 0 for each in indices], np.int64)


def image_folder_note(classes: Sequence[str]) -> str | None:
    if not all(name.isdecimal() for name in classes) or list(classes) == sorted(classes):
        return None
    return (
        "The class folders are taken in numerical order. A model trained with torchvision's ImageFolder has "
        f"them in the order {', '.join(sorted(classes)[:4])}, …; for that, give --classes imagefolder."
    )


def _loosely(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
