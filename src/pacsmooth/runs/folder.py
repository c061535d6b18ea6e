"""A run's folder: its certificate, beside all that is needed to check it and to use its classifier."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.data.dataset import DESCRIPTION
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, atomic
from pacsmooth.settings.stages import KINDS, BoundSettings, DataSettings, RunSettings, TrialSettings
from pacsmooth.store import artifacts, outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import RECORD, SETTINGS, Store


def labelled(store: Store, run: Stage[RunSettings], certificate: Certificate) -> Certificate:
    """The certificate with the run's names, its settings and where it came from."""
    records = {stage.id: store.record(stage) for stage in run.ancestors}
    provenance: Json = {
        "stage": run.id,
        "hashes": {stage: record["files"] for stage, record in records.items()},
        "devices": sorted({record["device"] for record in records.values() if "device" in record}),
        "versions": records[run.find(TrialSettings).id]["versions"],
    }
    if coded := {stage: record for stage, record in records.items() if "code" in record}:
        provenance["code"] = {stage: record["code"] for stage, record in coded.items()}
        provenance["commits"] = {stage: record["commits"] for stage, record in coded.items()}
    return replace(certificate, details={**run.stored, **certificate.details, "provenance": provenance})


def run_certificate(store: Store, run: Stage[RunSettings]) -> Certificate:
    return labelled(store, run, Certificate.read(store.file(run.find(BoundSettings), artifacts.BOUNDS)))


def copy_stages(store: Store, run: Stage[RunSettings], folder: Path) -> None:
    """Make `folder` a store of the run's stages, and of no others."""
    copies = Store(folder)
    for stage in run.ancestors:
        # The images stay behind: a run's folder is made to be passed on.
        files = [store.file(stage, DESCRIPTION)] if stage.has(DataSettings) else store.files(stage)
        for file in (*files, store.folder(stage) / RECORD):
            _link(file, copies.folder(stage) / file.name)
    for stage in run.line():
        copies.write_settings(replace(stage, context={}))
    current = {copies.folder(stage) for stage in run.line()}
    for settings in [file for kind in KINDS for file in folder.glob(f"{kind}/*/{SETTINGS}")]:
        if settings.parent not in current:
            shutil.rmtree(settings.parent)


def open_run(folder: Path) -> tuple[Store, Stage[RunSettings], Certificate]:
    """A run's folder, wherever it has been moved."""
    folder = folder.parent if folder.name == outputs.CERTIFICATE else folder
    if not (folder / outputs.CERTIFICATE).is_file():
        raise InputError(
            f"{folder} holds no {outputs.CERTIFICATE}. Give a folder such as results/runs/mnist."
        )
    certificate, store = Certificate.read(folder / outputs.CERTIFICATE), Store(folder)
    stage = certificate.details.get("provenance", {}).get("stage")
    if not (isinstance(stage, str) and stage.startswith(f"{RunSettings.kind}/")):
        raise InputError(f"The certificate in {folder} does not come from a run of the workflow.")
    return store, store.stage(stage), certificate


def _link(file: Path, copy: Path) -> None:
    """Hard links take no space, and become plain files when the folder is copied."""
    with suppress(OSError):
        if copy.samefile(file):
            return
    with atomic(copy) as scratch:
        try:
            os.link(file, scratch)
        except OSError:
            shutil.copyfile(file, scratch)
