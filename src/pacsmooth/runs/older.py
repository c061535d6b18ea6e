"""Results that earlier releases stored: what those releases wrote, and what today's rules make of them."""

from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.certifying.premises import Finding, stated_premise
from pacsmooth.certifying.records import ESTABLISHED, NOT_CHECKED, ON_WORD, Note
from pacsmooth.certifying.wording import sentence
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.data.tables.table import GROUP_AUTO
from pacsmooth.jobs.job import build_stages
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.planning.stager import Stager
from pacsmooth.runs.folder import with_run_details
from pacsmooth.runs.images import Access, conversion_settings, find_source, ready_for_trials
from pacsmooth.runs.trust import code_folders, model_folder, why_classifier_differs
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import WORKING_FOLDER
from pacsmooth.settings.stages import Recheck, SampleSettings
from pacsmooth.steps.bound import CodeFolders, compute_certificate
from pacsmooth.steps.older_data import was_enlarged
from pacsmooth.store import artifacts, samples
from pacsmooth.store.formats import Rules, checked_for_caches
from pacsmooth.store.run import Run, certification_of
from pacsmooth.store.seen import starting_record
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

# Without these keys, a certificate of format 1 or 2 would claim something else. It may lack any other.
_ALWAYS_STATED = ("votes", "file", "log_ratio")


def as_released(recomputed: Json, claimed: Json, stored: Json, rules: Rules) -> Json:
    """Return a recomputed certificate as the pacsmooth release that followed `rules` would have written it.

    `claimed` is the certificate that is being verified, and `stored` the copy that was kept with the run's
    raw counts. Sentences that cannot be written again are taken from `stored`.
    """
    if not rules.checks_premises:
        return _in_first_formats(recomputed, claimed, stored)
    if "wording" not in claimed:
        recomputed = _without_codes(recomputed)
    if rules.bounds_by_image:
        return recomputed
    holdout = recomputed["holdout"] and recomputed["holdout"] | {"format": 3}
    return recomputed | {"format": 3, "holdout": holdout, "premises": stored["premises"]}


def with_older_premises(certificate: Certificate, run: Run, is_rechecked: bool) -> Certificate:
    """Return an earlier release's certificate, with the assumptions marked which that release did not check.

    `is_rechecked` says that this release has since searched the images for copies and related ones.
    """
    findings: list[Finding] = []
    if not run.rules.checks_premises:
        findings.append((NOT_CHECKED, Note.of("tries.no_ledger")))
        if run.data.settings.resize or run.data.settings.channels:
            findings.append((NOT_CHECKED, Note.of("radii.maybe_enlarged")))
    if _is_on_own_data(run):
        findings += _findings_on_groups(run.rules, is_rechecked)
    changed = {each.code: each for each in (stated_premise(certificate, finding) for finding in findings)}
    return certificate.but(premises=[changed.get(each.code, each) for each in certificate.premises])


def cache_warning(store: Store, run: Run) -> str | None:
    """Return a warning if a user's network ran its trials before networks were checked for cached values."""
    runs_users_code = form_of_stored_name(run.prior.settings.model).runs_users_code
    if not runs_users_code or checked_for_caches(store.record(run.trials[0])):
        return None
    return (
        "These trials were stored in format 1, when a network that caches values computed from its weights "
        "could get a false bound. Check with --replay that this one does not."
    )


def todays_sample(store: Store, run: Run, access: Access) -> Stage[SampleSettings]:
    """Return the step that picks a run's examples to certify on, with this release's checks of independence.

    That is the run's own step if it needs no new check. Otherwise it is a new one, not yet run, which looks
    again for related images and for those that the starting weights saw. `access` holds the user's flags that
    locate and describe the data. Raise InputError if the original files are needed but not found.
    """
    own, data, roles = run.sample, run.data.settings, access.roles
    ignored_record = "inherited" not in artifacts.read_split(store, run.prior) and starting_record(
        store, run.prior
    )
    if own and (data.by_evidence or own.settings.recheck or not (_is_on_own_data(run) or ignored_record)):
        return own
    settings, source = own.settings if own else SampleSettings(group=None, unseen=access.unseen), ""
    if _is_on_own_data(run):
        source = find_source(store, run, access.data) or ""
        if not source:
            raise InputError(
                "An earlier release stored this, so its groups must be sought again in its source. "
                "Give --data."
            )
        label = conversion_settings(store, run, roles.label).label
        recheck = Recheck(label=label, split=roles.split, ignore=roles.ignore)
        settings = settings.model_copy(
            update={"group": roles.group or settings.group or GROUP_AUTO, "recheck": recheck}
        )
    elif ignored_record:
        settings = settings.model_copy(update={"recheck": Recheck()})
    return Stager().sample(settings, run.prior, source)


