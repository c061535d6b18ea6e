"""Writing a file that must not replace another."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that this call has made, and remove it again if the block fails.

    Raises FileExistsError if anything has the name at that moment, even a link that leads nowhere.
    """
    file = path.open("xb")
    try:
        with file:
            yield file
    except BaseException:
        path.unlink(missing_ok=True)
        raise
