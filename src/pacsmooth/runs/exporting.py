"""Exporting a run outside the workflow: the same steps, in a store of their own inside the new folder."""

from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate, has_note
from pacsmooth.certifying.records import ESTABLISHED, NOT_CHECKED
from pacsmooth.certifying.wording import sentence
from pacsmooth.jobs.job import build_stages
from pacsmooth.planning.export_plan import exported_weights, plan_export
from pacsmooth.planning.stager import Stager
from pacsmooth.planning.state import count_other_runs_on_same_data
from pacsmooth.runs.folder import open_run, read_run_certificate
from pacsmooth.runs.images import Access, find_source, ready_for_trials
from pacsmooth.runs.older import todays_sample
from pacsmooth.runs.tries import build_as_try, reserved_examples
from pacsmooth.runs.trust import model_folder, why_classifier_differs
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.sections import Export
from pacsmooth.settings.stages import SampleSettings
from pacsmooth.steps.older_data import was_enlarged
from pacsmooth.store.ledger import Ledger
from pacsmooth.store.outputs import RUNS
from pacsmooth.store.run import Run
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

# The store of unfinished work inside the export's folder, from which the same command resumes.
UNFINISHED = ".unfinished"


def build_export(run_dir: Path, options: Export, access: Access, work: Store) -> Run:
    """Convert a network of the run in `run_dir` to ONNX, certify that file, and return this as a new run.

    Every step is stored in `work`. `access` holds the user's flags that locate the run's images and allow its
    code to run.
    """
    store, run, _ = open_run(run_dir)
    if run.shipped_file:
        raise InputError(f"{run_dir} is an export already. Give a run's folder, such as results/runs/mnist.")
    if problem := why_classifier_differs(run):
        raise InputError(problem)
    check_not_withheld(certificate := read_run_certificate(store, run), str(run_dir))
    code = model_folder(store, run, access.trust).absolute()
    sample, other_runs, ledger = todays_sample(store, run, access), _count_other_runs(store, run), Ledger()
    source = sample.context.get("path", "")
    if was_enlarged(run.data.settings, source):
        raise InputError(f"{run_dir} is not exported. {sentence('enlarged')}")
    with ready_for_trials(store, run, access, work, exported_weights(run, options), sample), chdir(code):
        sample = without_reserved(
            work, sample, ledger, lambda: source or find_source(store, run, access.data) or ""
        )
        # One shard serves, since its trials use all cores.
        export = plan_export(Stager(), run, sample, options, shards=1)
        return build_as_try(work, export, sample, ledger, other_runs, _open_premises(certificate))


def without_reserved(
    store: Store, sample: Stage[SampleSettings], ledger: Ledger, locate_source: Callable[[], str]
) -> Stage[SampleSettings]:
    """Return the finished `sample`, or build and return one that also leaves out what `ledger` reserves.

    `locate_source` gives the path of the user's data, which is needed if they must be examined again.
    """
    reserved = sorted({*sample.settings.spared, *reserved_examples(store, sample, ledger)})
    if reserved == list(sample.settings.spared):
        return sample
    source = locate_source() if sample.settings.recheck else sample.context.get("path", "")
    smaller = Stager().sample(
        sample.settings.model_copy(update={"spared": tuple(reserved)}), sample.prior, source
    )
    build_stages(store, [smaller])
    return smaller


def check_not_withheld(certificate: Certificate, name: str) -> None:
    """Raise InputError if a certificate's bound is withheld, as when the test set's results contradict it.

    Such a model must not be exported. `name` is what the message calls it.
    """
    if certificate.withheld or has_note(certificate, "contradicted"):
        reason = certificate.withheld or sentence("contradicted")
        raise InputError(f"The bound of {name} is withheld, so nothing is exported. {reason}")


def _count_other_runs(store: Store, run: Run) -> int:
    """Count the config's other runs on the same data, in the run's study or else in the working folder."""
    if "data" not in run.labels.settings:  # `pacsmooth certify` made the run, and the ledger counts those.
        return 0
    folder = store.root.resolve()
    with chdir(folder.parents[2] if folder.parent.match(str(RUNS)) else Path()):
        return count_other_runs_on_same_data(run.labels.run)


def _open_premises(certificate: Certificate) -> dict[str, str]:
    """Return {identifier: status, such as "not checked"} for a certificate's unestablished assumptions.

    An export of the run inherits them. The assumption that the bounds at all radii hold together is left out,
    since an export's do so even if its run's do not.
    """
    standings = {each.code or each.name: each.standing for each in certificate.premises}
    return {
        code: standing
        for code, standing in (standings or {"tries": NOT_CHECKED}).items()
        if standing != ESTABLISHED and code != "together"
    }
