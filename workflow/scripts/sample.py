"""Settle which examples of S are certified, and list those that are left out."""

from pacsmooth.data.dataset import Dataset
from pacsmooth.data.groups.groups import Groups
from pacsmooth.data.sample import SPLIT_BY_GROUP_CURE, left_out_csv
from pacsmooth.data.split import order_by_image
from pacsmooth.jobs.job import build_stage
from pacsmooth.runtime.arrays import Arrays, write_arrays
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.files import Json, write_bytes
from pacsmooth.settings.stages import SampleSettings
from pacsmooth.steps.older_data import find_groups_again, was_enlarged
from pacsmooth.store import artifacts, outputs, samples
from pacsmooth.store.seen import seen_by_starting_weights
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

TRAINED_BY_IMAGE = (
    "This prior was trained on single images of the groups. Set another split_seed to train it anew."
)


def sample(store: Store, stage: Stage[SampleSettings], checkpoint: Checkpoint) -> Json:
    """Select and check the examples that the bound is computed on, and list those left out in left_out.csv.

    Each example's group of related images is stored too. Return entries for the stage's record.json, such as
    what relates the images, and whether they were stored enlarged.
    """
    prior, data, folder = stage.prior.settings, artifacts.open_dataset(store, stage), store.folder(stage)
    path, recheck = stage.context["path"], stage.settings.recheck
    samples.check_unseen(store, stage, path, stage.settings.unseen)
    stored = samples.read_data_groups(store, stage)
    groups, facts = stored or Groups.singletons(len(data.labels)), {}
    arrays = {"labels": data.labels}
    if recheck and stage.settings.group:
        arrays["ids_of_split"] = groups.ids
        today = dict(recheck) | {"group": stage.settings.group, "by_evidence": True}
        groups = find_groups_again(data, stored, path, stage.data.settings.model_copy(update=today))
        facts = {"notes": [groups.summary] if groups.summary else []}
    arrays |= {"ids": groups.ids, "copies": groups.copies}
    if recheck:
        arrays |= _additions_to_older_split(store, stage, data, groups, arrays)
    drawn = samples.draw_sample(store, stage, arrays)
    drawn.check(groups, if_leaky=SPLIT_BY_GROUP_CURE if prior.split.unseen else TRAINED_BY_IMAGE)
    write_arrays(folder / samples.MEMBERSHIP, arrays)
    if drawn.left_out:
        write_bytes(folder / outputs.LEFT_OUT, left_out_csv(drawn, groups).encode())
    enlarged = was_enlarged(stage.data.settings, path)
    return facts | {"related_by": groups.title, "is_tested": groups.is_tested, "enlarged": enlarged}


def _additions_to_older_split(
    store: Store, stage: Stage[SampleSettings], data: Dataset, groups: Groups, membership: Arrays
) -> Arrays:
    """Return the arrays that the data split of an earlier release's prior lacks, which may be none.

    They say which examples the prior's starting weights have seen and, if needed, which ones a bound that
    counts single images uses ("by_image"). `membership` has each example's group, duplicates and label.
    """
    stored, split = artifacts.read_split(store, stage), stage.prior.settings.split
    found = {} if "inherited" in stored else seen_by_starting_weights(store, stage.prior, data)
    order = order_by_image(len(data.train), len(data.test), split, groups, stored | found)
    if order is None or ("by_image" in stored and not stage.settings.group):
        return found
    count = None if split.unseen else len(samples.draw_sample(store, stage, membership | found).examples)
    return found | {"by_image": order[:count]}


if __name__ == "__main__":
    build_stage(SampleSettings, sample)
