"""The files that stages leave, read back without torch."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pacsmooth.data.dataset import DATASET_FILES, DESCRIPTION_FILE, Dataset, DatasetDescription, Examples
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.runtime.arrays import Arrays, read_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, atomic_path, check_format, read_json, write_json
from pacsmooth.settings.stages import (
    AttackSettings,
    PilotSettings,
    PosteriorSettings,
    PriorSettings,
    ShardSettings,
    TrialSettings,
)
from pacsmooth.stats.conversions import l2_radii
from pacsmooth.stats.divergence import draw_weights, gaussian_kl, log_density_ratio
from pacsmooth.stats.widths import prior_widths
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

WEIGHTS, SPLIT, POSTERIOR = "weights.safetensors", "split.safetensors", "posterior.safetensors"
HISTORY, CERTIFIER, COUNTS, FALLS, BOUNDS = (
    "history.csv",
    "certifier.json",
    "counts.csv",
    "falls.csv",
    "bounds.json",
)
LABELS, COUNTS_BY_IMAGE = "labels.csv", "counts_by_image.csv"
PILOT, PILOT_FORMAT = "pilot.json", 1


def dataset(store: Store, stage: AnyStage) -> Dataset:
    for name in DATASET_FILES:
        store.file(stage.data, name)
    return Dataset.open(store.folder(stage.data))


def description(store: Store, stage: AnyStage) -> DatasetDescription:
    """The description of a stage's data. A run's folder holds it even without the images."""
    return DatasetDescription.read(store.file(stage.data, DESCRIPTION_FILE))


def split(store: Store, stage: AnyStage) -> Arrays:
    """The indices of the prior's `share` and of the `sample` S, as stored with the prior."""
    return read_arrays(store.file(stage.prior, SPLIT))


def outside_sample(store: Store, stage: AnyStage) -> np.ndarray:
    """The indices of examples that may steer what is certified. Spared ones are more typical."""
    stored = split(store, stage)
    spared = stored.get("steering", stored.get("spared", np.zeros(0, np.int64)))
    return spared if len(spared) else stored["share"]


def examples(data: Dataset, indices: np.ndarray) -> Examples:
    return select_examples(data, indices)


def write_pilot(store: Store, pilot: Stage[PilotSettings], chosen: Json) -> Json:
    """Store what a pilot chose. Returns the facts to record, which are none."""
    write_json(store.folder(pilot) / PILOT, {"format": PILOT_FORMAT, "chosen": chosen})
    return {}


def read_pilot(store: Store, pilot: Stage[PilotSettings]) -> Json:
    """Return the settings that a finished pilot chose for its trials."""
    record = read_json(path := store.file(pilot, PILOT))
    check_format(path, record.get("format"), PILOT_FORMAT)
    return dict(record["chosen"])


def trial_settings(store: Store, stage: Stage[TrialSettings]) -> TrialSettings:
    """The settings of these trials, with what their pilot chose if they have one."""
    if not stage.pilot:
        return stage.settings
    chosen = read_pilot(store, stage.pilot)
    return stage.settings.model_copy(update={key: chosen.get(key) for key in ("trials", "vote_scale")})


def in_l2(store: Store, stage: Stage[AttackSettings]) -> AttackSettings:
    settings, dimension = stage.settings, math.prod(description(store, stage).preprocessing.shape)
    return settings.model_copy(
        update={"radii": l2_radii(settings.radii, settings.norm, dimension), "norm": "l2"}
    )


def diverged(store: Store, stage: AnyStage) -> bool:
    """Whether the training of anything that this stage is made from diverged."""
    return any(
        store.record(each).get("diverged")
        for each in stage.ancestors
        if each.is_a((PriorSettings, PosteriorSettings))
    )


def stored_kl(store: Store, posterior: Stage[PosteriorSettings]) -> float:
    """The KL between the stored posterior and the stored prior, computed afresh."""
    if store.record(posterior)["diverged"]:
        return math.inf
    return math.fsum(
        gaussian_kl(mean.ravel(), std.ravel(), prior_mean.ravel(), prior_std)
        for mean, std, prior_mean, prior_std in _gaussians(store, posterior).values()
    )


def shipped_draw(store: Store, posterior: Stage[PosteriorSettings]) -> tuple[Arrays, float]:
    """The one draw that a posterior can ship, and its log density ratio. No option of an export moves it."""
    weights, ratios = {}, []
    for name, (mean, std, prior_mean, prior_std) in _gaussians(store, posterior).items():
        draw = draw_weights(mean, std, posterior.stream.child("shipped draw", name))
        ratios.append(log_density_ratio(draw, mean, std, prior_mean, prior_std))
        weights[name] = draw.astype(np.float32)
    return weights, math.fsum(ratios)


def _gaussians(
    store: Store, posterior: Stage[PosteriorSettings]
) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray, float]]:
    """The mean and the width of each drawn weight, under the posterior and under the prior."""
    prior, path = read_arrays(store.file(posterior.prior, WEIGHTS)), store.file(posterior, POSTERIOR)
    gaussian, settings = read_arrays(path), posterior.settings
    try:
        shapes = {name: prior[name].shape for name in sorted({key.partition("/")[2] for key in gaussian})}
        means = {name: gaussian[f"mean/{name}"].reshape(shape) for name, shape in shapes.items()}
        stds = {name: gaussian[f"std/{name}"].reshape(shape) for name, shape in shapes.items()}
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} does not fit its prior: {error}.") from None
    widths = prior_widths(shapes, settings.std, settings.layer_std, settings.fan_in)
    return {name: (means[name], stds[name], prior[name], widths[name]) for name in shapes}


def write_table(path: Path, columns: Sequence[str], rows: np.ndarray) -> None:
    with atomic_path(path) as scratch:
        style = "%d" if rows.dtype.kind == "i" else "%.7g"
        np.savetxt(scratch, rows, style, ",", header=",".join(columns), comments="")


def read_integers(path: Path) -> np.ndarray:
    header, *lines = path.read_text().splitlines()
    width = header.count(",") + 1
    try:
        return (
            np.loadtxt(lines, np.int64, delimiter=",").reshape(-1, width)
            if lines
            else np.empty((0, width), np.int64)
        )
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def shard_of(stage: Stage[ShardSettings], total: int) -> np.ndarray:
    return np.arange(stage.settings.shard, total, stage.settings.shards)
