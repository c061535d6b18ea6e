"""Preparing new trials on a finished run outside the workflow, as an export and the gate need."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pacsmooth.data.dataset import DESCRIPTION
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.data.tables.table import AUTO, Roles
from pacsmooth.jobs.job import build_stages
from pacsmooth.planning.stager import Stager
from pacsmooth.runs.folder import copy_stages
from pacsmooth.runs.images import certified_images, reading_of, source_of
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import Recheck, RunSettings, SampleSettings
from pacsmooth.store import artifacts, samples
from pacsmooth.store.seen import starting_record
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store


@dataclass(frozen=True)
class Access:
    """What the user gives so that a run's images and code can be used."""

    data: str | None = None
    trust: Collection[str] = ()
    # These serve a run that an earlier release stored.
    roles: Roles = field(default_factory=Roles)
    unseen: tuple[str, ...] = ()


def is_on_own_data(run: Stage[RunSettings]) -> bool:
    """Whether its data are neither a named set nor a stand-in for one that counts each image alone."""
    is_named = run.data.settings.official or run.settings.settings.get("data") in CATALOG
    return bool(run.data.settings.group) or not is_named


def todays_sample(store: Store, run: Stage[RunSettings], access: Access) -> Stage[SampleSettings]:
    """The run's own sample if today's rules made it, and otherwise one that applies them to its prior."""
    own, data, roles = samples.sample_stage(run), run.data.settings, access.roles
    is_unchecked = "inherited" not in artifacts.split(store, run) and starting_record(run.prior)
    if own and (data.by_evidence or own.settings.recheck or not (is_on_own_data(run) or is_unchecked)):
        return own
    settings, source = own.settings if own else SampleSettings(group=None, unseen=access.unseen), ""
    if is_on_own_data(run):
        source = source_of(store, run, access.data) or ""
        if not source:
            raise InputError(
                "An earlier release stored this, so its groups must be sought again in its source. "
                "Give --data."
            )
        label = reading_of(store, run, roles.label).label
        recheck = Recheck(label=label, split=roles.split, ignore=roles.ignore)
        settings = settings.model_copy(
            update={"group": roles.group or settings.group or AUTO, "recheck": recheck}
        )
    elif is_unchecked:
        settings = settings.model_copy(update={"recheck": Recheck()})
    return Stager().sample(settings, run.prior, source)


@contextmanager
def ready_for_trials(
    store: Store, run: Stage[RunSettings], access: Access, work: Store, weights: AnyStage, sample: AnyStage
) -> Iterator[None]:
    """Give the store `work` the run's weights and images, and build the sample there."""
    with certified_images(store, run, access.data, access.roles.label) as images:
        copy_stages(store, [*weights.line(), *filter(store.is_recorded, [sample])], work.root)
        for name in store.record(run.data)["files"].keys() - {DESCRIPTION}:
            link = work.folder(run.data) / name
            link.unlink(missing_ok=True)
            link.symlink_to(images / name)
        build_stages(work, [sample])
        yield
