"""Named outputs, and receipts that tell which stage each was last made from."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json
from pacsmooth.settings.stages import ExportSettings, RunSettings
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.locks import locked
from pacsmooth.store.stage import AnyStage, S, Stage, is_stage_id
from pacsmooth.store.store import Store

STORE, RUNS, EXPORTS = Path("results/store"), Path("results/runs"), Path("results/exports")
CERTIFICATE, MODEL, REPORT = "certificate.json", "model.onnx", "report.html"
# The serving program, the images that were left out, and the hashes of all that lies beside a certificate.
SERVER, LEFT_OUT, CONTENTS = "serve.py", "left_out.csv", "contents.json"
PATTERNS = {name: list(kind.outputs) for name, kind in KINDS.items() if kind.outputs}
# The one name that the kind `results` takes.
ALL_RUNS = "runs"
RECEIPT_FORMAT = 2

Write = Callable[[Store, Stage[S]], None]


@dataclass(frozen=True)
class Receipt:
    """What was last written for a named output: its stage's id, and its files with their hashes."""

    path: Path
    kind: str
    name: str
    stage: str
    files: dict[Path, str]
    # The files of the stages in a run's folder.
    copies: list[Path]

    @property
    def lock(self) -> Path:
        return self.path.with_suffix(".lease")

    def unchanged_files(self, store: Store) -> list[Path]:
        """Its files that are as written. None, if another command has written over their folder."""
        same = [
            path for path, digest in self.files.items() if path.is_file() and store.digest(path) == digest
        ]
        is_replaced = self.copies and any(path.exists() and path not in same for path in self.files)
        return [] if is_replaced else list(dict.fromkeys([*same, *self.copies]))

    def remove(self, store: Store) -> None:
        """Delete the output and its receipt. Whatever the user has added or changed stays."""
        files = self.unchanged_files(store)
        for path in files:
            path.unlink()
        for folder in sorted({each for path in files for each in path.parents[:-3]}, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        self.path.unlink()


def receipts(store: Store) -> Iterator[Receipt]:
    for path in sorted(store.root.glob("receipts/*-*.json")):
        kind, _, name = path.stem.partition("-")
        with suppress(InputError, KeyError, AttributeError):  # Such an output is simply made again.
            record, own = read_json(path), _paths(kind, name)
            hashes = record["outputs"]
            if record["format"] != RECEIPT_FORMAT:
                continue
            files = {file: hashes[str(file)] for file in own if str(file) in hashes}
            copies = _copies(own[0].parent) if kind in (RunSettings.kind, ExportSettings.kind) else []
            yield Receipt(path, kind, name, record["stage"], files, copies)


def is_named(stage: AnyStage) -> bool:
    return stage.kind in PATTERNS


def name_of(stage: AnyStage) -> str:
    return str(stage.settings.run if stage.is_a(RunSettings) else stage.settings.name)


def paths(stage: AnyStage) -> list[Path]:
    return _paths(stage.kind, name_of(stage))


def is_current(store: Store, stage: AnyStage) -> bool:
    """Whether a named output is what its stage gives. Content decides, and never a timestamp."""
    try:
        return read_json(_receipt_path(store, stage)) == _receipt(store, stage)
    except (InputError, FileNotFoundError):
        return False


def check_replaceable(store: Store, stage: AnyStage) -> None:
    """Refuse an export from elsewhere now, since Snakemake deletes a job's outputs before it starts."""
    if not stage.is_a(ExportSettings) or not any(path.exists() for path in paths(stage)):
        return
    folder = paths(stage)[0].parent
    if not any((store.root / bound.relative_to(folder)).is_dir() for bound in folder.glob("bound/*")):
        raise InputError(
            f"{folder} holds an export that this workflow did not make, and would overwrite. Move it away."
        )


def publish(store: Store, stage: Stage[S], write: Write[S]) -> None:
    receipt = _receipt_path(store, stage)
    with locked(receipt.with_suffix(".lease")):
        write(store, stage)
        write_json(receipt, _receipt(store, stage))


def _paths(kind: str, name: str) -> list[Path]:
    return [Path(pattern.format(name=name)) for pattern in PATTERNS[kind]]


def _copies(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("*/*/*") if path.is_file())
    of_stages = [path for path in found if is_stage_id(path.parent.relative_to(folder).as_posix())]
    beside = [folder / name for name in (REPORT, SERVER, LEFT_OUT, CONTENTS)] * (folder / CONTENTS).is_file()
    return sorted([*of_stages, *filter(Path.is_file, beside)])


def _receipt_path(store: Store, stage: AnyStage) -> Path:
    return store.root / "receipts" / f"{stage.kind}-{name_of(stage)}.json"


def _receipt(store: Store, stage: AnyStage) -> Json:
    """A receipt of another format never matches, so its output is simply made again."""
    copies = _copies(paths(stage)[0].parent) if stage.is_a(RunSettings) else []
    return {
        "format": RECEIPT_FORMAT,
        "stage": stage.id,
        "inputs": hash_json([store.record(each)["digest"] for each in stage.ancestors if not is_named(each)]),
        "outputs": {path.as_posix(): store.digest(path) for path in (*paths(stage), *copies)},
    }
