"""Exporting a run outside the workflow: the same steps, in a store of their own inside the new folder."""

from collections.abc import Collection
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.certifying.notes import CONTRADICTED, ENLARGED
from pacsmooth.data.dataset import DESCRIPTION
from pacsmooth.data.prepare import was_enlarged
from pacsmooth.jobs.job import build_stages
from pacsmooth.planning.export_plan import plan_export
from pacsmooth.planning.stager import Stager
from pacsmooth.runs.folder import copy_stages, open_run, run_certificate
from pacsmooth.runs.images import certified_images, source_of
from pacsmooth.runs.older import is_on_own_data
from pacsmooth.runs.tries import build_as_try, spared_examples
from pacsmooth.runs.trust import edited_classifier, model_folder
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.sections import Export
from pacsmooth.settings.stages import ExportSettings, RunSettings, SampleSettings
from pacsmooth.store import samples
from pacsmooth.store.ledger import Ledger
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

# Unfinished work lies here, and the same command resumes it.
WORK = ".unfinished"


@dataclass(frozen=True)
class ExportRequest:
    run_dir: Path
    options: Export
    data: str | None = None
    trust: Collection[str] = ()
    # These serve a run that was stored without groups.
    group: str = "auto"
    unseen: tuple[str, ...] = ()


def build_export(request: ExportRequest, work: Store) -> Stage[RunSettings]:
    """The export's stage, with all its ancestors built in `work`."""
    store, run, _ = open_run(request.run_dir)
    if run.has(ExportSettings):
        raise InputError(
            f"{request.run_dir} is an export already. Give a run's folder, such as results/runs/mnist."
        )
    if problem := edited_classifier(run):
        raise InputError(problem)
    check_not_withheld(run_certificate(store, run), str(request.run_dir))
    code, ledger, stager = model_folder(store, run, request.trust).absolute(), Ledger(), Stager()
    sample = samples.sample_stage(run)
    source = "" if run.data.settings.group else _source(store, run, request)
    if was_enlarged(run.data.settings, source):
        raise InputError(f"{request.run_dir} is not exported. {ENLARGED}")
    if not sample:
        group = request.group if is_on_own_data(run) else None
        sample = stager.sample(SampleSettings(group=group, unseen=request.unseen), run.prior, source)
    # One shard, since its trials use all cores.
    weights = plan_export(stager, run, sample, request.options, shards=1).weights.parents[0]
    with certified_images(store, run, request.data) as images, chdir(code):
        copy_stages(store, [*weights.line(), *filter(store.is_recorded, [sample])], work.root)
        for name in store.record(run.data)["files"].keys() - {DESCRIPTION}:
            link = work.folder(run.data) / name
            link.unlink(missing_ok=True)
            link.symlink_to(images / name)
        build_stages(work, [sample])
        spared = sorted({*sample.settings.spared, *spared_examples(work, sample, ledger)})
        if spared != list(sample.settings.spared):
            settings = sample.settings.model_copy(update={"spared": tuple(spared)})
            sample = stager.sample(settings, run.prior, source)
            build_stages(work, [sample])
        export = plan_export(stager, run, sample, request.options, shards=1)
        return build_as_try(work, export, sample, ledger)


def check_not_withheld(certificate: Certificate, name: str) -> None:
    """Refuse to ship what the test part contradicts."""
    reason = certificate.withheld or next(filter(CONTRADICTED.__eq__, certificate.notes), None)
    if reason:
        raise InputError(f"The bound of {name} is withheld, so nothing is exported. {reason}")


def _source(store: Store, run: Stage[RunSettings], request: ExportRequest) -> str:
    """The path in which to seek the groups of data that were stored without any."""
    if not is_on_own_data(run):
        return ""
    source = source_of(store, run, request.data)
    if not source:
        raise InputError(
            f"{request.run_dir} was stored without its groups, which are found in its source. Give --data."
        )
    return source
