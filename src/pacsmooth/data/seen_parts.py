"""Parts whose names say that trained weights have seen them. Standard library only."""

import posixpath
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from pacsmooth.data.names import Part, is_idx, is_part_name, is_table, part_of
from pacsmooth.runtime.errors import InputError

# A data stage records one of these among its notes, so their wording is part of what is stored.
FROM_VALIDATION = (
    "The test part is the source's validation part. "
    "A certificate on it is false for a checkpoint that was chosen on it."
)
ONLY_VALIDATION = "Every labelled example is marked as validation data."
ONLY_TRAINING = (
    "Every labelled example is marked as training data. "
    "A certificate on them is false for a model that was trained on them."
)
MARKS: dict[str, Part] = {FROM_VALIDATION: "val", ONLY_VALIDATION: "val", ONLY_TRAINING: "train"}
# As a folder of projects, it says nothing about the data in it.
_WORKSPACES = ("dev", "development")


def mark_of(parts: Iterable[Part | None]) -> str | None:
    """The note for a source whose last part, on which trained weights would be certified, is no test part."""
    present = set(parts)
    if "test" in present or present == {None}:
        return None
    if present <= {"train", None}:
        return ONLY_TRAINING
    return FROM_VALIDATION if len(present) > 1 else ONLY_VALIDATION


def with_wrapper(parts: Sequence[Part | None], files: Sequence[str]) -> Sequence[Part | None]:
    """The parts. Where there are none, a folder that holds all the files may name one, as in set/val/cat."""
    if any(parts) or not files:
        return parts
    wrappers = posixpath.commonpath([posixpath.dirname(file) for file in files]).split("/")
    return [next(filter(None, map(_part_of_folder, reversed(wrappers))), None)] * len(parts)


def as_unseen(parts: Sequence[Part | None], unseen: Collection[str]) -> list[Part | None]:
    """The parts, with those that the user calls unseen counted as the test part."""
    # Of val/ and eval/, only the one that would be certified is meant. The other has surely been seen.
    meant = {*unseen} - {"val"} | {"eval"} if "val" in unseen and "eval" in parts else unseen
    return ["test" if part in meant else part for part in parts]


def check_marks(notes: Iterable[str], unseen: Collection[str] = ()) -> None:
    """Refuse data whose notes mark them as seen in training or validation."""
    for part in (MARKS[note] for note in notes if note in MARKS):
        if part not in unseen:
            raise _refusal("The images that would be certified are marked", part)


def check_path(path: str, unseen: Collection[str]) -> None:
    """Refuse a source that is itself a training or validation part, as set/train or val.zip is."""
    part = _part_of_path(Path(path).expanduser())
    if part and part != "test" and _usual_name(part) not in unseen:
        raise _refusal(f"{path} is named", _usual_name(part))


def _part_of_path(path: Path) -> Part | None:
    """By its own name, or else by the nearest folder above it that is not also above the working folder."""
    for place in (Path(path).absolute(), path.resolve()):
        is_file = place.is_file()
        if own := part_of(place.stem if is_file else place.name):
            return own
        # A list of images or an IDX file belongs to its folder, even to the working one.
        nearest = [place.parent] if is_file and (is_table(place.name) or is_idx(place.name)) else []
        above = [folder for folder in place.parents if not Path.cwd().is_relative_to(folder)]
        for folder in [*nearest, *above][:3]:
            if part := _part_of_folder(folder.name):
                return part
    return None


def _part_of_folder(name: str) -> Part | None:
    return part_of(name) if is_part_name(name) and name.lower() not in _WORKSPACES else None


def _usual_name(part: Part) -> Part:
    """What is called `eval` is as often the validation set as the test set."""
    return "val" if part == "eval" else part


def _refusal(subject: str, part: Part) -> InputError:
    title, use = ("training", "trained") if part == "train" else ("validation", "chosen")
    return InputError(
        f"{subject} as {title} data, so the weights were probably {use} on them. Give images that the model "
        f"never saw. If it never saw these, say so with --unseen {part} (in a config, `unseen: {part}`)."
    )
