"""What the reader of a source decided or left out, kept with the data for certificates to carry."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import read_json, write_json

FORMAT = 1
# A file of its own, so that the data's other files and their hashes do not depend on any wording.
NOTES = "notes.json"


@dataclass(frozen=True)
class Notes:
    sentences: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (path := folder / NOTES).exists():
            return cls()
        match read_json(path):
            case {"format": 1, "sentences": list() as sentences}:
                return cls(tuple(sentences))
        raise InputError(f"{path} is damaged. Delete {folder} to convert the data again.")

    def write(self, folder: Path) -> None:
        if self == Notes():
            (folder / NOTES).unlink(missing_ok=True)
        else:
            write_json(folder / NOTES, {"format": FORMAT, **asdict(self)})
