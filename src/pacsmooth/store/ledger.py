"""The working folder's record of tries, and of the examples that chose σ. Entries are only ever added."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from pacsmooth.runtime.arrays import read_arrays, write_arrays
from pacsmooth.runtime.errors import InputError, MissingFile
from pacsmooth.runtime.files import Json, check_format, read_json, write_bytes, write_json
from pacsmooth.store.locks import in_use
from pacsmooth.store.marks import Marks

FORMAT = 1
LEDGER, ENTRIES = Path("pacsmooth-ledger"), "ledger.json"
_CURE = (
    "Restore the ledger from a copy, since it counts your tries. If there is none, move its folder away, and "
    "certify only on images that no earlier try or search has used."
)
_MarksName = Annotated[str, Field(pattern=r"^[0-9a-f]{16}\.safetensors$")]


class _Choice(BaseModel, extra="forbid", strict=True):
    trials: int = Field(ge=1)
    vote_scale: float = Field(default=1, gt=0)


class _Try(BaseModel, extra="forbid", strict=True):
    number: int = Field(ge=1)
    examples: _MarksName
    chosen: _Choice | None = None


class _Entries(BaseModel, extra="forbid", strict=True):
    format: int
    tries: dict[str, _Try]
    spared: list[_MarksName]
    spared_keys: list[str]


class Ledger:
    def __init__(self) -> None:
        self.folder = LEDGER.absolute()

    def enter_try(self, name: str, examples: Marks) -> Json:
        """The entry of the try with this name, made if it is new. Its `number` is its place among those that
        share examples with it.
        """
        with self._updating() as record:
            if name not in record["tries"]:
                overlaps = cache(lambda marks: examples.overlaps(self._read(marks)))
                earlier = [each["number"] for each in record["tries"].values() if overlaps(each["examples"])]
                number = 1 + max([len(earlier), *earlier])
                record["tries"][name] = {"number": number, "examples": self._write(examples)}
            return dict(record["tries"][name])

    def settle_budget(self, name: str, chosen: Json) -> Json:
        """What the first pilot of this try chose, which is `chosen` unless another has finished before."""
        with self._updating() as record:
            return dict(record["tries"][name].setdefault("chosen", chosen))

    def spare(self, examples: Marks, keys: list[str]) -> None:
        """Keep these examples out of all later certificates. `keys` name them however they are converted."""
        with self._updating() as record:
            record["spared_keys"] = sorted({*record["spared_keys"], *keys})
            record["spared"] = list(dict.fromkeys([*record["spared"], self._write(examples)]))

    @property
    def has_spared(self) -> bool:
        return bool(self._record()["spared"])

    def is_spared(self, examples: Marks, keys: list[str]) -> np.ndarray:
        """For each of these, whether it is to be kept out."""
        record = self._record()
        found = [examples.found_in(self._read(marks)) for marks in record["spared"]]
        return np.asarray(np.any([np.isin(keys, record["spared_keys"]), *found], axis=0))

    @contextmanager
    def _updating(self) -> Iterator[Json]:
        try:
            with in_use(self.folder / ENTRIES):
                # Marks are blurred thumbnails of the user's images, which must not slip into a commit.
                write_bytes(self.folder / ".gitignore", b"*\n")
                record = self._record()
                if not (self.folder / ENTRIES).exists():  # Marks without a list would mean that it was lost.
                    write_json(self.folder / ENTRIES, record)
                yield record
                write_json(self.folder / ENTRIES, record)
        except PermissionError:
            raise InputError(
                f"Tries are counted in {self.folder}, which cannot be written. Work in a folder of your own."
            ) from None

    def _record(self) -> Json:
        """Return the list of entries, once it and all the marks that it names are known to be whole."""
        path = self.folder / ENTRIES
        # Another command writes its list before its marks, so the marks are looked for first.
        if not any(self.folder.glob("*.safetensors")) and not path.exists():
            return {"format": FORMAT, "tries": {}, "spared": [], "spared_keys": []}
        with _with_cure():
            record = read_json(path)
        if isinstance(record.get("format"), int):
            check_format(path, record["format"], FORMAT)
        try:
            entries = _Entries.model_validate(record)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{path} is damaged at '{place}'. {_CURE}") from None
        for name in {*entries.spared, *(entry.examples for entry in entries.tries.values())}:
            self._read(name)
        return record

    def _read(self, name: str) -> Marks:
        path = self.folder / name
        with _with_cure():
            if not path.is_file():
                raise MissingFile(f"{path} is missing.")
            with suppress(KeyError):
                marks = Marks.from_arrays(read_arrays(path))
                if _name_of(marks) == name:
                    return marks
            raise InputError(f"{path} is damaged: it does not match the hash in its name.")

    def _write(self, examples: Marks) -> str:
        name = _name_of(examples)
        write_arrays(self.folder / name, examples.to_arrays())
        return name


def _name_of(marks: Marks) -> str:
    digest = hashlib.sha256(b"".join(map(np.ndarray.tobytes, marks.to_arrays().values())))
    return f"{digest.hexdigest()[:16]}.safetensors"


@contextmanager
def _with_cure() -> Iterator[None]:
    """Add the cure to the error about a file of the ledger."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} {_CURE}") from None
