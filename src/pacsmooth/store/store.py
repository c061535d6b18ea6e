"""Stages on disk. Whatever is read from here is first checked against the hashes that its job recorded."""

import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.errors import InputError, MissingFile
from pacsmooth.runtime.files import Json, hash_file, hash_json, write_json
from pacsmooth.runtime.provenance import commits, today, versions
from pacsmooth.store.formats import (
    FORMAT,
    RECORD_FILE,
    SETTINGS_FILE,
    read_record,
    read_settings,
    recorded_inputs,
)
from pacsmooth.store.locks import holding_lease
from pacsmooth.store.stage import AnyStage, S, Stage, is_stage_id

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.safetensors"
# Snakemake knows only of this empty file, since it deletes a job's outputs on every failure and retry.
DONE = "done"
LOCK, _REDO = ".lease", ".redo"
_CURE = "Run the workflow again, which rebuilds it."

# A function of this type writes a stage's files into its folder, and returns the facts for its record.
Work = Callable[["Store", Stage[S], Checkpoint], Json]


class Store:
    """A store is a folder of stages: results/store, or one run's own copy of the stages that it used."""

    def __init__(self, root: Path, digest: Callable[[Path], str] = hash_file) -> None:
        """Open the store at `root`. `digest` hashes a file, and may be a version that caches."""
        self.root, self.digest = root, digest
        self._stages: dict[str, AnyStage] = {}
        self._records: dict[str, Json] = {}
        self._checked: set[Path] = set()

    def folder(self, stage: AnyStage) -> Path:
        """Return the path of the stage's folder in the store, which need not exist yet."""
        return self.root / stage.id

    def write_settings(self, stage: AnyStage) -> None:
        """Write a stage's settings.json into its folder, unless the file already has that content.

        The file is all that the stage's job reads, so that editing the config cannot reach a queued job.
        """
        path = self.folder(stage) / SETTINGS_FILE
        content = {"revision": stage.revision, "settings": stage.stored, "code": stage.code}
        content |= {"parents": [parent.id for parent in stage.parents], "context": stage.context}
        with suppress(InputError):
            found = read_settings(path)
            if found == content | {"format": found["format"]}:
                return
        write_json(path, {"format": FORMAT, **content})

    def stage(self, stage_id: str) -> AnyStage:
        """Load the stage with this id, and its ancestors, from their stored settings.

        Raise InputError if the id is malformed, or if the settings are missing or do not hash to the id.
        """
        if stage_id not in self._stages:
            kind, _, name = stage_id.partition("/")
            if not is_stage_id(stage_id):
                raise InputError(f"'{stage_id}' is not a stage. Give a folder such as results/store/prior/….")
            path = self.root / stage_id / SETTINGS_FILE
            found = read_settings(path)
            parents = tuple(map(self.stage, found["parents"]))
            prefix = name.rpartition("-")[0]
            stage: AnyStage = Stage(
                kind, prefix, found["settings"], parents, found["revision"], found["code"], found["context"]
            )
            if stage.id != stage_id:
                raise InputError(f"{path} does not match the hash in its folder's name. Undo any edit to it.")
            self._stages[stage_id] = stage
        return self._stages[stage_id]

    def record(self, stage: AnyStage) -> Json:
        """Return a finished stage's record.json, which holds its files' hashes and its job's facts.

        Raise InputError if the record is missing or damaged, or stems from other ancestors than are here.
        """
        if stage.id not in self._records:
            path = self.folder(stage) / RECORD_FILE
            try:
                record = read_record(path)
            except InputError as error:
                raise type(error)(f"{error} {_CURE}") from None
            content = {key: value for key, value in record.items() if key != "digest"}
            if record["digest"] != hash_json(content) or record["stage"] != stage.id:
                raise InputError(f"{path} is damaged: it does not match its hash. {_CURE}")
            inputs, hashes = recorded_inputs(stage, record)
            if hashes != self._file_hashes(inputs):
                raise InputError(f"{path} was made from other inputs than are here now. {_CURE}")
            self._records[stage.id] = record
        return self._records[stage.id]

    def file(self, stage: AnyStage, name: str) -> Path:
        """Return the path of a stage's file. Raise InputError if it is missing or fails its recorded hash."""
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
        """Return the paths of all the files in a stage's record, each checked against its hash."""
        return [self.file(stage, name) for name in self.record(stage)["files"]]

    def is_done(self, stage: AnyStage) -> bool:
        """Return whether a stage has the marker file that Snakemake tracks. No content is checked."""
        return (self.folder(stage) / DONE).exists()

    def is_recorded(self, stage: AnyStage) -> bool:
        """Return whether a stage has a valid record that fits its ancestors. Its files are not checked."""
        return _succeeds(self.record, stage)

    def is_intact(self, stage: AnyStage) -> bool:
        """Return whether a stage has a valid record, and all its files match their hashes."""
        return _succeeds(self.files, stage)

    def mark_for_redoing(self, stage: AnyStage, redo: bool) -> None:
        """Set or clear the marker that makes a stage's next job recompute it even if it is intact."""
        if redo:
            (self.folder(stage) / _REDO).touch()
        else:
            (self.folder(stage) / _REDO).unlink(missing_ok=True)

    def build(self, stage: Stage[S], work: Work[S], code: Json | None = None) -> None:
        """Compute a stage by calling `work(store, stage, checkpoint)`, and then write its record.json.

        The record takes the dict that `work` returns, and `code`, the hashes of the source code. Nothing is
        computed if the stage's files are intact and not marked for redoing. Another process that wants the
        same stage waits here.
        """
        folder = self.folder(stage)
        with holding_lease(folder / LOCK) as check_held:
            ancestors = self._file_hashes(stage.ancestors)
            if not (folder / _REDO).exists() and self.is_intact(stage):
                log.info(f"{folder} is already built.")
            else:
                self._clear(stage)
                checkpoint = Checkpoint(folder / CHECKPOINT, hash_json([stage.id, ancestors]))
                facts = work(self, stage, checkpoint)
                check_held()
                self._write_record(stage, {"ancestors": ancestors, **facts, "code": code or {}}, checkpoint)
            (folder / CHECKPOINT).unlink(missing_ok=True)
            (folder / DONE).touch()

    def _file_hashes(self, stages: tuple[AnyStage, ...]) -> dict[str, str]:
        """Return, by each stage's id, one hash of all the files that its record lists."""
        return {stage.id: hash_json(self.record(stage)["files"]) for stage in stages}

    def _clear(self, stage: AnyStage) -> None:
        """Delete a stage's record, markers and results, and keep its settings and its checkpoint.

        The record goes before the results, so that a stage is never intact with a mix of old and new files.
        """
        folder = self.folder(stage)
        markers = folder / DONE, folder / RECORD_FILE, folder / _REDO
        for path in (*markers, *folder.glob(".partial-*"), *_result_files(folder)):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
            self._checked.discard(path)
        self._records.pop(stage.id, None)

    def _write_record(self, stage: AnyStage, facts: Json, checkpoint: Checkpoint) -> None:
        """Write a stage's record.json: its files' hashes, the items of `facts`, and the time and devices."""
        files = {path.name: hash_file(path) for path in _result_files(self.folder(stage))}
        record = {"format": FORMAT, "stage": stage.id, "files": files, **facts}
        if checkpoint.devices:
            record["device"] = " + ".join(checkpoint.devices)
        record |= {"seconds": round(checkpoint.seconds, 2), "versions": versions(), "commits": commits()}
        record["date"] = today()
        write_json(self.folder(stage) / RECORD_FILE, {**record, "digest": hash_json(record)})


def _succeeds(read: Callable[[AnyStage], object], stage: AnyStage) -> bool:
    """Return whether `read(stage)` runs without raising InputError."""
    try:
        read(stage)
    except InputError:
        return False
    return True


def _result_files(folder: Path) -> list[Path]:
    """Return the sorted paths in a stage's folder, less its settings, checkpoint, marker and hidden files."""
    others = (SETTINGS_FILE, CHECKPOINT, DONE)
    return [path for path in sorted(folder.iterdir()) if path.name not in others and path.name[0] != "."]
