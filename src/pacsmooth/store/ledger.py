"""The working folder's record of tries, and of the examples that chose σ. Entries are only ever added."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from pacsmooth.data.groups.marks import Marks
from pacsmooth.runtime.arrays import read_arrays, write_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, check_format, read_json, write_bytes, write_json
from pacsmooth.store.locks import in_use

FORMAT = 1
LEDGER, ENTRIES = Path("pacsmooth-ledger"), "ledger.json"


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
                yield record
                write_json(self.folder / ENTRIES, record)
        except PermissionError:
            raise InputError(
                f"Tries are counted in {self.folder}, which cannot be written. Work in a folder of your own."
            ) from None

    def _record(self) -> Json:
        path = self.folder / ENTRIES
        if not path.exists():
            return {"format": FORMAT, "tries": {}, "spared": [], "spared_keys": []}
        record = read_json(path)
        check_format(path, record.get("format"), FORMAT)
        if not {"tries", "spared", "spared_keys"} <= record.keys():
            raise InputError(f"{path} is damaged. Restore it, since it counts your tries.")
        return record

    def _read(self, name: str) -> Marks:
        path = self.folder / name
        if not path.is_file():
            raise InputError(f"{path} is missing. Restore it, since it tells which examples have been used.")
        return Marks.from_arrays(read_arrays(path))

    def _write(self, examples: Marks) -> str:
        arrays = examples.to_arrays()
        digest = hashlib.sha256(b"".join(map(np.ndarray.tobytes, arrays.values())))
        name = f"{digest.hexdigest()[:16]}.safetensors"
        write_arrays(self.folder / name, arrays)
        return name
