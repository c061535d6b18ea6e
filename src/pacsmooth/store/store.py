"""Stages on disk. Whatever is read from here is first checked against the hashes that its job recorded."""

import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.errors import InputError, MissingFile
from pacsmooth.runtime.files import Json, hash_file, hash_json, write_json
from pacsmooth.runtime.provenance import commits, versions
from pacsmooth.store.formats import FORMAT, RECORD, SETTINGS, inputs_of, read_record, read_settings
from pacsmooth.store.locks import locked
from pacsmooth.store.stage import AnyStage, S, Stage, is_stage_id

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.safetensors"
# The only output that Snakemake knows of. It deletes a job's outputs on every failure and retry.
DONE = "done"
LOCK, REDO = ".lease", ".redo"

# Writes a stage's files into its folder, and returns the facts to record with them.
Work = Callable[["Store", Stage[S], Checkpoint], Json]


class Store:
    """A folder of stages: results/store, or one run's own copy of those that it used."""

    def __init__(self, root: Path, digest: Callable[[Path], str] = hash_file) -> None:
        self.root, self.digest = root, digest
        self._stages: dict[str, AnyStage] = {}
        self._records: dict[str, Json] = {}
        self._checked: set[Path] = set()

    def folder(self, stage: AnyStage) -> Path:
        return self.root / stage.id

    def write_settings(self, stage: AnyStage) -> None:
        """Store all that a stage's job reads, so that editing the config cannot reach a queued job."""
        path = self.folder(stage) / SETTINGS
        content = {"revision": stage.revision, "settings": stage.stored, "code": stage.code}
        content |= {"parents": [parent.id for parent in stage.parents], "context": stage.context}
        with suppress(InputError):
            found = read_settings(path)
            if found == content | {"format": found["format"]}:
                return
        write_json(path, {"format": FORMAT, **content})

    def stage(self, stage_id: str) -> AnyStage:
        if stage_id not in self._stages:
            kind, _, name = stage_id.partition("/")
            if not is_stage_id(stage_id):
                raise InputError(f"'{stage_id}' is not a stage. Give a folder such as results/store/prior/….")
            path = self.root / stage_id / SETTINGS
            found = read_settings(path)
            parents = tuple(map(self.stage, found["parents"]))
            stage: AnyStage = Stage(
                kind,
                name[:-13],
                found["settings"],
                parents,
                found["revision"],
                found["code"],
                found["context"],
            )
            if stage.id != stage_id:
                raise InputError(f"{path} does not match the hash in its folder's name. Undo any edit to it.")
            self._stages[stage_id] = stage
        return self._stages[stage_id]

    def record(self, stage: AnyStage) -> Json:
        """What a finished stage recorded, once it is known to stem from the very ancestors that are here."""
        if stage.id not in self._records:
            path = self.folder(stage) / RECORD
            try:
                record = read_record(path)
            except InputError as error:
                raise type(error)(f"{error} {_CURE}") from None
            content = {key: value for key, value in record.items() if key != "digest"}
            if record["digest"] != hash_json(content) or record["stage"] != stage.id:
                raise InputError(f"{path} is damaged: it does not match its hash. {_CURE}")
            inputs, hashes = inputs_of(stage, record)
            if hashes != self.hashes(inputs):
                raise InputError(f"{path} was made from other inputs than are here now. {_CURE}")
            self._records[stage.id] = record
        return self._records[stage.id]

    def hashes(self, stages: tuple[AnyStage, ...]) -> dict[str, str]:
        return {stage.id: hash_json(self.record(stage)["files"]) for stage in stages}

    def file(self, stage: AnyStage, name: str) -> Path:
        path = self.folder(stage) / name
        if path not in self._checked:
            expected = self.record(stage)["files"].get(name)
            if not path.is_file():
                raise MissingFile(f"{path} is missing. {_CURE}")
            if self.digest(path) != expected:
                raise InputError(f"{path} is damaged: it does not match its hash. {_CURE}")
            self._checked.add(path)
        return path

    def files(self, stage: AnyStage) -> list[Path]:
        return [self.file(stage, name) for name in self.record(stage)["files"]]

    def is_done(self, stage: AnyStage) -> bool:
        return (self.folder(stage) / DONE).exists()

    def is_recorded(self, stage: AnyStage) -> bool:
        return _succeeds(self.record, stage)

    def is_intact(self, stage: AnyStage) -> bool:
        return _succeeds(self.files, stage)

    def ask_to_redo(self, stage: AnyStage, redo: bool) -> None:
        """Whether its next job recomputes the stage even if it is intact."""
        if redo:
            (self.folder(stage) / REDO).touch()
        else:
            (self.folder(stage) / REDO).unlink(missing_ok=True)

    def build(self, stage: Stage[S], work: Work[S], code: Json | None = None) -> None:
        """Do a stage's work, unless it is there and intact. Another workflow that wants it waits here."""
        folder = self.folder(stage)
        with locked(folder / LOCK) as check_held:
            ancestors = self.hashes(stage.ancestors)
            if not (folder / REDO).exists() and self.is_intact(stage):
                log.info(f"{folder} is already built.")
            else:
                self._clear(stage)
                checkpoint = Checkpoint(folder / CHECKPOINT, hash_json([stage.id, ancestors]))
                facts = work(self, stage, checkpoint)
                check_held()
                self._write_record(stage, {"ancestors": ancestors, **facts, "code": code or {}}, checkpoint)
            (folder / CHECKPOINT).unlink(missing_ok=True)
            (folder / DONE).touch()

    def _clear(self, stage: AnyStage) -> None:
        """The record goes first, so that a stage is never intact with a mix of old and new files."""
        folder = self.folder(stage)
        for path in (
            folder / DONE,
            folder / RECORD,
            folder / REDO,
            *folder.glob(".partial-*"),
            *_made(folder),
        ):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
            self._checked.discard(path)
        self._records.pop(stage.id, None)

    def _write_record(self, stage: AnyStage, facts: Json, checkpoint: Checkpoint) -> None:
        files = {path.name: hash_file(path) for path in _made(self.folder(stage))}
        record = {"format": FORMAT, "stage": stage.id, "files": files, **facts}
        if checkpoint.devices:
            record["device"] = " + ".join(checkpoint.devices)
        record |= {"seconds": round(checkpoint.seconds, 2), "versions": versions(), "commits": commits()}
        write_json(self.folder(stage) / RECORD, {**record, "digest": hash_json(record)})


_CURE = "Run the workflow again, which rebuilds it."


def _succeeds(read: Callable[[AnyStage], object], stage: AnyStage) -> bool:
    try:
        read(stage)
    except InputError:
        return False
    return True


def _made(folder: Path) -> list[Path]:
    """The files that a stage's work leaves."""
    others = (SETTINGS, CHECKPOINT, DONE)
    return [path for path in sorted(folder.iterdir()) if path.name not in others and path.name[0] != "."]