def recheck_certificate(store: Store, run: Run, certificate: Certificate, access: Access) -> Certificate:
    """Return an earlier release's certificate, redone if this release would pick other examples for it.

    This release looks again for related images and for those that the weights saw. The network is run where
    no stored vote counts apply, and nothing is stored. `access` holds the user's flags that locate the images
    and allow the run's code. Raise InputError if this release would refuse to certify the run.
    """
    sample = todays_sample(store, run, access)
    if not run.rules.checks_premises:
        source = sample.context.get("path") or find_source(store, run, access.data) or ""
        samples.check_unseen(store, run.prior, source, access.unseen)
        if was_enlarged(run.data.settings, source):
            raise InputError(sentence("enlarged"))
    if not sample.settings.recheck or sample is run.sample:
        return certificate
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        work = Store(Path(scratch))
        with ready_for_trials(store, run, access, work, run.weights, sample):
            now, before = samples.read_sample(work, sample), artifacts.read_split(store, run.prior)["sample"]
            before = samples.read_sample(store, run.sample).examples if run.sample else before
            is_same = np.array_equal(np.sort(before), np.sort(now.examples))
            if is_same and not (now.earlier_tries or now.overall.differs.any() or now.by_class.differs.any()):
                return certificate
            if not run.rules.checks_premises:
                related = work.record(sample)["related_by"]
                raise InputError(
                    f"It counts {len(before):,} images as independent and unseen. Once copies"
                    f"{f' and images with the same {related}' * bool(related)} are grouped, the count is "
                    f"{len(now.examples):,}, and the stored bound may not hold. Certify or export it again, "
                    "which trains nothing."
                )
            return _certificate_on_sample(store, run, access, work, sample)


def _is_on_own_data(run: Run) -> bool:
    """Return whether a run's data are the user's own, rather than a named set or a stand-in for one."""
    is_named = run.data.settings.official or run.labels.settings.get("data") in CATALOG
    return bool(run.data.settings.group) or not is_named


def _findings_on_groups(rules: Rules, is_rechecked: bool) -> list[Finding]:
    """Return (status, note) pairs that say how well copies and related images in a user's data were sought.

    `rules` are those of the release that made the run. `is_rechecked` says that this release searched again.
    """
    if rules.checks_premises:
        unchecked = ("copies.only_upright", "related.untested")
        return [] if is_rechecked else [(NOT_CHECKED, Note.of(code)) for code in unchecked]
    if is_rechecked:
        return [(ESTABLISHED, Note.of("copies.rechecked")), (ON_WORD, Note.of("related.rechecked"))]
    return [(NOT_CHECKED, Note.of(code)) for code in ("copies.only_exact", "related.counted_alone")]


def _certificate_on_sample(
    store: Store, run: Run, access: Access, work: Store, sample: Stage[SampleSettings]
) -> Certificate:
    """Certify a run's weights again on the examples that `sample` picks, and return the new certificate.

    Vote counts in `store` are reused where they still apply, and new ones go into `work`. `access.trust`
    lists the `module:name`s that the user allows to run.
    """
    store = Store(store.root.absolute())
    if problem := why_classifier_differs(run):
        raise InputError(problem)
    found = code_folders(store, run, access.trust)
    code = CodeFolders(found.certifier.absolute(), found.inequality.absolute())
    model_code, stager, shards = model_folder(store, run, access.trust), Stager(), []
    with chdir(code.certifier if model_code == WORKING_FOLDER else model_code):
        for old in run.all_trials:
            new = stager.stage(old.prefix, artifacts.piloted_settings(store, old), old.weights, sample)
            examples = (
                samples.indices_for(store, old, old.settings),
                samples.indices_for(work, new, new.settings),
            )
            if new.stream == old.stream and np.array_equal(*examples) and len(examples[0]):
                new = replace(new, context={"counts": str(store.file(old, artifacts.COUNTS))})
            shards.append(new)
        build_stages(work, shards)
        bound = stager.stage(run.bound.prefix, run.bound.settings, *shards)
        return with_run_details(store, run, compute_certificate(work, certification_of(bound), code))


def _in_first_formats(recomputed: Json, claimed: Json, stored: Json) -> Json:
    """Return the `recomputed` certificate as format 1 or 2 had it, to compare with the `claimed` one.

    It keeps the keys that `claimed` has, and any that change its meaning. The notes come from `stored`, the
    copy that was kept with the run's raw counts.
    """
    kept = {
        key: value for key, value in recomputed.items() if key in claimed or (value and key in _ALWAYS_STATED)
    }
    if kept.get("holdout") and claimed["holdout"] and stored.get("holdout"):
        kept["holdout"] = _in_first_formats(kept["holdout"], claimed["holdout"], stored["holdout"])
    if kept.get("test"):
        kept["test"] = _without(kept["test"], "outcomes")
    return kept | {"notes": stored["notes"], "format": min(stored["format"], 2)}


def _without_codes(certificate: Json) -> Json:
    """Return a certificate's JSON as older releases wrote it, without the ids of notes and assumptions."""
    kept = _without(certificate, "wording", "note_codes")
    if "premises" in kept:
        kept["premises"] = [_without(each, "code", "finding") for each in kept["premises"]]
    if kept.get("holdout"):
        kept["holdout"] = _without_codes(kept["holdout"])
    return kept


def _without(record: Json, *keys: str) -> Json:
    """Return a copy of `record` without these keys."""
    return {key: value for key, value in record.items() if key not in keys}
