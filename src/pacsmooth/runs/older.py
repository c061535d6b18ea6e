"""Results of the releases that left the premises to the user, and what today's rules make of them."""

from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pacsmooth.certifying import premises
from pacsmooth.certifying.certificate import Certificate, Premise
from pacsmooth.certifying.notes import ENLARGED
from pacsmooth.certifying.premises import ESTABLISHED, NOT_CHECKED, ON_WORD
from pacsmooth.data.convert import groups_of_converted
from pacsmooth.data.dataset import Dataset
from pacsmooth.data.groups.groups import Groups
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.data.prepare import was_enlarged
from pacsmooth.data.sample import sample_of
from pacsmooth.runs.images import certified_images, source_of
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import RunSettings
from pacsmooth.store import artifacts, samples
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

_CURE = "Certify or export it again, which trains nothing."


def is_on_own_data(run: Stage[RunSettings]) -> bool:
    """Whether its data are neither a named set nor a stand-in for one."""
    return not run.data.settings.official and run.settings.settings.get("data") not in CATALOG


def with_older_premises(certificate: Certificate, run: Stage[RunSettings], is_grouped: bool) -> Certificate:
    """The certificate with what its release left unchecked. `is_grouped` is from `check_premises`."""
    found = {premises.TRIES: (NOT_CHECKED, "No ledger was kept, and its seed chose the examples.")}
    if is_grouped:
        found[premises.COPIES] = ESTABLISHED, "The images were looked at now, and hold none."
        found[premises.RELATED] = ON_WORD, "The source was looked at now, and names no two together."
    elif is_on_own_data(run):
        found[premises.COPIES] = NOT_CHECKED, "Near-copies were not sought, and exact ones were only noted."
        found[premises.RELATED] = NOT_CHECKED, "Each image counted alone, whatever patient or video it is of."
    if run.data.settings.resize or run.data.settings.channels:
        found[premises.PIXELS] = (
            NOT_CHECKED,
            "On files that were enlarged, a radius is smaller than it reads.",
        )
    changed = [
        Premise(name=each.name, standing=found[each.name][0], detail=found[each.name][1])
        if each.name in found
        else each
        for each in certificate.premises
    ]
    return certificate.but(premises=changed)


def check_premises(
    store: Store, run: Stage[RunSettings], data: str | None, group: str, unseen: Collection[str]
) -> bool:
    """Refuse a run whose examples break a premise. Returns whether its images were looked at for groups."""
    source = source_of(store, run, data)
    samples.check_unseen(store, run, source or "", unseen)
    if is_on_own_data(run) and not source:
        raise InputError("It was made without looking for copies and groups in its images. Give --data.")
    if was_enlarged(run.data.settings, source or ""):
        raise InputError(ENLARGED)
    if not (source and is_on_own_data(run)):
        return False
    with certified_images(store, run, data) as folder, TemporaryDirectory(prefix="pacsmooth-") as scratch:
        images, settings = Dataset.open(folder), run.data.settings
        groups = groups_of_converted(
            images,
            source,
            Path(scratch),
            channels=settings.channels,
            test_share=settings.test_share,
            group=group,
        )
        _check_groups(store, run, groups, images.labels)
    return True


def _check_groups(store: Store, run: Stage[RunSettings], groups: Groups, labels: np.ndarray) -> None:
    split, train = artifacts.split(store, run), artifacts.description(store, run).train
    counted = len(sample_of(groups, labels, train, run.prior.settings.split, split).examples)
    if counted < len(split["sample"]):
        related = f"copies and images with the same {groups.title}" if groups.title else "copies"
        raise InputError(
            f"It counts {len(split['sample']):,} images as independent and unseen, but {related} leave only "
            f"{counted:,}. {_CURE}"
        )
