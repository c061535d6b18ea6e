"""The files that stages leave, read back without torch."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pacsmooth.data.dataset import DESCRIPTION, Dataset, Description, Examples
from pacsmooth.data.selection import select
from pacsmooth.runtime.arrays import Arrays, read_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import atomic, check_format, read_json
from pacsmooth.settings.stages import (
    AttackSettings,
    PilotSettings,
    PosteriorSettings,
    PriorSettings,
    ShardSettings,
    TrialSettings,
)
from pacsmooth.stats.divergence import gaussian_kl
from pacsmooth.stats.norms import l2_radii
from pacsmooth.stats.single_draw import draw_weights, log_density_ratio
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
LABELS = "labels.csv"
PILOT, PILOT_FORMAT = "pilot.json", 1


def dataset(store: Store, stage: AnyStage) -> Dataset:
    store.files(stage.data)
    return Dataset.open(store.folder(stage.data))


def description(store: Store, stage: AnyStage) -> Description:
    """Of the data. A run's folder holds it even without the images."""
    return Description.read(store.file(stage.data, DESCRIPTION))


def split(store: Store, stage: AnyStage) -> Arrays:
    """The indices of the prior's `share` and of the `sample` S, as stored with the prior."""
    return read_arrays(store.file(stage.prior, SPLIT))


def outside_sample(store: Store, stage: AnyStage) -> np.ndarray:
    """The indices of examples that may steer what is certified. Spared ones are more typical."""
    stored = split(store, stage)
    return stored["spared"] if len(stored.get("spared", ())) else stored["share"]


def sample_size(store: Store, stage: AnyStage) -> int:
    stored, path = split(store, stage), store.folder(stage.prior) / SPLIT
    if shared := len(np.intersect1d(stored["share"], stored["sample"])):
        raise InputError(
            f"In {path}, the prior's share and S are not disjoint: {shared} examples are in both."
        )
    if len(np.unique(stored["sample"])) != len(stored["sample"]):
        raise InputError(f"In {path}, S lists an example twice.")
    return len(stored["sample"])


def examples(data: Dataset, indices: np.ndarray) -> Examples:
    return select(data, indices)


def subset(store: Store, stage: Stage[ShardSettings], data: Dataset) -> Examples:
    """The examples that a stage of trials or attacks works on."""
    return data.test if stage.settings.subset == "test" else examples(data, split(store, stage)["sample"])


def trial_settings(store: Store, stage: Stage[TrialSettings]) -> TrialSettings:
    """With what a pilot chose, if the trials have one."""
    for pilot in stage.parents_with(PilotSettings):
        record = read_json(path := store.file(pilot, PILOT))
        check_format(path, record.get("format"), PILOT_FORMAT)
        chosen = {key: record["chosen"].get(key) for key in ("trials", "vote_scale")}
        return stage.settings.model_copy(update=chosen)
    return stage.settings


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
        if each.has((PriorSettings, PosteriorSettings))
    )


def stored_kl(store: Store, posterior: Stage[PosteriorSettings]) -> float:
    """The KL between the stored posterior and the stored prior, computed afresh."""
    if store.record(posterior)["diverged"]:
        return math.inf
    return math.fsum(
        gaussian_kl(mean.ravel(), std.ravel(), prior_mean.ravel(), posterior.settings.std)
        for mean, std, prior_mean in _gaussians(store, posterior).values()
    )


def shipped_draw(store: Store, posterior: Stage[PosteriorSettings]) -> tuple[Arrays, float]:
    """The one draw that a posterior can ship, and its log density ratio. No option of an export moves it."""
    weights, ratios = {}, []
    for name, (mean, std, prior_mean) in _gaussians(store, posterior).items():
        draw = draw_weights(mean, std, posterior.stream.child("shipped draw", name))
        ratios.append(log_density_ratio(draw, mean, std, prior_mean, posterior.settings.std))
        weights[name] = draw.astype(np.float32)
    return weights, math.fsum(ratios)


def _gaussians(store: Store, posterior: Stage[PosteriorSettings]) -> dict[str, tuple[np.ndarray, ...]]:
    """The mean, the width and the prior's mean of each drawn weight."""
    prior, path = read_arrays(store.file(posterior.prior, WEIGHTS)), store.file(posterior, POSTERIOR)
    gaussian = read_arrays(path)
    try:
        return {
            name: (
                *(gaussian[f"{part}/{name}"].reshape(prior[name].shape) for part in ("mean", "std")),
                prior[name],
            )
            for name in sorted({key.partition("/")[2] for key in gaussian})
        }
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} does not fit its prior: {error}.") from None


def write_table(path: Path, columns: Sequence[str], rows: np.ndarray) -> None:
    with atomic(path) as scratch:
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
    """Dealt in turn, since the first trials cost the most."""
    return np.arange(stage.settings.shard, total, stage.settings.shards)
