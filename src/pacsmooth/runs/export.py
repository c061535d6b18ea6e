"""Exporting a run outside the workflow: the same steps, in a store of their own inside the new folder."""

import shutil
from collections.abc import Collection
from contextlib import chdir
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.data.dataset import FILES
from pacsmooth.jobs.job import build_stages
from pacsmooth.planning.export import plan_export
from pacsmooth.planning.stager import Stager
from pacsmooth.runs.folder import copy_stages, open_run, write_folder
from pacsmooth.runs.images import certified_images
from pacsmooth.runs.trust import edited_classifier, model_folder
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.sections import Export
from pacsmooth.settings.stages import ExportSettings, NetworkSettings
from pacsmooth.store.store import Store

# Unfinished work lies here, and the same command resumes it.
WORK = ".unfinished"


def export_run(
    run_dir: Path, out: Path, options: Export, data: str | None, trust: Collection[str]
) -> Certificate:
    store, run, _ = open_run(run_dir)
    if run.has(ExportSettings):
        raise InputError(f"{run_dir} is an export already. Give a run's folder, such as results/runs/mnist.")
    if problem := edited_classifier(run):
        raise InputError(problem)
    _check_free(out)
    code = model_folder(store, run, trust).absolute()
    # One shard, since its trials use all cores.
    export, work = plan_export(Stager(), run, options, shards=1), Store(out.absolute() / WORK)
    (weights,) = export.find(NetworkSettings).parents
    with certified_images(store, run, data) as images:
        copy_stages(store, weights.line(), work.root)
        for name in FILES[1:]:
            (link := work.folder(run.data) / name).unlink(missing_ok=True)
            link.symlink_to(images / name)
        with chdir(code):
            build_stages(work, export.ancestors[len(weights.line()) :])
    certificate = write_folder(work, export, out)
    shutil.rmtree(work.root)
    return certificate


def _check_free(out: Path) -> None:
    """Only an export is ever replaced."""
    if out.suffix in (".onnx", ".json"):
        raise InputError(f"--out takes a folder, such as {out.with_suffix('')}, which then holds model.onnx.")
    if not out.exists() or (out / WORK).is_dir() or (out.is_dir() and not any(out.iterdir())):
        return
    try:
        is_export = out.is_dir() and open_run(out)[1].has(ExportSettings)
    except InputError:
        is_export = False
    if not is_export:
        raise InputError(f"{out} exists, and is not an earlier export. Give --out a new or empty folder.")
