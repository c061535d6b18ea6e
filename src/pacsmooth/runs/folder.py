"""Writing and opening a run's folder: a certificate, beside the stages needed to check it and to predict."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.data.dataset import DESCRIPTION_FILE
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, atomic_path
from pacsmooth.settings.stages import DataSettings, ExportSettings, RunSettings
from pacsmooth.store import artifacts, outputs
from pacsmooth.store.formats import RECORD_FILE, SETTINGS_FILE
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.run import Run
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store

EVIDENCE_SUFFIX = ".evidence"


def open_run(path: Path) -> tuple[Store, Run, Certificate]:
    """Return the store, the run and the unverified certificate in a result's folder, wherever that lies.

    `path` is the folder of a run, of an export or of `pacsmooth certify`, or the certificate's file.
    """
    file = certificate_file(path)
    folder = file.parent
    if not file.is_file():
        raise InputError(
            f"{folder} holds no {outputs.CERTIFICATE}. Give a folder such as results/runs/mnist."
        )
    certificate = Certificate.read(file)
    if evidence_folder(file).is_symlink():
        raise InputError(f"{evidence_folder(file)} is a link. Put the folder itself there.")
    store = Store(evidence_folder(file) if evidence_folder(file).is_dir() else folder)
    stage = certificate.provenance.get("stage")
    if not (isinstance(stage, str) and stage.partition("/")[0] in (RunSettings.kind, ExportSettings.kind)):
        raise InputError(f"The certificate in {folder} has no stored counts, so it can only be shown.")
    return store, Run.of(store.stage(stage)), certificate


def with_run_details(store: Store, run: Run, certificate: Certificate) -> Certificate:
    """Return a copy of `certificate` with the run's name, settings, remarks and provenance added."""
    records = {stage.id: store.record(stage) for stage in run.steps}
    provenance: Json = {
        "stage": run.stage.id,
        "hashes": {stage: record["files"] for stage, record in records.items()},
        "devices": sorted({record["device"] for record in records.values() if "device" in record}),
        "versions": records[run.trials[0].id]["versions"],
    }
    if start := artifacts.starting_weights_hash(store, run.prior):
        provenance["hashes"]["file"] = start
    if date := records[run.bound.id].get("date"):
        provenance["date"] = date
    engines = {record["engine"] for record in records.values() if "engine" in record}
    if engines:
        provenance["engines"] = sorted(engines)
    with_code = {stage: record for stage, record in records.items() if "code" in record}
    if with_code:
        provenance["code"] = {stage: record["code"] for stage, record in with_code.items()}
        provenance["commits"] = {stage: record["commits"] for stage, record in with_code.items()}
    labels = {key: value for key, value in run.stage.stored.items() if key != "remarks"}
    return certificate.but(**labels, provenance=provenance, notes=[*certificate.notes, *run.labels.remarks])


def read_run_certificate(store: Store, run: Run) -> Certificate:
    """Read a run's certificate from the store, and add the run's name, settings and provenance."""
    return with_run_details(store, run, Certificate.read(store.file(run.bound, artifacts.BOUNDS)))


def write_run_folder(store: Store, run: Run, folder: Path, file: Path) -> None:
    """Write a run's certificate to `file`, and link or copy the run's stored steps into `folder`.

    Any other stored steps in `folder` are deleted. An export's model.onnx goes there too.
    """
    certificate, stages = read_run_certificate(store, run), run.stage.with_ancestors()
    copy_stages(store, stages, folder)
    current = {folder / stage.id for stage in stages}
    for settings in [file for kind in KINDS for file in folder.glob(f"{kind}/*/{SETTINGS_FILE}")]:
        if settings.parent not in current:
            shutil.rmtree(settings.parent)
    if run.shipped_file:
        link_or_copy(store.file(run.shipped_file, outputs.MODEL), folder / outputs.MODEL)
    certificate.save(file)


def copy_stages(store: Store, stages: list[AnyStage], folder: Path) -> None:
    """Link or copy the stages' settings, records and files, but no images, into a store at `folder`.

    A named output, such as a run or a figure, gets only its settings.
    """
    copies = Store(folder)
    for stage in stages:
        copies.write_settings(replace(stage, context={}))
        if outputs.is_named_output(stage):
            continue
        for file in (*shareable_files(store, stage), store.folder(stage) / RECORD_FILE):
            link_or_copy(file, copies.folder(stage) / file.name)


def shareable_files(store: Store, stage: AnyStage) -> list[Path]:
    """Return the paths of a stored step's files that may be passed on, each checked against its hash.

    That is all of them, except that of a data set only the description is passed on, and no images.
    """
    return [store.file(stage, DESCRIPTION_FILE)] if stage.is_a(DataSettings) else store.files(stage)


def evidence_folder(certificate: Path) -> Path:
    """Return the folder X.evidence, beside the certificate X.json, that holds the files to verify it with."""
    return certificate.with_suffix(EVIDENCE_SUFFIX)


def certificate_file(path: Path) -> Path:
    """Return `path` if it is a .json file, or else the certificate.json inside it or beside it."""
    if path.is_file():
        return path if path.suffix == ".json" else path.with_name(outputs.CERTIFICATE)
    return path / outputs.CERTIFICATE


def link_or_copy(file: Path, copy: Path) -> None:
    """Make `copy` a hard link to `file`, which takes no space, or else a copy of it."""
    with suppress(OSError):
        if copy.samefile(file):
            return
    with atomic_path(copy) as scratch:
        try:
            os.link(file, scratch)
        except OSError:
            shutil.copyfile(file, scratch)
