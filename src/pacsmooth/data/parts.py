"""What the name of a file, folder, array or column says about the split. Standard library only."""

import re
from functools import lru_cache
from typing import Literal

from pacsmooth.data.names import words

# People call both their validation set and their test set "eval", so it ranks between the two.
Part = Literal["train", "val", "eval", "test"]
PARTS: tuple[Part, ...] = ("train", "val", "eval", "test")

_PART_WORDS: dict[str, Part] = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development"), "val"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **dict.fromkeys(("test", "testing", "t10k", "tst", "holdout", "heldout", "unseen"), "test"),
}
# Words that leave a part's name a part's name, as in `train_images` or `is_test_set`.
_FILLERS = {
    *("set", "data", "dataset", "split", "subset", "part", "fold", "folder", "dir", "public", "private"),
    *("image", "images", "img", "imgs", "file", "files", "list", "ids", "idx", "indices", "labels"),
    *("is", "in", "for", "use", "used", "flag", "mask", "sample", "samples"),
}
_NEGATIONS = {"no", "not", "non"}
_GLUED = re.compile(f"({'|'.join(_PART_WORDS)})(?:{'|'.join(sorted(_FILLERS))})?[0-9]*")
_SPLIT_WORD = re.compile(r"(?:data|k|cv)?(?:split|fold)s?[0-9]*")


def _words(name: str) -> list[str]:
    return re.sub(r"\b(hold|held) out\b", r"\1out", " ".join(words(name))).split()


@lru_cache(maxsize=4096)
def part_of(name: str) -> Part | None:
    """The part that a name such as `train`, `x_test`, `testset` or `Validation set` mentions."""
    found = _words(name)
    parts = {_PART_WORDS[match[1]] for word in found if (match := _GLUED.fullmatch(word))}
    return parts.pop() if len(parts) == 1 and _NEGATIONS.isdisjoint(found) else None


def is_part_name(name: str) -> bool:
    """Whether a name says nothing but a part: `test_images` does, and `test_positive` does not."""
    return part_of(name) is not None and all(
        _GLUED.fullmatch(word) or word in _FILLERS or word.isdigit() for word in _words(name)
    )


def mentions_part(name: str) -> bool:
    """Unlike `part_of`, this is also true of `train_or_test` and `not_train`."""
    return any(map(_GLUED.fullmatch, _words(name)))


def mentions_split(name: str) -> bool:
    return any(map(_SPLIT_WORD.fullmatch, words(name)))


def part_in_path(path: str) -> Part | None:
    """The part that the outermost component with one mentions."""
    return next(filter(None, map(part_of, path.split("/"))), None)
