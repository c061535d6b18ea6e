"""Named outputs, and receipts that tell which stage each was last made from."""

from collections.abc import Callable
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json
from pacsmooth.settings.stages import RunSettings
from pacsmooth.store.locks import locked
from pacsmooth.store.stage import AnyStage, S, Stage
from pacsmooth.store.store import Store

STORE, EXPORTS = Path("results/store"), Path("results/exports")
CERTIFICATE, MODEL, REPORT = "certificate.json", "model.onnx", "report.html"
PATTERNS = {
    "run": [f"results/runs/{{name}}/{CERTIFICATE}"],
    "export": [f"{EXPORTS}/{{name}}/{file}" for file in (CERTIFICATE, MODEL, REPORT)],
    "figure": ["figures/{name}.pdf", "figures/{name}.png", "figures/{name}.csv"],
    "report": ["results/reports/{name}.html", "results/reports/{name}.ipynb"],
}

Write = Callable[[Store, Stage[S]], None]


def is_named(stage: AnyStage) -> bool:
    return stage.kind in PATTERNS


def name_of(stage: AnyStage) -> str:
    return str(stage.settings.run if stage.has(RunSettings) else stage.settings.name)


def paths(stage: AnyStage) -> list[Path]:
    return [Path(pattern.format(name=name_of(stage))) for pattern in PATTERNS[stage.kind]]


def is_current(store: Store, stage: AnyStage) -> bool:
    """Judged by content alone, so timestamps and Snakemake's own records cannot make it wrong."""
    try:
        return read_json(_receipt_path(store, stage)) == _receipt(store, stage)
    except (InputError, FileNotFoundError):
        return False


def publish(store: Store, stage: Stage[S], write: Write[S]) -> None:
    receipt = _receipt_path(store, stage)
    with locked(receipt.with_suffix(".lease")):
        write(store, stage)
        write_json(receipt, _receipt(store, stage))


def _receipt_path(store: Store, stage: AnyStage) -> Path:
    return store.root / "receipts" / f"{stage.kind}-{name_of(stage)}.json"


def _receipt(store: Store, stage: AnyStage) -> Json:
    """A receipt of another format never matches, so its output is simply made again."""
    copies = sorted(paths(stage)[0].parent.glob("*/*/*")) if stage.has(RunSettings) else []
    return {
        "format": 2,
        "stage": stage.id,
        "inputs": hash_json([store.record(each)["digest"] for each in stage.ancestors if not is_named(each)]),
        "outputs": {path.as_posix(): store.digest(path) for path in (*paths(stage), *copies)},
    }
