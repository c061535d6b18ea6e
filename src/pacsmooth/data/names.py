"""What the name of a file, folder or column says about its kind and its part. Standard library only.

A *part* is one side of a source's own split: its training, validation, evaluation or test examples.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

# People call both their validation set and their test set "eval", so that part ranks between the two.
Part = Literal["train", "val", "eval", "test"]
PARTS: tuple[Part, ...] = ("train", "val", "eval", "test")

ARRAY_CURE = (
    "Save images and labels in one .npz, as in np.savez('data.npz', images=np.load('images.npy'), "
    "labels=np.load('labels.npy')), and give that file"
)

_IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2"),
    # These formats cannot be read, but their files are examples, so they must be refused and not skipped.
    *(".heic", ".heif", ".jxl", ".dcm"),
)
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet")
_JUNK = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "icon\r"}
_IDX = re.compile(r"idx\d-(ubyte|int)(\.gz)?$|\.idx(\.gz)?$", re.IGNORECASE)
_BATCH = re.compile(r"(^|/)(data_batch_\d+|test_batch)(\.bin)?$")
_BATCH_META = re.compile(r"(^|/)batches\.meta(\.txt)?$")

_PART_WORDS: dict[str, Part] = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development"), "val"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **dict.fromkeys(("test", "testing", "t10k", "tst", "holdout", "heldout", "unseen"), "test"),
}
# These words add no meaning to a part's name, as in `train_images` or `is_test_set`.
_FILLERS = {
    *("set", "data", "dataset", "split", "subset", "part", "fold", "folder", "dir", "public", "private"),
    *("image", "images", "img", "imgs", "file", "files", "list", "ids", "idx", "indices", "labels"),
    *("is", "in", "for", "use", "used", "flag", "mask", "sample", "samples"),
}
_NEGATIONS = {"no", "not", "non"}
# A filler or a number may be glued to a part's word, as in `testset` or `val2017`.
_PART_WORD = re.compile(f"({'|'.join(_PART_WORDS)})(?:{'|'.join(sorted(_FILLERS))})?[0-9]*")
_SPLIT_WORD = re.compile(r"(?:data|k|cv)?(?:split|fold)s?[0-9]*")


def is_image(name: str) -> bool:
    """Return whether a file name has an image format's extension, even one that cannot be read."""
    return name.lower().endswith(_IMAGE_SUFFIXES)


def is_idx(name: str) -> bool:
    """Return whether a file is named like one in MNIST's IDX format, gzipped or not."""
    return bool(_IDX.search(name))


def is_array(name: str) -> bool:
    """Return whether a file name ends in .npy or .npz."""
    return name.lower().endswith((".npy", ".npz"))


def is_table(name: str) -> bool:
    """Return whether a file name has the extension of CSV, TSV, plain text, JSON Lines or Parquet."""
    return name.lower().endswith(_TABLE_SUFFIXES)


def is_batch(name: str) -> bool:
    """Return whether a file is named like a CIFAR-10 batch, such as `data_batch_1` or `test_batch.bin`."""
    return bool(_BATCH.search(name))


def is_batch_meta(name: str) -> bool:
    """Return whether a file is named like CIFAR-10's list of classes, `batches.meta`."""
    return bool(_BATCH_META.search(name))


def is_junk(component: str) -> bool:
    """Return whether a file or folder name is one that systems and tools leave behind, such as .DS_Store."""
    is_hidden = component.startswith(".") and not is_image(component)
    return is_hidden or component.startswith("._") or component.lower() in _JUNK


def normalise_unicode(name: str) -> str:
    """Return a name with one spelling of its accents (NFC), whichever system wrote it."""
    if name.isascii():
        return name
    raw = name.encode(errors="surrogateescape")
    try:
        return unicodedata.normalize("NFC", raw.decode())
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def words(name: str) -> list[str]:
    """Split a name into lower-case words, at punctuation, spaces, underscores and camelCase."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def spaced(name: str) -> str:
    """Return a name's lower-case words joined by spaces, so that `PatientID` gives `patient id`."""
    return " ".join(words(name))


def unspaced(name: str) -> str:
    """Return a name's lower-case words run together, so that `Data_Set` gives `dataset`."""
    return "".join(words(name))


def stem(name: str) -> str:
    """Return a file's name without its folders and its extension."""
    base = name.rpartition("/")[2]
    return base.rpartition(".")[0] or base


def image_sort_key(name: str) -> tuple[str, str]:
    """Return a sort key under which a file keeps its place when only its extension changes."""
    return name.rpartition(".")[0], name


def quoted(names: Sequence[str], shown: int = 3) -> str:
    """Return the first `shown` names as text for a message, as in "'a', 'b', 'c' and 2 more"."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(f"'{name}'" for name in names[:shown]) + more


@lru_cache(maxsize=4096)
def part_of(name: str) -> Part | None:
    """Return "train", "val", "eval" or "test", whichever a name like `x_test` or `Validation set` mentions.

    The result is None if the name mentions none or several of them, or a negation.
    """
    name_words = _words_joining_holdout(name)
    parts = {_PART_WORDS[match[1]] for word in name_words if (match := _PART_WORD.fullmatch(word))}
    return parts.pop() if len(parts) == 1 and _NEGATIONS.isdisjoint(name_words) else None


def is_part_name(name: str) -> bool:
    """Return whether a name means just train, val, eval or test, as `test_set` but not `test_cat` does."""
    return part_of(name) is not None and all(
        _PART_WORD.fullmatch(word) or word in _FILLERS or word.isdigit()
        for word in _words_joining_holdout(name)
    )


def mentions_part(name: str) -> bool:
    """Return whether any word of a name means train, val, eval or test, even in `not_train`."""
    return any(map(_PART_WORD.fullmatch, _words_joining_holdout(name)))


def mentions_split(name: str) -> bool:
    """Return whether a name holds a word such as `split`, `fold` or `kfold3`."""
    return any(map(_SPLIT_WORD.fullmatch, words(name)))


def part_in_path(path: str) -> Part | None:
    """Return "train", "val", "eval" or "test" for the outermost path component that mentions one, or None."""
    return next(filter(None, map(part_of, path.split("/"))), None)


def _words_joining_holdout(name: str) -> list[str]:
    """Split a name into lower-case words, of which "hold out" and "held out" each count as one."""
    return re.sub(r"\b(hold|held) out\b", r"\1out", spaced(name)).split()
