"""What the name of a file, folder or column says about it. Standard library only."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2"),
    # These cannot be read, but they are examples, so they must be refused rather than passed over.
    *(".heic", ".heif", ".jxl", ".dcm"),
)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet")
ARRAY_CURE = (
    "Save images and labels in one .npz, as in np.savez('data.npz', images=np.load('images.npy'), "
    "labels=np.load('labels.npy')), and give that file"
)
_JUNK = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "icon\r"}
_IDX = re.compile(r"idx\d-(ubyte|int)(\.gz)?$|\.idx(\.gz)?$", re.IGNORECASE)
_BATCH = re.compile(r"(^|/)(data_batch_\d+|test_batch)(\.bin)?$")
_BATCH_NAMES = re.compile(r"(^|/)batches\.meta(\.txt)?$")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_idx(name: str) -> bool:
    return bool(_IDX.search(name))


def is_array(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz"))


def is_table(name: str) -> bool:
    return name.lower().endswith(TABLE_SUFFIXES)


def is_batch(name: str) -> bool:
    return bool(_BATCH.search(name))


def is_batch_meta(name: str) -> bool:
    return bool(_BATCH_NAMES.search(name))


def is_junk(component: str) -> bool:
    """Whether a file or folder is one that systems and tools leave behind."""
    hidden = component.startswith(".") and not is_image(component)
    return hidden or component.startswith("._") or component.lower() in _JUNK


def clean(name: str) -> str:
    """One spelling of accents, whichever system wrote the name."""
    if name.isascii():
        return name
    raw = name.encode(errors="surrogateescape")
    try:
        return unicodedata.normalize("NFC", raw.decode())
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def stem(name: str) -> str:
    """A file's name without its folders and its extension."""
    base = name.rpartition("/")[2]
    return base.rpartition(".")[0] or base


def image_order(name: str) -> tuple[str, str]:
    """A sort key under which a file keeps its place when only its extension changes."""
    return name.rpartition(".")[0], name


def some(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(f"'{name}'" for name in names[:shown]) + more


# What the name of a file, folder, array or column says about the split. Standard library only.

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
