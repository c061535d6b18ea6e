"""The ledger: the working folder's list of tries, and of the examples that are reserved as they chose σ.

Entries are only ever added. They name each set of examples by a file of its images' signatures, which lies
beside the list. See "Tries" in docs/certificate.md.
"""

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
from pacsmooth.store.locks import exclusive_use
from pacsmooth.store.signatures import Signatures

_FORMAT = 1
LEDGER, ENTRIES = Path("pacsmooth-ledger"), "ledger.json"
_CURE = (
    "Restore the ledger from a copy, since it counts your tries. If there is none, move its folder away, and "
    "certify only on images that no earlier try or search has used."
)
_SignaturesFile = Annotated[str, Field(pattern=r"^[0-9a-f]{16}\.safetensors$")]


class _PilotChoice(BaseModel, extra="forbid", strict=True):
    """The number of trials, and the factor on their votes, that a try's first pilot chose."""

    trials: int = Field(ge=1)
    vote_scale: float = Field(default=1, gt=0)


class _Try(BaseModel, extra="forbid", strict=True):
    """One try as the ledger stores it: its number, the file of its examples, and its pilot's choice."""

    number: int = Field(ge=1)
    examples: _SignaturesFile
    chosen: _PilotChoice | None = None


class _Entries(BaseModel, extra="forbid", strict=True):
    """The schema of ledger.json: the tries by name, and the files and keys of the reserved examples."""

    format: int
    tries: dict[str, _Try]
    spared: list[_SignaturesFile]
    spared_keys: list[str]


class Ledger:
    """The ledger in the working folder. Each use reads and checks its files afresh."""

    def __init__(self) -> None:
        """Point at ./pacsmooth-ledger/, which lists the attempts to certify. Nothing is read or made yet."""
        self.folder = LEDGER.absolute()

    def enter_try(self, name: str, examples: Signatures) -> Json:
        """Record a named attempt to certify on these examples, unless it is known, and return its entry.

        The entry's "number" is the attempt's place, from 1, among those whose examples overlap its own.
        """
        with self._updating() as entries:
            if name not in entries["tries"]:
                overlaps = cache(lambda file: examples.overlaps(self._read_signatures(file)))
                tries = entries["tries"].values()
                earlier = [each["number"] for each in tries if overlaps(each["examples"])]
                number = 1 + max([len(earlier), *earlier])
                entries["tries"][name] = {"number": number, "examples": self._write_signatures(examples)}
            return dict(entries["tries"][name])

    def keep_first_choice(self, name: str, chosen: Json) -> Json:
        """Save the trial settings `chosen` for the named attempt to certify, unless it already has some.

        Return the settings that are kept, so that a repeat of the attempt uses those of its first pilot run.
        """
        with self._updating() as entries:
            return dict(entries["tries"][name].setdefault("chosen", chosen))

    def reserve(self, examples: Signatures, keys: list[str]) -> None:
        """Record these examples as reserved, which keeps them out of all later certificates.

        `keys` identify the examples in their source, however their pixels are converted.
        """
        with self._updating() as entries:
            entries["spared_keys"] = sorted({*entries["spared_keys"], *keys})
            entries["spared"] = list(dict.fromkeys([*entries["spared"], self._write_signatures(examples)]))

    @property
    def has_reserved(self) -> bool:
        """Whether any command has reserved examples to choose σ."""
        return bool(self._read_entries()["spared"])

    def is_reserved(self, examples: Signatures, keys: list[str]) -> np.ndarray:
        """Return a mask of the examples that the ledger has reserved, found by signature or by key."""
        entries = self._read_entries()
        found = [examples.found_in(self._read_signatures(file)) for file in entries["spared"]]
        return np.asarray(np.any([np.isin(keys, entries["spared_keys"]), *found], axis=0))

    @contextmanager
    def _updating(self) -> Iterator[Json]:
        """Lock the ledger, yield its entries for the caller to change, and then write them back.

        Raise InputError if the ledger's folder cannot be written.
        """
        try:
            with exclusive_use(self.folder / ENTRIES):
                # Sketches are blurred thumbnails of the user's images, which must not slip into a commit.
                write_bytes(self.folder / ".gitignore", b"*\n")
                entries = self._read_entries()
                # The list is written first, since signatures without a list would mean that it was lost.
                if not (self.folder / ENTRIES).exists():
                    write_json(self.folder / ENTRIES, entries)
                yield entries
                write_json(self.folder / ENTRIES, entries)
        except PermissionError:
            raise InputError(
                f"Tries are counted in {self.folder}, which cannot be written. Work in a folder of your own."
            ) from None

    def _read_entries(self) -> Json:
        """Return the content of ledger.json, or empty entries if there is no ledger yet.

        Raise InputError if ledger.json, or any file of image hashes that it names, is missing or damaged.
        """
        path = self.folder / ENTRIES
        # Another command writes its list before its signatures, so the signatures are looked for first.
        if not any(self.folder.glob("*.safetensors")) and not path.exists():
            return {"format": _FORMAT, "tries": {}, "spared": [], "spared_keys": []}
        with _adding_cure_to_errors():
            entries = read_json(path)
        if isinstance(entries.get("format"), int):
            check_format(path, entries["format"], _FORMAT)
        try:
            checked = _Entries.model_validate(entries)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{path} is damaged at '{place}'. {_CURE}") from None
        for name in {*checked.spared, *(entry.examples for entry in checked.tries.values())}:
            self._read_signatures(name)
        return entries

    def _read_signatures(self, name: str) -> Signatures:
        """Read the ledger's file of signatures with this name. Raise InputError if it is lost or damaged."""
        path = self.folder / name
        with _adding_cure_to_errors():
            if not path.is_file():
                raise MissingFile(f"{path} is missing.")
            with suppress(KeyError):
                signatures = Signatures.from_arrays(read_arrays(path))
                if _file_name_of(signatures) == name:
                    return signatures
            raise InputError(f"{path} is damaged: it does not match the hash in its name.")

    def _write_signatures(self, examples: Signatures) -> str:
        """Write the signatures into the ledger's folder, and return the name of their file."""
        name = _file_name_of(examples)
        write_arrays(self.folder / name, examples.to_arrays())
        return name


def _file_name_of(signatures: Signatures) -> str:
    """Return the name of the file that stores these signatures, which is a hash of their content."""
    digest = hashlib.sha256(b"".join(map(np.ndarray.tobytes, signatures.to_arrays().values())))
    return f"{digest.hexdigest()[:16]}.safetensors"


@contextmanager
def _adding_cure_to_errors() -> Iterator[None]:
    """Raise any InputError from the block again, followed by advice on restoring the ledger."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} {_CURE}") from None
