"""Reading examples from class folders: each image's class and part, and which files are no examples.

A *wrapper* is a folder that merely holds all the images. A *companion* is a file that accompanies an example
and is none itself, such as a segmentation mask.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, permutations
from pathlib import Path

import numpy as np

from pacsmooth.data.images.pixels import decode_image, quantise
from pacsmooth.data.names import (
    ARRAY_CURE,
    Part,
    is_array,
    is_idx,
    is_image,
    is_part_name,
    mentions_split,
    part_of,
    quoted,
    spaced,
)
from pacsmooth.data.source_examples import SourceExamples
from pacsmooth.data.sources import FileTree
from pacsmooth.data.tables.split_columns import SPLIT_BY_PATHS_NOTE, parts_from_paths
from pacsmooth.data.tables.table import NAMES, flag_advice, ids_in_name, mentions_label
from pacsmooth.runtime.errors import InputError

# A path as its components, such as ("train", "cat", "1.png").
_Components = tuple[str, ...]
# The images by their component at the depth `top`, which is the first below the wrappers.
_ByTopFolder = dict[str, list[_Components]]

_LAYOUT_CURE = "Give each class a subfolder, as in cat/1.png or train/cat/1.png"
_UNLABELLED = re.compile(r"\b(unlabell?ed|unknown|pred|predict|predictions?|inference)\b")
_NUMBERED_SET = re.compile(r"(set|subset|part|partition) ?([0-9]+|[a-z])")

# Files are taken for companions on at least the first number of pairs, and at most the second are decoded.
_FEWEST_PAIRS, _MOST_PAIRS_READ = 4, 16
# This share of the decoded pairs must show two kinds of picture.
_UNLIKE_SHARE = 0.9
# A picture is a map of regions if this many values fill nearly all of it.
_MOST_REGIONS = 8


def read_class_folders(source: Path, names: list[str], level: int | None) -> SourceExamples:
    """Return the image files among the paths `names` in `source` as examples, labelled by their folders.

    Folders such as train/ and test/ give the split. Below those, and below folders that hold all the images,
    the outermost folder is the class, or else the one at the user's `level`, counted from 1. Where the
    outermost folders are ids, such as patients, the classes are the folders in them.
    """
    examples = _read_outermost_as_classes(source, names, is_declared=bool(level))
    below = list(map(_folders_below_class, examples.names, examples.labels, examples.parts))
    if level and level > 1:
        if shallow := [
            name for name, inside in zip(examples.names, below, strict=True) if len(inside) < level - 1
        ]:
            raise InputError(
                f"{source}: {quoted(shallow)} lies in no folder at level {level}. Check --label."
            )
        return replace(examples, labels=[folders[level - 2] for folders in below])
    subfolders = [next((name for name in folders if not ids_in_name(name)), "") for folders in below]
    pairs = {pair for pair in zip(examples.labels, subfolders, strict=True) if pair[1]}
    outer, inner = sorted(set(examples.labels)), sorted(set(subfolders) - {""})
    if level or not 1 < len(inner) < len(pairs):
        return examples
    # A part with one patient has taken that patient's folder for a wrapper, and has its classes already.
    labels = [name or label for label, name in zip(examples.labels, subfolders, strict=True)]
    if 2 * sum(bool(ids_in_name(name)) for name in outer) >= len(outer) and set(inner).issuperset(labels):
        return replace(examples, labels=labels).with_notes(
            f"The classes are {quoted(inner)}, and not the folders that hold them."
        )
    if is_series(outer):
        raise InputError(
            f"{source}: the classes could be {quoted(outer)}, or the folders in them, {quoted(inner)}. Give "
            f"--label folders for the first, or {flag_advice('label', 'folder2')}."
        )
    note = f"The classes are {quoted(outer)}, and not {quoted(inner)}, which --label folder2 would take."
    return examples.with_notes(note) if len(pairs) == len(outer) * len(inner) else examples


def is_series(names: Sequence[str]) -> bool:
    """Return whether folder names differ only in a number or a last letter, as `part_1` and `part_2` do.

    Such folders may merely store files. Bare numbers, and names such as `class_1`, are no series.
    """
    stems = {re.sub(r" ?\d+| [a-z]$", "", spaced(name)) for name in names}
    return len(names) > len(stems) == 1 and all(stem and not mentions_label(stem) for stem in stems)


def without_companions(tree: FileTree, examples: SourceExamples) -> SourceExamples:
    """Return the examples without the files, such as masks, that only accompany other files.

    Those are named after other files and show another kind of picture. A mirrored or cropped variant has the
    same kind of histogram as its original, and so stays an example.
    """
    by_class = defaultdict(list)
    for name, label, part in zip(examples.names, examples.labels, examples.parts, strict=True):
        by_class[label].append((name, part))
    suspects = [suspect for files in by_class.values() for suspect in _suspected_companions(files)]
    paired = [name for _, pairs, _ in suspects for pair in pairs for name in pair]
    histograms = {name: _histogram(name, content) for name, content in tree.read(paired)} if paired else {}
    companions = {
        name
        for names, pairs, is_named_after in suspects
        if _are_unlike(np.array([[histograms[name] for name in pair] for pair in pairs]), is_named_after)
        for name in names
    }
    if not companions:
        return examples
    kept = [row for row, name in enumerate(examples.names) if name not in companions]
    return examples.take(kept).with_notes(
        f"Left out {len(companions):,} image(s) that accompany others, as masks do: "
        f"{quoted(sorted(companions))}. If they are examples, give {flag_advice('ignore', NAMES)}."
    )


def _folders_below_class(file: str, label: str, part: Part | None) -> list[str]:
    """Return the folders of the path `file` that lie inside its class folder, which is named `label`.

    If the file belongs to a `part` of a train/test split, folders such as train/ are left out.
    """
    folders = file.split("/")[:-1]
    return [name for name in folders[folders.index(label) + 1 :] if not (part and is_part_name(name))]


def _read_outermost_as_classes(source: Path, names: list[str], is_declared: bool) -> SourceExamples:
    """Return the image files among the paths `names` in `source` as examples, labelled by outermost folder.

    Folders that hold all the images are skipped, and those such as train/ and test/ give the split.
    `is_declared` says that the user named the level of the classes, so that fold1/ and fold2/ may be classes.
    """
    images = [tuple(name.split("/")) for name in names if is_image(name)]
    if not images:
        others = [name for name in names if not name.endswith("/")]
        cure = ARRAY_CURE if any(map(is_array, others)) else _LAYOUT_CURE
        cure = "Unpack its IDX files" if any(map(is_idx, others)) else cure
        only = f", only {quoted(others)}" if others else ""
        raise InputError(f"{source} holds no image files{only}. {cure}.")
    folders = {tuple(name.split("/")[:depth]) for name in names for depth in range(1, name.count("/") + 1)}
    top = _depth_below_wrappers(images, 0)
    by_folder: _ByTopFolder = {}
    for image in images:
        by_folder.setdefault(image[top], []).append(image)
    if not _are_parts(by_folder, top):
        examples = _examples_at_depth(source, images, top, None, folders)
        return _with_inner_parts(source, examples, by_folder, top, is_declared)
    notes = [
        f"Left out the {len(by_folder.pop(name)):,} image(s) in '{name}', which have no labels."
        for name in _unlabelled_folders(by_folder, top)
    ]
    if unknown := [name for name in by_folder if part_of(name) is None]:
        raise InputError(
            f"{source}: {quoted(unknown)} is not one of train, val and test, but lies beside them. "
            "Move its images into one of those, or move it out."
        )
    parts = [
        _examples_at_depth(source, inside, _depth_below_wrappers(inside, top + 1), part_of(name), folders)
        for name, inside in by_folder.items()
    ]
    return SourceExamples.concatenate(parts).with_notes(*notes)


def _depth_below_wrappers(images: list[_Components], minimum: int) -> int:
    """Return the number of leading folders, at least `minimum`, that all the images' paths share.

    An image's own folder is never counted, since it may be the class.
    """
    depth = minimum
    while len({image[: depth + 1] for image in images}) == 1 and all(len(i) > depth + 2 for i in images):
        depth += 1
    return depth


def _subfolders(images: list[_Components], top: int) -> set[str]:
    """Return the folder names at index `top + 1` in these image paths, each a tuple of its components."""
    return {image[top + 1] for image in images if len(image) > top + 2}


def _are_parts(by_folder: _ByTopFolder, top: int) -> bool:
    """Return whether the folders that key `by_folder` are a split, such as train/ and test/, and not classes.

    Each folder maps to its images' paths, as tuples of components in which it has the index `top`.
    """
    mentioned = {part_of(name) for name in by_folder}
    named = {part_of(name) for name in by_folder if is_part_name(name)}
    inner = [_subfolders(images, top) for name, images in by_folder.items() if part_of(name)]
    if len(mentioned) == 1 and not named:  # Folders such as test_positive and test_negative may be classes.
        return len(inner) > 1 and bool(set.intersection(*inner))
    # A folder `train` that holds only images, beside `car`, is a class.
    return any(inner) or None not in mentioned or len(named) > 1


def _unlabelled_folders(by_folder: _ByTopFolder, top: int) -> list[str]:
    """Return the keys of `by_folder`, such as `test` or `predict`, whose images lie in no real class folder.

    Each folder maps to its images' paths, as tuples of components in which it has the index `top`. The list
    is empty if there is no training folder.
    """
    training = [image for name, images in by_folder.items() if part_of(name) == "train" for image in images]
    known = {name for image in training for name in image[top + 1 :]}

    def has_no_classes(images: list[_Components]) -> bool:
        """Return whether the images all lie in one folder that is no class, as test/ or test/unknown/ is."""
        folders = {image[top + 1 : -1] for image in images}
        names = [name for folder in folders for name in folder[-1:]]
        return len(folders) == 1 and all(name not in known and _is_placeholder(name) for name in names)

    return [
        name
        for name, images in by_folder.items()
        if known and _is_for_prediction(name) and has_no_classes(images)
    ]


def _is_for_prediction(name: str) -> bool:
    """Return whether a folder's name mentions the test part, or a word such as `unlabelled` or `predict`."""
    return part_of(name) == "test" or bool(_UNLABELLED.search(spaced(name)))


