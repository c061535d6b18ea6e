"""Named outputs, and receipts that tell which stage each was last made from."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_file, read_json, write_json
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import RECORD, Store

STORE = Path("results/store")
CERTIFICATE = "certificate.json"
PATTERNS = {
    "run": [f"results/runs/{{name}}/{CERTIFICATE}"],
    "figure": ["figures/{name}.pdf", "figures/{name}.png", "figures/{name}.csv"],
    "report": ["results/reports/{name}.html", "results/reports/{name}.ipynb"],
}


def name_of(stage: Stage) -> str:
    return str(stage.settings["run" if stage.kind == "run" else "name"])


def paths(stage: Stage) -> list[Path]:
    return [Path(pattern.format(name=name_of(stage))) for pattern in PATTERNS[stage.kind]]


def is_current(store: Store, stage: Stage) -> bool:
    """Judged by content alone, so timestamps and Snakemake's own records cannot make it wrong."""
    try:
        return read_json(_receipt_path(store, stage)) == _receipt(store, stage)
    except (InputError, FileNotFoundError):
        return False


def publish(store: Store, stage: Stage, write: Callable[[Store, Stage], None]) -> None:
    receipt = _receipt_path(store, stage)
    receipt.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(receipt.with_suffix(".lock")):
        write(store, stage)
        write_json(receipt, _receipt(store, stage))


def _receipt_path(store: Store, stage: Stage) -> Path:
    return store.root / "receipts" / f"{stage.kind}-{name_of(stage)}.json"


def _receipt(store: Store, stage: Stage) -> Json:
    results = [each for each in stage.line() if each.kind in ("bound", "attack")]
    copies = paths(stage)[0].parent.glob("*/*/*") if stage.kind == "run" else ()
    return {
        "format": 1,
        "stage": stage.id,
        "inputs": [read_json(store.folder(each) / RECORD).get("files") for each in results],
        "outputs": [hash_file(path) for path in paths(stage)],
        "copies": sorted(file.as_posix() for file in copies),
    }
