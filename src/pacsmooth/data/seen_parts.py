"""Refusing to certify trained weights on data that are named as training or validation data.

Standard library only.
"""

import posixpath
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from pacsmooth.data.names import Part, is_idx, is_part_name, is_table, part_of
from pacsmooth.runtime.errors import InputError

# A data stage records one of these sentences among its notes, so their wording is part of what is stored.
_TEST_IS_VALIDATION = (
    "The test part is the source's validation part. "
    "A certificate on it is false for a checkpoint that was chosen on it."
)
_ONLY_VALIDATION = "Every labelled example is marked as validation data."
ONLY_TRAINING = (
    "Every labelled example is marked as training data. "
    "A certificate on them is false for a model that was trained on them."
)
SEEN_PART_NOTES: dict[str, Part] = {
    _TEST_IS_VALIDATION: "val",
    _ONLY_VALIDATION: "val",
    ONLY_TRAINING: "train",
}
# A folder with one of these names often holds a user's projects, and says nothing about the data in it.
_WORKSPACES = ("dev", "development")


def seen_part_note(parts: Iterable[Part | None]) -> str | None:
    """Return a warning sentence if the examples are marked as training or validation data, and none as test.

    `parts` gives each example's split, or None. The result is None if any is "test", or if none has a split.
    A bound on such data would be computed on examples that trained weights have probably seen.
    """
    present = set(parts)
    if "test" in present or present == {None}:
        return None
    if present <= {"train", None}:
        return ONLY_TRAINING
    return _TEST_IS_VALIDATION if len(present) > 1 else _ONLY_VALIDATION


def with_wrapper_part(parts: Sequence[Part | None], files: Sequence[str]) -> Sequence[Part | None]:
    """Return `parts`, each file's split such as "train", filled in if all are None and a folder names one.

    That folder must hold all `files`, as set/val/ may.
    """
    if any(parts) or not files:
        return parts
    wrappers = posixpath.commonpath([posixpath.dirname(file) for file in files]).split("/")
    return [next(filter(None, map(_part_of_folder, reversed(wrappers))), None)] * len(parts)


def with_unseen_as_test(parts: Sequence[Part | None], unseen: Collection[str]) -> list[Part | None]:
    """Return `parts`, each example's split, with "test" for those that the user says the model never saw.

    Those are in `unseen`. There "val" means "eval" instead, if any example is in that split.
    """
    # Of val/ and eval/, only the one that would be certified is meant. The other has surely been seen.
    meant = {*unseen} - {"val"} | {"eval"} if "val" in unseen and "eval" in parts else unseen
    return ["test" if part in meant else part for part in parts]


def check_notes_are_unseen(notes: Iterable[str], unseen: Collection[str]) -> None:
    """Raise InputError if a data set's `notes` say that a bound would use its training or validation images.

    `unseen` lists the splits, "train" or "val", that the user says the model never saw. Those pass.
    """
    for part in (SEEN_PART_NOTES[note] for note in notes if note in SEEN_PART_NOTES):
        if part not in unseen:
            raise _seen_part_error("The images that would be certified are marked", part)


def check_path_is_unseen(path: str, unseen: Collection[str]) -> None:
    """Raise InputError if a path, like set/train or val.zip, names its data as training or validation data.

    `unseen` lists the splits, "train" or "val", that the user says the model never saw. Those pass.
    """
    part = _part_of_source(Path(path).expanduser())
    if part == "eval":  # What is called `eval` is as often the validation set as the test set.
        part = "val"
    if part and part != "test" and part not in unseen:
        raise _seen_part_error(f"{path} is named", part)


def _part_of_source(path: Path) -> Part | None:
    """Return the split, such as "train", that a path's own name or a folder above it mentions, or None.

    The nearest three folders count, except those that also hold the working folder.
    """
    for place in (path.absolute(), path.resolve()):
        is_file = place.is_file()
        if part := part_of(place.stem if is_file else place.name):
            return part
        # A list of images or an IDX file belongs to its folder, even to the working folder.
        home = [place.parent] if is_file and (is_table(place.name) or is_idx(place.name)) else []
        above = [folder for folder in place.parents if not Path.cwd().is_relative_to(folder)]
        for folder in [*home, *above][:3]:
            if part := _part_of_folder(folder.name):
                return part
    return None


def _part_of_folder(name: str) -> Part | None:
    """Return the split, such as "train", if a folder's name says only that, or None. `dev` gives None."""
    return part_of(name) if is_part_name(name) and name.lower() not in _WORKSPACES else None


def _seen_part_error(subject: str, part: Part) -> InputError:
    """Return the error that refuses data of the split `part`, "train" or "val", which the model probably saw.

    Its message starts with `subject`.
    """
    title, use = ("training", "trained") if part == "train" else ("validation", "chosen")
    return InputError(
        f"{subject} as {title} data, so the weights were probably {use} on them. Give images that the model "
        f"never saw. If it never saw these, say so with --unseen {part} (in a config, `unseen: {part}`)."
    )
