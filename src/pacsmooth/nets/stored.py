"""Stored priors and posteriors as torch modules."""

from pathlib import Path

import torch
from torch import nn

from pacsmooth.nets.adapters import adapt, normalised
from pacsmooth.nets.cuda import warn_of_unused_gpu
from pacsmooth.nets.devices import (
    CPU,
    choose_device,
    device_name,
    global_randomness,
    keep_freed_memory,
)
from pacsmooth.nets.factory import for_any_batch, make_network
from pacsmooth.nets.model_files import read_model_file, read_shipped
from pacsmooth.nets.posterior import Posterior
from pacsmooth.runtime.arrays import read_arrays, write_arrays
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import HERE, MODEL_FILES
from pacsmooth.settings.stages import (
    GivenPriorSettings,
    LearnedPriorSettings,
    NetworkSettings,
    PosteriorSettings,
    PriorSettings,
)
from pacsmooth.store.artifacts import POSTERIOR, WEIGHTS, description
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.outputs import MODEL
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store


def job_device(checkpoint: Checkpoint, wants_gpu: bool = True) -> torch.device:
    keep_freed_memory()
    device = choose_device() if wants_gpu else CPU
    if wants_gpu:
        warn_of_unused_gpu()
    checkpoint.devices.append(device_name(device))
    return device


def runs_in_onnx_runtime(stage: AnyStage) -> bool:
    return stage.parents[0].has(NetworkSettings) or stage.prior.settings.model == MODEL_FILES[".onnx"]


def new_network(
    store: Store, prior: Stage[PriorSettings], code: Path = HERE, hub_weights: Path | None = None
) -> nn.Module:
    """The prior's network before training. A user's own is imported from `code`."""
    settings, data = prior.settings, description(store, prior)
    dropout = settings.descent.dropout if isinstance(settings, LearnedPriorSettings) else 0
    with global_randomness(prior.stream.child("initial weights")):
        shape, config = data.preprocessing.shape, settings.start.config if settings.start else None
        network = make_network(settings.model, shape, len(data.classes), dropout, code, config, hub_weights)
        if isinstance(settings, GivenPriorSettings):
            network = for_any_batch(network.eval(), shape)
    return normalised(network, settings.mean, settings.std)


def prior_in_file(settings: PriorSettings, file: Path, alone: bool = False) -> nn.Module:
    network = read_model_file(file, settings.model == MODEL_FILES[".onnx"], alone)
    return normalised(adapt(network), settings.mean, settings.std)


def write_prior(folder: Path, network: nn.Module) -> Json:
    """Returns the facts to record."""
    write_arrays(
        folder / WEIGHTS, {name: value.cpu().numpy() for name, value in network.state_dict().items()}
    )
    return {"weights": sum(weight.numel() for weight in network.parameters())}


def read_prior(store: Store, prior: Stage[PriorSettings], code: Path = HERE) -> nn.Module:
    if prior.settings.model in MODEL_FILES.values():
        return prior_in_file(prior.settings, store.file(prior, prior.settings.model), alone=True)
    network = new_network(store, prior, code)
    weights = read_arrays(store.file(prior, WEIGHTS))
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    network.eval()
    return network


def write_posterior(folder: Path, posterior: Posterior) -> None:
    """Only the Gaussian is stored. All else comes from the prior's file, so it cannot have learned from S."""
    arrays = {
        f"{part}/{name}": value.numpy()
        for part, flat in {"mean": posterior.mean, "std": posterior.std}.items()
        for name, value in posterior.named(flat.detach().cpu()).items()
    }
    write_arrays(folder / POSTERIOR, arrays)


def read_model(store: Store, stage: AnyStage, code: Path = HERE) -> nn.Module:
    """What a stage's trials vote with: a posterior, a prior's mean, or the network in a shipped file."""
    if stage.has(NetworkSettings):
        return read_shipped(store.file(stage, MODEL))
    if stage.has(PosteriorSettings):
        return read_posterior(store, stage, code)
    return read_prior(store, stage.prior, code)


def read_posterior(store: Store, stage: Stage[PosteriorSettings], code: Path = HERE) -> Posterior:
    posterior = Posterior(read_prior(store, stage.prior, code), stage.settings.std)
    arrays = read_arrays(store.file(stage, POSTERIOR))
    mean, std = (
        torch.cat([torch.from_numpy(arrays[f"{part}/{name}"]).flatten() for name in posterior.shapes])
        for part in ("mean", "std")
    )
    posterior.fix(mean, std)
    return posterior