def _is_placeholder(name: str) -> bool:
    """Return whether a folder's name, such as `unknown`, `test` or `images`, stands for no class."""
    return _is_for_prediction(name) or name.lower() in ("images", "imgs", "data", "all")


def _examples_at_depth(
    source: Path, images: list[_Components], depth: int, part: Part | None, folders: set[_Components]
) -> SourceExamples:
    """Return these image paths as examples of the split `part`, labelled by their component at index `depth`.

    An image in no class folder raises InputError, and so does an empty class folder among `folders`, which
    are all the folders in `source`.
    """
    if loose := ["/".join(image) for image in images if len(image) <= depth + 1]:
        raise InputError(
            f"{source}: no class folder holds {quoted(loose)}. {_LAYOUT_CURE}, or add a table of paths and "
            "labels."
        )
    filled = {image[: depth + 1] for image in images}
    siblings = {folder for folder in folders if folder[:-1] == images[0][:depth]}
    if empty := sorted("/".join(folder) for folder in siblings - filled):
        raise InputError(f"{source}: the class {quoted(empty)} has no images. Fill or remove its folder.")
    files, labels = list(map("/".join, images)), [image[depth] for image in images]
    return SourceExamples(files, labels, [part] * len(images), are_files=True, in_class_folders=True)


def _with_inner_parts(
    source: Path, examples: SourceExamples, by_folder: _ByTopFolder, top: int, is_declared: bool
) -> SourceExamples:
    """Return the examples with any split that their paths give inside the classes, as cat/train/1.png does.

    Folders such as fold1/ and fold2/ raise InputError, unless the user declared the level of the classes.
    `by_folder` maps each class folder to its images' paths, in which it is the component at index `top`.
    """
    cure = "Put every image under train/ or test/, as in train/cat/1.png."
    shared = sorted(set.intersection(*(_subfolders(images, top) for images in by_folder.values())))
    if len(shared) > 1 and not is_declared:
        for names in (list(by_folder), shared):
            if all(mentions_split(name) or _NUMBERED_SET.fullmatch(spaced(name)) for name in names):
                raise InputError(
                    f"{source}: {quoted(names)} look like a split, but do not say which is which. {cure} If "
                    "they are none, name the level of the classes with --label folder1 or --label folder2."
                )
    parts = parts_from_paths(str(source), examples.names, examples.labels, cure)
    return replace(examples, parts=parts).with_notes(SPLIT_BY_PATHS_NOTE) if parts else examples


