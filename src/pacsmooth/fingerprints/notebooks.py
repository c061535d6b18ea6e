"""Reading a user's notebook, and hashing what decides its report: its cells, and the files that it reads."""

import json
from collections.abc import Iterable
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, decode_text, hash_file, hash_json


def read_notebook(path: str) -> Json:
    """Return the JSON of a user's .ipynb file. Raise InputError if it is missing or is no notebook."""
    try:
        notebook: Json = json.loads(decode_text(_existing(path).read_bytes()))
        _cells(notebook)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{path} is not a Jupyter notebook. Open it in Jupyter, and save it as .ipynb."
        ) from None
    return notebook


def hash_notebook(path: str) -> str:
    """Return a hash of a notebook's cells. Running it and saving its outputs leaves the hash as it is."""
    return hash_json(_cells(read_notebook(path)))


def hash_files(paths: Iterable[str]) -> dict[str, str]:
    """Return the hash of each of these files, by its path. Raise InputError if one is missing."""
    return {path: hash_file(_existing(path)) for path in paths}


def _cells(notebook: Json) -> list[object]:
    """Return the type, the lines, the tags and any attached pictures of each cell."""
    return [
        [
            cell["cell_type"],
            "".join(cell["source"]).splitlines(),
            cell["metadata"].get("tags", []),
            cell.get("attachments") or {},
        ]
        for cell in notebook["cells"]
    ]


def _existing(path: str) -> Path:
    """Return the path of a file with ~ expanded, or raise InputError if there is no such file."""
    if not (file := Path(path).expanduser()).is_file():
        raise InputError(f"There is no file {path}. Check the path; a relative one starts at {Path.cwd()}.")
    return file
