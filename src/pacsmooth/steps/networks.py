"""Storing priors and posteriors, and making torch modules of the stored ones."""

from pathlib import Path
from typing import cast

import torch
from torch import nn

from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.composed import ComposedNetwork, Shrinking, bare_network
from pacsmooth.nets.cuda import warn_of_unused_gpu
from pacsmooth.nets.devices import (
    CPU,
    choose_device,
    device_name,
    keep_freed_memory,
    seeded_global_generators,
)
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.nets.loading.model_form import Blueprint, FileForm
from pacsmooth.nets.modules import load_state
from pacsmooth.nets.posterior import Posterior
from pacsmooth.nets.preparation import DataSpec, prepare_network
from pacsmooth.nets.purity.pure import PureNetwork
from pacsmooth.runtime.arrays import read_arrays, write_arrays
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import MODELS, WORKING_FOLDER
from pacsmooth.settings.stages import (
    GivenPriorSettings,
    LearnedPriorSettings,
    NetworkSettings,
    PosteriorSettings,
    PriorSettings,
)
from pacsmooth.store.artifacts import POSTERIOR, WEIGHTS, block_and_shape_of, read_description, shipped_draw
from pacsmooth.store.outputs import MODEL
from pacsmooth.store.seen import METADATA_KEY, PRIOR_RECORD_FILE
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store
from pacsmooth.store.training_record import TrainingRecord

# This key of a given prior's record says whether the network's one output is a probability.
PROBABILITY_KEY = "probability"
_CLASS_ADVICE = "name each logit, in order, with --classes (in a config, the source's key)"


def job_device(checkpoint: Checkpoint, wants_gpu: bool = True) -> torch.device:
    """Choose the job's device and return it, after recording its name in the checkpoint.

    Without `wants_gpu` the device is the CPU. The process is also set to keep the memory that it frees.
    """
    keep_freed_memory()
    device = choose_device() if wants_gpu else CPU
    if wants_gpu:
        warn_of_unused_gpu()
    checkpoint.devices.append(device_name(device))
    return device


def votes_on_gpu(stage: AnyStage) -> bool:
    """Return whether a GPU could run the network that a stage's trials vote with: any but an ONNX file."""
    return (
        not stage.weights.is_a(NetworkSettings)
        and form_of_stored_name(stage.prior.settings.model).runs_on_gpu
    )


def new_bare_network(
    store: Store,
    prior: Stage[PriorSettings],
    code: Path = WORKING_FOLDER,
    weights: Path | None = None,
    is_stored: bool = False,
) -> nn.Module:
    """Construct a prior's network with seeded initial weights, without any resizing or normalisation.

    `code` is the folder of a user's module. `weights` is the trained file, for models that are built from
    one, such as ONNX. `is_stored` says that this is the store's copy, which may refer to no other file. A
    model that will not be trained comes in eval mode.
    """
    settings, data = prior.settings, read_description(store, prior)
    form, (_, shape) = form_of_stored_name(settings.model), block_and_shape_of(store, prior)
    dropout = settings.descent.dropout if isinstance(settings, LearnedPriorSettings) else 0
    config = settings.start.config if settings.start else None
    # The releases that did not record this key also read less of what a file declares of its input.
    # Their certificates cover the network only as they fed it.
    assumes_usual_input = is_stored and PROBABILITY_KEY not in store.record(prior)
    blueprint = Blueprint(
        settings.model,
        shape,
        len(data.classes),
        dropout,
        config,
        code,
        weights,
        is_stored,
        assumes_usual_input,
        settings.model_settings,
        is_resized=bool(settings.input_size),
        drops_stage=settings.drop_stage,
    )
    with seeded_global_generators(prior.stream.child("initial weights")):
        network = form.build(blueprint)
        return network.eval() if isinstance(settings, GivenPriorSettings) else network


def data_spec(store: Store, prior: Stage[PriorSettings]) -> DataSpec:
    """Return the shapes, the number of classes and the normalisation that a prior's network is made for."""
    settings, data = prior.settings, read_description(store, prior)
    block, network_shape = block_and_shape_of(store, prior)
    shapes = data.preprocessing.shape, network_shape
    return DataSpec(*shapes, len(data.classes), settings.mean, settings.std, _CLASS_ADVICE, block=block)


def write_prior(store: Store, prior: AnyStage, network: nn.Module) -> Json:
    """Save the network as the prior's weights.safetensors, and return {"weights": its number of parameters}.

    The file's metadata hold hashes of the images that trained it. They also name a built-in architecture and
    any `input_size`, so that a run which starts from the weights takes those.
    """
    folder, settings = store.folder(prior), prior.prior.settings
    record = TrainingRecord.from_arrays(read_arrays(folder / PRIOR_RECORD_FILE)).to_text()
    metadata = {METADATA_KEY: record, "model": settings.model if settings.model in MODELS else ""}
    metadata["input_size"] = str(settings.input_size or "")
    weights = bare_network(network).state_dict()
    # NumPy has no bfloat16, and float32 holds it exactly.
    state = {name: w.float() if w.dtype == torch.bfloat16 else w for name, w in weights.items()}
    arrays = {name: value.cpu().numpy() for name, value in state.items()}
    write_arrays(folder / WEIGHTS, arrays, {key: text for key, text in metadata.items() if text})
    return {"weights": sum(weight.numel() for weight in network.parameters())}