def _suspected_companions(
    files: list[tuple[str, Part | None]],
) -> Iterator[tuple[list[str], list[tuple[str, str]], bool]]:
    """Find sets of one class's files that are named like other files but for a few words, as 1_mask.png is.

    A file's *form* is the set of its words that many files have, such as {"mask", "png"}. For each form whose
    files match files of a base form in all other words, this yields (all files of the form, some pairs of a
    base file and its match, whether the form only adds words to the base form).
    """
    tokens = [re.findall(r"\d+|[^\W\d]+", spaced(name)) for name, _ in files]
    frequency = Counter(token for of_file in tokens for token in set(of_file) if token.isalpha())
    common = {token for token, count in frequency.items() if count >= max(_FEWEST_PAIRS, len(files) / 20)}
    forms: dict[frozenset[str], dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (name, part), of_file in zip(files, tokens, strict=True):
        rest = tuple(token for token in of_file if token not in common)
        forms[frozenset(common.intersection(of_file))][part, rest].append(name)
    frequent = [form for form in forms if len(forms[form]) >= max(_FEWEST_PAIRS, len(files) / 50)]
    for base, form in permutations(frequent, 2):
        shared = [rest for rest in forms[form] if rest in forms[base]]
        if len(shared) >= max(_FEWEST_PAIRS, len(forms[form]) / 2):
            pairs = [
                (forms[base][rest][0], forms[form][rest][0]) for rest in islice(shared, _MOST_PAIRS_READ)
            ]
            yield [name for names in forms[form].values() for name in names], pairs, base < form


def _histogram(name: str, content: bytes) -> np.ndarray:
    """Decode an image file, and return the share of its values at each of the 256 levels."""
    image = quantise(decode_image(name, content))
    return np.bincount(image.ravel(), minlength=256) / image.size


def _are_unlike(histograms: np.ndarray, is_named_after: bool) -> bool:
    """Return whether, in nearly all pairs, the second image is another kind of picture than the first.

    `histograms` has the shape (pairs, 2, 256). Unless the second files are named after the first, they may
    be merely numbered alike, as day/1.png and night/1.png are, and count only if they are maps of regions.
    """
    is_map = np.sort(histograms)[..., -_MOST_REGIONS:].sum(-1) > 0.99
    if np.mean(is_map[:, 1] & ~is_map[:, 0]) >= _UNLIKE_SHARE:
        return True
    curves = histograms.cumsum(-1).reshape(-1, 256)
    distances = abs(curves[:, None] - curves).sum(-1) + np.diag(np.full(len(curves), np.inf))
    is_nearest_on_own_side = distances.argmin(1) % 2 == np.arange(len(curves)) % 2
    return is_named_after and bool(np.mean(is_nearest_on_own_side) >= _UNLIKE_SHARE)
