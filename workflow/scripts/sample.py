"""Settle which examples of S are certified, and list those that are left out."""

from pathlib import Path
from tempfile import TemporaryDirectory

from pacsmooth.data.convert import groups_of_converted
from pacsmooth.data.dataset import Dataset
from pacsmooth.data.groups.groups import Groups
from pacsmooth.data.prepare import was_enlarged
from pacsmooth.data.sample import SPLIT_BY_GROUP, left_out_csv
from pacsmooth.jobs.job import build_stage
from pacsmooth.runtime.arrays import write_arrays
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.files import Json, write_bytes
from pacsmooth.settings.stages import SampleSettings
from pacsmooth.store import artifacts, outputs, samples
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

TRAINED_BY_IMAGE = (
    "This prior was trained on single images of the groups. Set another split_seed to train it anew."
)


def sample(store: Store, stage: Stage[SampleSettings], checkpoint: Checkpoint) -> Json:
    prior, data, folder = stage.prior.settings, artifacts.dataset(store, stage), store.folder(stage)
    samples.check_unseen(store, stage, stage.context["path"], stage.settings.unseen)
    groups = samples.data_groups(store, stage) or _groups_found_now(stage, data)
    drawn = samples.draw_sample(store, stage, groups, data.labels)
    drawn.check(if_leaky=SPLIT_BY_GROUP if prior.split.unseen else TRAINED_BY_IMAGE)
    arrays = {"ids": groups.ids, "copies": groups.copies, "labels": data.labels}
    write_arrays(folder / samples.MEMBERSHIP, arrays)
    if drawn.left_out:
        write_bytes(folder / outputs.LEFT_OUT, left_out_csv(drawn, groups).encode())
    return {"related_by": groups.title, "enlarged": was_enlarged(stage.data.settings, stage.context["path"])}


def _groups_found_now(stage: Stage[SampleSettings], data: Dataset) -> Groups:
    """The groups of data that were stored without: under the paper's protocol, or by an earlier release."""
    settings, group = stage.data.settings, stage.settings.group
    if not group:
        return Groups.alone(len(data.labels))
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        return groups_of_converted(
            data,
            stage.context["path"],
            Path(scratch),
            channels=settings.channels,
            test_share=settings.test_share,
            group=group,
        )


if __name__ == "__main__":
    build_stage(SampleSettings, sample)
