"""What the name of a file, folder or column says about it. Standard library only."""

import re
import unicodedata
from collections.abc import Sequence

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
