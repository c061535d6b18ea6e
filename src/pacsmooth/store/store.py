"""Stages on disk. Whatever is read from here is first checked against the hashes that its job recorded."""

import logging
import re
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, check_format, hash_file, hash_json, read_json, write_json
from pacsmooth.runtime.provenance import versions
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import ID_PATTERN, Stage

log = logging.getLogger(__name__)

FORMAT = 1
SETTINGS, RECORD, CHECKPOINT, LOCK = "settings.json", "record.json", "checkpoint.safetensors", ".lock"
# The only output that Snakemake knows of. It deletes a job's outputs on every failure and retry.
DONE = "done"

# Writes a stage's files into its folder, and returns the facts to record with them.
Work = Callable[["Store", Stage, Checkpoint], Json]


class Store:
    """A folder of stages: results/store, or one run's own copy of those that it used."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._stages: dict[str, Stage] = {}
        self._records: dict[str, Json] = {}
        self._intact: set[Path] = set()

    def folder(self, stage: Stage) -> Path:
        return self.root / stage.id

    def write_settings(self, stage: Stage) -> None:
        """Jobs read these and never the config, so editing it cannot reach a job that is queued."""
        path = self.folder(stage) / SETTINGS
        content = {"format": FORMAT, "revision": stage.revision, "settings": stage.settings}
        content |= {"parents": [parent.id for parent in stage.parents], "context": stage.context}
        try:
            current = read_json(path) == content
        except InputError:
            current = False
        if not current:
            write_json(path, content)

    def stage(self, stage_id: str) -> Stage:
        if stage_id not in self._stages:
            if not re.fullmatch(ID_PATTERN, stage_id):
                raise InputError(f"'{stage_id}' is not a stage. Give a folder such as results/store/prior/….")
            path = self.root / stage_id / SETTINGS
            stored = _read_versioned(path, "revision", "settings", "parents", "context")
            kind, name = stage_id.split("/")
            parents = tuple(map(self.stage, stored["parents"]))
            stage = Stage(
                kind, name[:-13], stored["settings"], parents, stored["revision"], stored["context"]
            )
            if stage.id != stage_id:
                raise InputError(f"{path} does not match the hash in its folder's name. Undo any edit to it.")
            self._stages[stage_id] = stage
        return self._stages[stage_id]

    def record(self, stage: Stage) -> Json:
        """What a finished stage recorded, once it is known to stem from the very parents that are here."""
        if stage.id not in self._records:
            path = self.folder(stage) / RECORD
            try:
                record = _read_versioned(path, "digest")
            except InputError as error:
                raise InputError(f"{error} {self._cure(stage)}") from None
            content = {key: value for key, value in record.items() if key != "digest"}
            if record["digest"] != hash_json(content) or record["stage"] != stage.id:
                raise InputError(f"{path} is damaged: it does not match its hash. {self._cure(stage)}")
            if record["parents"] != self._hashes_of_parents(stage):
                raise InputError(f"{path} was made from other inputs than are here now. {self._cure(stage)}")
            self._records[stage.id] = record
        return self._records[stage.id]

    def file(self, stage: Stage, name: str) -> Path:
        path = self.folder(stage) / name
        if path not in self._intact:
            expected = self.record(stage)["files"].get(name)
            if not path.is_file():
                raise InputError(f"{path} is missing. {self._cure(stage)}")
            if hash_file(path) != expected:
                raise InputError(f"{path} is damaged: it does not match its hash. {self._cure(stage)}")
            self._intact.add(path)
        return path

    def files(self, stage: Stage) -> list[Path]:
        return [self.file(stage, name) for name in self.record(stage)["files"]]

    def is_done(self, stage: Stage) -> bool:
        return (self.folder(stage) / DONE).exists()

    def build(self, stage: Stage, work: Work) -> None:
        """Do a stage's work, unless it is there and intact. Another workflow that wants it waits here."""
        folder = self.folder(stage)
        lock = FileLock(folder / LOCK)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            log.info(f"Waiting for another job that is building {folder}")
            lock.acquire()
        try:
            if not self._is_intact(stage):
                self._run(stage, work)
            (folder / CHECKPOINT).unlink(missing_ok=True)
            (folder / DONE).touch()
        finally:
            lock.release()

    def _is_intact(self, stage: Stage) -> bool:
        if not (self.folder(stage) / RECORD).exists():
            return False
        self._hashes_of_parents(stage)
        try:
            self.files(stage)
        except InputError as error:
            log.warning(f"Building again: {str(error).removesuffix(self._cure(stage))}")
            return False
        log.info(f"{self.folder(stage)} is already built.")
        return True

    def _run(self, stage: Stage, work: Work) -> None:
        folder = self.folder(stage)
        parents = self._hashes_of_parents(stage)
        for leftover in (*folder.glob(".partial-*"), folder / DONE, folder / RECORD):
            leftover.unlink(missing_ok=True)
        self._records.pop(stage.id, None)
        checkpoint = Checkpoint(folder / CHECKPOINT, hash_json([stage.id, parents]))
        facts = work(self, stage, checkpoint)
        made = (path for path in sorted(folder.iterdir()) if path.name not in (SETTINGS, CHECKPOINT))
        files = {path.name: hash_file(path) for path in made if not path.name.startswith(".")}
        record = {"format": FORMAT, "stage": stage.id, "files": files, "parents": parents, **facts}
        if checkpoint.devices:
            record["device"] = " + ".join(checkpoint.devices)
        record |= {"seconds": round(checkpoint.seconds, 2), "versions": versions()}
        write_json(folder / RECORD, {**record, "digest": hash_json(record)})

    def _hashes_of_parents(self, stage: Stage) -> dict[str, str]:
        return {parent.id: hash_json(self.record(parent)["files"]) for parent in stage.parents}

    def _cure(self, stage: Stage) -> str:
        return f"Delete {self.folder(stage)} and run the workflow again."


def _read_versioned(path: Path, *keys: str) -> Json:
    record = read_json(path)
    check_format(path, record.get("format"), FORMAT)
    if missing := [key for key in keys if key not in record]:
        raise InputError(f"{path} is damaged: it has no '{missing[0]}'.")
    return record
