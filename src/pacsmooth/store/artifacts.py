"""Reading and writing the files that stages leave, without torch."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pacsmooth.data.dataset import DATASET_FILES, DESCRIPTION_FILE, Dataset, DatasetDescription
from pacsmooth.nets.architectures import Shape, block_and_network_shape
from pacsmooth.runtime.arrays import Arrays, read_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, atomic_path, check_format, read_json, write_json
from pacsmooth.settings.stages import (
    AttackSettings,
    PilotSettings,
    PosteriorSettings,
    PriorSettings,
    TrialSettings,
)
from pacsmooth.stats.conversions import l2_radii
from pacsmooth.stats.divergence import draw_weights, gaussian_kl, log_density_ratio
from pacsmooth.stats.widths import drawn_weights, prior_widths
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

# "Stages" in docs/architecture.md says which stage holds each of these files, and what is in it.
WEIGHTS, SPLIT, POSTERIOR = "weights.safetensors", "split.safetensors", "posterior.safetensors"
HISTORY, FALLS, ANSWERS, BOUNDS = "history.csv", "falls.csv", "answers.csv", "bounds.json"
CERTIFIER, LABELS = "certifier.json", "labels.csv"
COUNTS, COUNTS_BY_IMAGE = "counts.csv", "counts_by_image.csv"
_PILOT, _PILOT_FORMAT = "pilot.json", 1


def open_dataset(store: Store, stage: AnyStage) -> Dataset:
    """Open the data set that a stage descends from, after checking its files against their hashes."""
    for name in DATASET_FILES:
        store.file(stage.data, name)
    return Dataset.open(store.folder(stage.data))


def read_description(store: Store, stage: AnyStage) -> DatasetDescription:
    """Read the classes, sizes and preprocessing of a stage's data, which need none of the images."""
    return DatasetDescription.read(store.file(stage.data, DESCRIPTION_FILE))


def read_split(store: Store, stage: AnyStage) -> Arrays:
    """Read how the data were split for a stage's prior, as named arrays of example indices.

    "share" lists the examples set aside to train the prior, and "sample" those that the bound is computed on.
    Other keys are there only where they apply.
    """
    return read_arrays(store.file(stage.prior, SPLIT))


def starting_weights_hash(store: Store, prior: Stage[PriorSettings]) -> str | None:
    """Return the hash of the file of weights that a prior started from, or None if there is none."""
    if prior.starting_prior:
        return str(store.record(prior.starting_prior)["files"][WEIGHTS])
    return prior.settings.start.content if prior.settings.start else None


def steering_indices(store: Store, stage: AnyStage) -> np.ndarray:
    """Return the indices of examples outside the bound, which may choose a run's trial count or calibrate it.

    Those are the examples reserved for such choices, which are more typical, or else the prior's training
    examples.
    """
    stored = read_split(store, stage)
    reserved = stored.get("steering", stored.get("spared", np.zeros(0, np.int64)))
    return reserved if len(reserved) else stored["share"]


def write_pilot(store: Store, pilot: Stage[PilotSettings], chosen: Json) -> Json:
    """Write to pilot.json the settings, such as the number of trials, that a short pilot run chose.

    Return {}, since the stage's record.json needs no further entries.
    """
    write_json(store.folder(pilot) / _PILOT, {"format": _PILOT_FORMAT, "chosen": chosen})
    return {}


def read_pilot(store: Store, pilot: Stage[PilotSettings]) -> Json:
    """Return the settings that a finished pilot run chose to fit a budget: "trials", and any "vote_scale"."""
    record = read_json(path := store.file(pilot, _PILOT))
    check_format(path, record.get("format"), _PILOT_FORMAT)
    return dict(record["chosen"])


def piloted_settings(store: Store, stage: Stage[TrialSettings]) -> TrialSettings:
    """Return the stage's settings, with the `trials` and `vote_scale` that any pilot run chose.

    A pilot is a short run that fits the number of trials, and a factor on their votes, to a compute budget.
    """
    if not stage.pilot:
        return stage.settings
    chosen = read_pilot(store, stage.pilot)
    return stage.settings.model_copy(update={key: chosen.get(key) for key in ("trials", "vote_scale")})


