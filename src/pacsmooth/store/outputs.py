"""Named outputs, such as runs, exports and figures, which are made from the store under a user's name.

A *receipt* in the store tells which stage each output was last made from, and the hashes of its files.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json
from pacsmooth.settings.stages import ExportSettings, RunSettings
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.locks import holding_lease
from pacsmooth.store.stage import AnyStage, S, Stage, is_stage_id
from pacsmooth.store.store import Store

STORE, RUNS, EXPORTS = Path("results/store"), Path("results/runs"), Path("results/exports")
CERTIFICATE, MODEL, REPORT = "certificate.json", "model.onnx", "report.html"
# These hold the serving program, the left-out images, and the hashes of all that lies beside a certificate.
SERVER, LEFT_OUT, CONTENTS = "serve.py", "left_out.csv", "contents.json"
PATTERNS = {name: list(kind.outputs) for name, kind in KINDS.items() if kind.outputs}
# An output of the kind `results` can have only this name.
ALL_RUNS = "runs"
_RECEIPT_FORMAT = 2

# A function of this type writes the files of a named output.
Write = Callable[[Store, Stage[S]], None]


@dataclass(frozen=True)
class Receipt:
    """A receipt says what was last written for a named output: its stage's id, and its files' hashes."""

    path: Path
    kind: str
    name: str
    stage: str
    files: dict[Path, str]
    # These are the other files that were written into a run's or an export's folder.
    companions: list[Path]

    @property
    def lock(self) -> Path:
        """The path of the lease that a job holds while it writes this output."""
        return self.path.with_suffix(".lease")

    def unchanged_files(self, store: Store) -> list[Path]:
        """Return the output's files that still match the receipt's hashes, followed by its `companions`.

        Those are the other files written into a run's or an export's folder, such as its report, and are not
        checked. The list is empty if another command has written over such a folder.
        """
        unchanged = [
            path for path, digest in self.files.items() if path.is_file() and store.digest(path) == digest
        ]
        is_replaced = self.companions and any(path.exists() and path not in unchanged for path in self.files)
        return [] if is_replaced else list(dict.fromkeys([*unchanged, *self.companions]))

    def remove(self, store: Store) -> None:
        """Delete the output's unchanged files, emptied folders and receipt. What the user added stays."""
        files = self.unchanged_files(store)
        for path in files:
            path.unlink()
        for folder in sorted({each for path in files for each in path.parents[:-3]}, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        self.path.unlink()


def read_receipts(store: Store) -> Iterator[Receipt]:
    """Yield the store's receipts, which each say what was last written for one output, such as a figure.

    Those that are damaged or of another format are skipped.
    """
    for path in sorted(store.root.glob("receipts/*-*.json")):
        kind, _, name = path.stem.partition("-")
        with suppress(InputError, KeyError, AttributeError):  # Such an output is simply made again.
            record, expected = read_json(path), _paths(kind, name)
            hashes = record["outputs"]
            if record["format"] != _RECEIPT_FORMAT:
                continue
            files = {file: hashes[str(file)] for file in expected if str(file) in hashes}
            has_folder = kind in (RunSettings.kind, ExportSettings.kind)
            companions = _companion_files(expected[0].parent) if has_folder else []
            yield Receipt(path, kind, name, record["stage"], files, companions)


def is_named_output(stage: AnyStage) -> bool:
    """Return whether a stage is a named output, such as a run or a figure, and not a step in the store."""
    return stage.kind in PATTERNS


def name_of(stage: AnyStage) -> str:
    """Return the name that the user gave a named output, such as "mnist" or "fig1"."""
    return str(stage.settings.run if stage.is_a(RunSettings) else stage.settings.name)


def paths(stage: AnyStage) -> list[Path]:
    """Return the paths of the files of an output, such as a figure, relative to the working folder.

    The first is the main file, which stands for the whole output.
    """
    return _paths(stage.kind, name_of(stage))


def output_at(path: str) -> tuple[str, str] | None:
    """Return (kind, name) of the named output that would have a file at this relative path, or None."""
    for kind, patterns in PATTERNS.items():
        for start, end in (pattern.split("{name}") for pattern in patterns):
            if path.startswith(start) and path.endswith(end):
                return kind, path.removeprefix(start).removesuffix(end)
    return None


def last_written(store: Store, kind: str, name: str) -> str | None:
    """Return the id of the stage that the named output was last made from, or None if it never was."""
    try:
        return read_json(_receipt_path(store, kind, name)).get("stage")
    except InputError:
        return None


def is_current(store: Store, stage: AnyStage) -> bool:
    """Return whether an output, such as a figure, was written from this very stage and is unchanged since.

    The hashes of its inputs and files are compared with those saved at the time. No timestamp counts.
    """
    try:
        return read_json(_receipt_path(store, stage.kind, name_of(stage))) == _current_receipt(store, stage)
    except (InputError, FileNotFoundError):
        return False


def check_replaceable(store: Store, stage: AnyStage) -> None:
    """Raise InputError if the stage is an export whose folder holds one that this store did not make.

    This must be asked before the job, since Snakemake deletes a job's outputs before it starts.
    """
    if not stage.is_a(ExportSettings) or not any(path.exists() for path in paths(stage)):
        return
    folder = paths(stage)[0].parent
    if not any((store.root / bound.relative_to(folder)).is_dir() for bound in folder.glob("bound/*")):
        raise InputError(
            f"{folder} holds an export that this workflow did not make, and would overwrite. Move it away."
        )


def publish(store: Store, stage: Stage[S], write: Write[S]) -> None:
    """Call `write(store, stage)` to make an output, such as a figure, and then save its files' hashes.

    The output's lock is held throughout.
    """
    receipt = _receipt_path(store, stage.kind, name_of(stage))
    with holding_lease(receipt.with_suffix(".lease")):
        write(store, stage)
        write_json(receipt, _current_receipt(store, stage))


def _paths(kind: str, name: str) -> list[Path]:
    """Return the paths of the files of the named output with this kind and name."""
    return [Path(pattern.format(name=name)) for pattern in PATTERNS[kind]]


def _companion_files(folder: Path) -> list[Path]:
    """Return the sorted files that were written beside the certificate in a run's or an export's folder.

    Those are the copies of its stages' files and, if the folder has a contents.json, that file, the report,
    serve.py and the list of left-out images.
    """
    found = (path for path in folder.glob("*/*/*") if path.is_file())
    of_stages = [path for path in found if is_stage_id(path.parent.relative_to(folder).as_posix())]
    names = (REPORT, SERVER, LEFT_OUT, CONTENTS) if (folder / CONTENTS).is_file() else ()
    return sorted([*of_stages, *(folder / name for name in names if (folder / name).is_file())])


def _receipt_path(store: Store, kind: str, name: str) -> Path:
    """Return the path of the JSON file that records what was last written for an output, such as a figure."""
    return store.root / "receipts" / f"{kind}-{name}.json"


def _current_receipt(store: Store, stage: AnyStage) -> Json:
    """Return what to record of an output, such as a figure: its stage's id, and hashes of inputs and files.

    The files are hashed as they are now. A stored receipt of another format never equals this, so its output
    is simply made again.
    """
    companions = _companion_files(paths(stage)[0].parent) if stage.is_a(RunSettings) else []
    return {
        "format": _RECEIPT_FORMAT,
        "stage": stage.id,
        "inputs": hash_json(
            [store.record(each)["digest"] for each in stage.ancestors if not is_named_output(each)]
        ),
        "outputs": {path.as_posix(): store.digest(path) for path in (*paths(stage), *companions)},
    }