def read_prior(store: Store, prior: Stage[PriorSettings], code: Path = WORKING_FOLDER) -> ComposedNetwork:
    """Return the network with a stored prior's mean weights, from raw pixels to logits, in eval mode.

    A user's module is looked for in the folder `code`.
    """

    def load_stored_weights(network: nn.Module) -> list[str]:
        """Load the prior's stored weights into the network, and return an empty list of warnings."""
        weights = read_arrays(store.file(prior, WEIGHTS))
        load_state(network, {name: torch.from_numpy(array) for name, array in weights.items()})
        return []

    model = prior.settings.model
    file = store.file(prior, model) if isinstance(form_of_stored_name(model), FileForm) else None
    network, _ = prepare_network(
        new_bare_network(store, prior, code, weights=file, is_stored=bool(file)),
        data_spec(store, prior),
        is_fixed=isinstance(prior.settings, GivenPriorSettings),
        load_weights=None if file else load_stored_weights,
        is_probability=bool(store.record(prior).get(PROBABILITY_KEY)),
    )
    return network.eval()


def write_posterior(folder: Path, posterior: Posterior) -> None:
    """Write the posterior's mean and std to posterior.safetensors in the folder.

    All else, such as buffers, comes from the prior's file, and so cannot learn from the bound's examples.
    """
    arrays = {
        f"{part}/{name}": value.numpy()
        for part, flat in {"mean": posterior.mean, "std": posterior.std}.items()
        for name, value in posterior.split_by_name(flat.detach().cpu()).items()
    }
    write_arrays(folder / POSTERIOR, arrays)


def read_model(store: Store, stage: AnyStage, code: Path = WORKING_FOLDER) -> nn.Module:
    """Return the module for a stage of weights: a shipped file's network, a posterior, or a prior's mean.

    A user's module is looked for in the folder `code`.
    """
    if stage.is_a(NetworkSettings):
        return _read_shipped_network(store.file(stage, MODEL), block_and_shape_of(store, stage.prior)[1])
    if stage.is_a(PosteriorSettings):
        return read_posterior(store, stage, code)
    return read_prior(store, stage.prior, code)


def read_shipped_weights(store: Store, shipped: Stage[NetworkSettings]) -> ComposedNetwork:
    """Return the torch network that a shipped file is made of: a prior's mean, or a draw of a posterior."""
    network = read_prior(store, shipped.prior)
    if shipped.weights.is_a(PosteriorSettings):
        draw, _ = shipped_draw(store, shipped.weights)
        weights = {name: torch.from_numpy(array) for name, array in draw.items()}
        return cast(ComposedNetwork, PureNetwork(network).copy_with(weights))
    return network


def untrained_posterior(network: nn.Module, settings: PosteriorSettings) -> Posterior:
    """Return the untrained posterior over the network, which still equals its prior."""
    return Posterior(
        network,
        settings.std,
        layer_std=settings.layer_std,
        fan_in=settings.fan_in,
        layers=settings.descent.layers,
    )


def read_posterior(store: Store, stage: Stage[PosteriorSettings], code: Path = WORKING_FOLDER) -> Posterior:
    """Return a stage's trained posterior: its stored mean and std, over its prior's network.

    A user's module is looked for in the folder `code`.
    """
    posterior = untrained_posterior(read_prior(store, stage.prior, code), stage.settings)
    arrays = read_arrays(store.file(stage, POSTERIOR))
    mean, std = (
        torch.cat([torch.from_numpy(arrays[f"{part}/{name}"]).flatten() for name in posterior.shapes])
        for part in ("mean", "std")
    )
    posterior.set_stored(mean, std)
    return posterior


def _read_shipped_network(file: Path, inner_shape: Shape) -> ComposedNetwork:
    """Return the network inside a shipped ONNX file as a module, without the noise and the counting.

    `inner_shape` is the (C, H, W) that its first layer takes, by which batches are sized.
    """
    from pacsmooth.nets.onnx.files import read_onnx
    from pacsmooth.nets.onnx.network import OnnxNetwork
    from pacsmooth.nets.onnx.voting_graph import strip_voting

    network, voting = strip_voting(read_onnx(file, alone=True), file)
    steps = [Shrinking(voting.preprocessing.shape, voting.block)] if voting.block > 1 else []
    return ComposedNetwork(OnnxNetwork(network, str(file)), steps, inner_shape=inner_shape)
