"""Turning a source's labels into class names and indices, in the source's own order or a trained model's."""

import logging
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from pacsmooth.data.dataset import Array, Labels
from pacsmooth.data.names import quoted
from pacsmooth.runtime.errors import InputError

log = logging.getLogger(__name__)

# Integer labels below this are class indices even if most are unused. Larger ones may be years or codes.
_SPARSE_INDEX_LIMIT = 1000
# This matches 3, 3.0, 3,0 and np.savetxt's 3.000e+00, but not 3.000, which may be three thousand.
_NUMBER = re.compile(r"[+-]?[0-9]{1,15}(?:[.,]0{1,2}|(?:\.[0-9]+)?[eE]\+0[0-9])?")
# This value of `classes` asks for the order of torchvision's ImageFolder, in which 10 comes before 2.
_IMAGE_FOLDER = ("imagefolder",)


def index_labels(
    source: str, labels: Sequence[str], given_order: Sequence[str] = (), *, integers_are_indices: bool
) -> tuple[tuple[str, ...], Labels]:
    """Return the class names in the order of their indices, and the class index of each label.

    `given_order` lists the class names in order. Without it they are sorted, by value if all are integers.
    With `integers_are_indices`, such labels are their own indices where that is plausible. `source` names the
    data in messages.
    """
    classes = sorted(set(labels))
    values = {name: value for name in classes if (value := _as_integer(name)) is not None}
    if given_order:
        if unused := [name for name in given_order if name not in classes]:
            log.warning(
                f"{source}: the classes keep their given indices, but no example has {quoted(unused)}."
            )
    elif len(values) == len(classes):
        if integers_are_indices:
            return _index_integers(source, [values[label] for label in labels])
        classes.sort(key=values.__getitem__)
        _warn_if_renumbered(source, [values[name] for name in classes])
    else:
        _warn_of_typos(source, classes, mostly_integers=2 * len(values) >= len(classes))
    _check_two_or_more(source, classes)
    index = {name: i for i, name in enumerate(given_order or classes)}
    return tuple(index), np.array([index[label] for label in labels], dtype=np.int64)


def reorder_classes(
    data_classes: Sequence[str], model_classes: Sequence[str], used: Array
) -> tuple[tuple[str, ...], Array]:
    """Return a model's class names, and for each of the data's classes its index among the model's.

    Names match exactly, or else whatever their case and spacing. `used` holds the indices of the data's
    classes that have examples, and InputError is raised unless each of those has exactly one match.
    """
    if tuple(model_classes) == _IMAGE_FOLDER:
        model_classes = sorted(data_classes)
    exact = {name: [index] for index, name in enumerate(model_classes) if model_classes.count(name) == 1}
    loose: dict[str, list[int]] = {}
    for index, name in enumerate(model_classes):
        # ImageNet's names list synonyms, as in "tabby, tabby cat".
        for spelling in {_loose_spelling(name), *map(_loose_spelling, name.split(","))}:
            loose.setdefault(spelling, []).append(index)
    matches = [exact.get(name) or loose.get(_loose_spelling(name), []) for name in data_classes]
    if all(name.isdecimal() and int(name) < len(model_classes) for name in data_classes) and not any(matches):
        matches = [[int(name)] for name in data_classes]
    if unclear := [data_classes[label] for label in used.tolist() if len(matches[label]) != 1]:
        raise InputError(
            f"The model's classes ({quoted(model_classes)}) do not name {quoted(unclear)} exactly once. Name "
            "each logit, in order, with --classes (in the config, the source's `classes`)."
        )
    return tuple(model_classes), np.array([indices[0] if indices else 0 for indices in matches], np.int64)


def image_folder_note(classes: Sequence[str]) -> str | None:
    """Return a warning if torchvision's ImageFolder would order these numbered classes otherwise, or None."""
    if not all(name.isdecimal() for name in classes) or list(classes) == sorted(classes):
        return None
    return (
        "The class folders are taken in numerical order. A model trained with torchvision's ImageFolder has "
        f"them in the order {', '.join(sorted(classes)[:4])}, …; for that, give --classes imagefolder."
    )


def _as_integer(label: str) -> int | None:
    """Return the integer that a label such as `3` or `3.0` spells, or None if it spells none."""
    if not _NUMBER.fullmatch(label):
        return None
    value = float(label.replace(",", "."))
    return int(value) if value.is_integer() else None


def _index_integers(source: str, labels: list[int]) -> tuple[tuple[str, ...], Labels]:
    """Return the class names and each label's class index, for labels that are integers.

    The labels are their own indices, unless some are negative or far too large. Then they are renumbered.
    """
    present = sorted(set(labels))
    _check_two_or_more(source, [str(value) for value in present])
    if present[0] < 0 or present[-1] >= max(_SPARSE_INDEX_LIMIT, 2 * len(present)):
        _warn_if_renumbered(source, present)
        return tuple(map(str, present)), np.searchsorted(present, labels).astype(np.int64)
    indices = range(present[-1] + 1)
    if unused := [str(value) for value in sorted(set(indices) - set(present))]:
        log.warning(f"{source}: labels are kept as class indices, but no example has {quoted(unused)}.")
    return tuple(map(str, indices)), np.array(labels, dtype=np.int64)


def _warn_of_typos(source: str, classes: list[str], *, mostly_integers: bool) -> None:
    """Log a warning about classes that differ only in case or punctuation, and about text among integers."""
    spellings: dict[str, list[str]] = {}
    for name in classes:
        letters = filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())
        spellings.setdefault("".join(letters) or name, []).append(name)
    if alike := [name for names in spellings.values() if len(names) > 1 for name in names]:
        log.warning(f"{source}: {quoted(alike, 6)} look alike, but count as different classes.")
    if mostly_integers:
        text = [name for name in classes if _as_integer(name) is None]
        log.warning(f"{source}: the classes are integers except {quoted(text)}, so all are ordered as text.")


def _warn_if_renumbered(source: str, values: list[int]) -> None:
    """Log a warning unless the sorted integer classes are 0, 1, 2, …, and so equal their indices."""
    if values != list(range(len(values))):
        log.warning(
            f"{source}: the classes {quoted([str(v) for v in values])} get the indices 0, 1, … in order."
        )


def _check_two_or_more(source: str, classes: Sequence[str]) -> None:
    """Raise InputError if the source has fewer than two classes."""
    if len(classes) < 2:
        raise InputError(f"{source} has only the class {quoted(classes)}. A classifier needs two or more.")


def _loose_spelling(name: str) -> str:
    """Return a class name in lower case, with single spaces in place of underscores and other spacing."""
    return " ".join(name.replace("_", " ").casefold().split())
