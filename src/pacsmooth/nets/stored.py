"""Stored priors and posteriors as torch modules."""

import logging
from pathlib import Path

import torch
from torch import nn

from pacsmooth.data.dataset import DESCRIPTION, Preprocessing
from pacsmooth.nets.architectures import MODELS
from pacsmooth.nets.devices import (
    choose_device,
    device_name,
    global_randomness,
    has_unused_gpu,
    keep_freed_memory,
)
from pacsmooth.nets.factory import make_network
from pacsmooth.nets.posterior import Posterior
from pacsmooth.runtime.arrays import read_arrays, write_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import read_json
from pacsmooth.runtime.user_code import hash_source
from pacsmooth.store.artifacts import POSTERIOR, WEIGHTS
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)

HERE = Path()


def job_device(checkpoint: Checkpoint) -> torch.device:
    keep_freed_memory()
    if has_unused_gpu(device := choose_device()):
        log.warning(
            f"WARNING: THIS JOB WAS GIVEN A GPU, BUT TORCH {torch.__version__} CANNOT USE IT. It runs on the "
            "CPU, far slower. Check the driver and torch's CUDA build. Set PACSMOOTH_DEVICE=cuda to make "
            "this an error, or PACSMOOTH_DEVICE=cpu to silence it."
        )
    checkpoint.devices.append(device_name(device))
    return device


def describe_data(store: Store, stage: Stage) -> tuple[list[str], Preprocessing]:
    """Class names and preprocessing, which a run's folder holds even without the images."""
    described = read_json(store.file(stage.data, DESCRIPTION))
    return described["classes"], Preprocessing.from_json(described["preprocessing"])


def new_network(store: Store, prior: Stage, code: Path = HERE) -> nn.Module:
    """The prior's network before training. A user's own is imported from `code`."""
    model = prior.settings["model"]
    if model not in MODELS and hash_source(model, code) != prior.settings["source"]:
        raise InputError(
            f"The code of the model '{model}' has changed since {prior.id} was planned. Restore it, or run "
            "the workflow again to train the new model."
        )
    classes, preprocessing = describe_data(store, prior)
    dropout = prior.settings.get("descent", {}).get("dropout", 0)
    with global_randomness(prior.stream.child("initial weights")):
        return make_network(model, preprocessing.shape, len(classes), dropout, code)


def write_prior(folder: Path, network: nn.Module) -> None:
    write_arrays(
        folder / WEIGHTS, {name: value.cpu().numpy() for name, value in network.state_dict().items()}
    )


def read_prior(store: Store, prior: Stage, code: Path = HERE) -> nn.Module:
    network = new_network(store, prior, code)
    weights = read_arrays(store.file(prior, WEIGHTS))
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    return network.eval()


def write_posterior(folder: Path, posterior: Posterior) -> None:
    """Only the Gaussian is stored. All else comes from the prior's file, so it cannot have learned from S."""
    arrays = {
        f"{part}/{name}": value.numpy()
        for part, flat in {"mean": posterior.mean, "std": posterior.std}.items()
        for name, value in posterior.named(flat.detach().cpu()).items()
    }
    write_arrays(folder / POSTERIOR, arrays)


def read_model(store: Store, stage: Stage, code: Path = HERE) -> nn.Module:
    """What a stage's trials vote with: a posterior, or a prior's mean network."""
    network = read_prior(store, stage.prior, code)
    if stage.kind != "posterior":
        return network
    posterior = Posterior(network, stage.settings["std"])
    arrays = read_arrays(store.file(stage, POSTERIOR))
    mean, std = (
        torch.cat([torch.from_numpy(arrays[f"{part}/{name}"]).flatten() for name in posterior.shapes])
        for part in ("mean", "std")
    )
    posterior.fix(mean, std)
    return posterior