def block_and_shape_of(store: Store, prior: Stage[PriorSettings]) -> tuple[int, Shape]:
    """Return (the side of the blocks of pixels that a prior's network averages, the shape that it takes)."""
    images = read_description(store, prior).preprocessing
    return block_and_network_shape(images.shape, images.network_shape, prior.settings.input_size)


def attack_settings_in_l2(store: Store, stage: Stage[AttackSettings]) -> AttackSettings:
    """Return an attack's settings with its radii converted to the L2 norm."""
    settings, dimension = stage.settings, math.prod(read_description(store, stage).preprocessing.shape)
    return settings.model_copy(
        update={"radii": l2_radii(settings.radii, settings.norm, dimension), "norm": "l2"}
    )


def ancestor_diverged(store: Store, stage: AnyStage) -> bool:
    """Return whether the training of any prior or posterior among the stage's ancestors diverged."""
    return any(
        store.record(each).get("diverged")
        for each in stage.ancestors
        if each.is_a((PriorSettings, PosteriorSettings))
    )


def stored_kl(store: Store, posterior: Stage[PosteriorSettings]) -> float:
    """Compute KL(posterior ‖ prior) from the stored weights. It is infinite if training diverged."""
    if store.record(posterior)["diverged"]:
        return math.inf
    return math.fsum(
        gaussian_kl(mean.ravel(), std.ravel(), prior_mean.ravel(), prior_std)
        for mean, std, prior_mean, prior_std in _posterior_and_prior(store, posterior).values()
    )


def shipped_draw(store: Store, posterior: Stage[PosteriorSettings]) -> tuple[Arrays, float]:
    """Return (float32 weights by name, ln(posterior density / prior density) at them) of one posterior draw.

    This is the draw that gets exported. The posterior's stage alone seeds it, so no export option changes it.
    """
    weights, ratios = {}, []
    for name, (mean, std, prior_mean, prior_std) in _posterior_and_prior(store, posterior).items():
        draw = draw_weights(mean, std, posterior.stream.child("shipped draw", name))
        ratios.append(log_density_ratio(draw, mean, std, prior_mean, prior_std))
        weights[name] = draw.astype(np.float32)
    return weights, math.fsum(ratios)


def _posterior_and_prior(
    store: Store, posterior: Stage[PosteriorSettings]
) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray, float]]:
    """Return (posterior mean, posterior std, prior mean, prior std) for each drawn weight, by its name.

    Raise InputError if the stored posterior's names or shapes do not fit its prior, or its setting `layers`.
    """
    prior, path = read_arrays(store.file(posterior.prior, WEIGHTS)), store.file(posterior, POSTERIOR)
    gaussian, settings = read_arrays(path), posterior.settings
    try:
        shapes = {name: prior[name].shape for name in sorted({key.partition("/")[2] for key in gaussian})}
        means = {name: gaussian[f"mean/{name}"].reshape(shape) for name, shape in shapes.items()}
        stds = {name: gaussian[f"std/{name}"].reshape(shape) for name, shape in shapes.items()}
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} does not fit its prior: {error}.") from None
    layers = settings.descent.layers
    if unasked := shapes.keys() - set(drawn_weights(shapes, layers)):
        raise InputError(f"{path} draws '{min(unasked)}', which its setting `layers` does not name.")
    undrawn = {name: weight.shape for name, weight in prior.items()} if layers else None
    widths = prior_widths(shapes, settings.std, settings.layer_std, settings.fan_in, undrawn)
    return {name: (means[name], stds[name], prior[name], widths[name]) for name in shapes}


def write_csv(path: Path, columns: Sequence[str], rows: np.ndarray) -> None:
    """Write a matrix atomically as CSV with these column titles. Floats keep 7 significant digits."""
    with atomic_path(path) as scratch:
        style = "%d" if rows.dtype.kind == "i" else "%.7g"
        np.savetxt(scratch, rows, style, ",", header=",".join(columns), comments="")


def read_integer_csv(path: Path) -> np.ndarray:
    """Read a CSV file of integers as a matrix, without its header. Raise InputError if it is damaged."""
    header, *lines = path.read_text().splitlines()
    width = header.count(",") + 1
    if not lines:
        return np.empty((0, width), np.int64)
    try:
        return np.loadtxt(lines, np.int64, delimiter=",").reshape(-1, width)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
