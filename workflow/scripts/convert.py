"""Write one network as the ONNX file that ships. Beside the weights, nothing here may learn from S."""

import numpy as np
import onnx
import torch

from pacsmooth.certifying.wording import sentence
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.jobs.job import build_stage
from pacsmooth.nets.composed import Shrinking, shrinking_of
from pacsmooth.nets.devices import CPU, generator, to_device, to_unit_range
from pacsmooth.nets.onnx.conversion import Unconvertible, to_onnx
from pacsmooth.nets.onnx.voting_graph import VotingSpec, add_voting
from pacsmooth.nets.purity.pure import PureNetwork
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, atomic_path
from pacsmooth.settings.stages import NetworkSettings
from pacsmooth.steps.networks import read_shipped_weights
from pacsmooth.steps.older_data import was_enlarged
from pacsmooth.store import artifacts
from pacsmooth.store.outputs import MODEL
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

# Calibration takes at most so many images and pixel values, and at least one batch.
CALIBRATION_IMAGES, CALIBRATION_PIXELS, CALIBRATION_BATCH = 512, 2**23, 8


def convert(store: Store, stage: Stage[NetworkSettings], checkpoint: Checkpoint) -> Json:
    """Write the smoothed classifier, with its noise and its voting, as model.onnx, and return {}.

    Its weights are a prior's mean or one draw of a posterior. Raise InputError if training diverged, an
    earlier release enlarged the images before storing them, or the network does not convert.
    """
    if artifacts.ancestor_diverged(store, stage):
        raise InputError("Training diverged, so there is no network to export. Lower the learning rate.")
    if was_enlarged(stage.data.settings, stage.data.context.get("path", "")):
        raise InputError(f"This run is not exported. {sentence('enlarged')}")
    settings, data = stage.settings, artifacts.read_description(store, stage)
    source = read_shipped_weights(store, stage)
    function, interface, shrink = PureNetwork(source), source.interface, shrinking_of(source)
    noisy = _noisy_images_outside_sample(store, stage, shrink)
    try:
        network = to_onnx(function, noisy[:16], {})
    except Unconvertible as error:
        if interface and interface.feed.batch:
            raise InputError(
                f"The model takes {interface.feed.batch} image(s) a call, and a shipped file must take "
                "any number. Make it take any, and certify that. For a .pt2 file, export it on two images "
                "with dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)."
            ) from None
        raise InputError(
            f"The model cannot be written as ONNX: {error}. It must take a batch of any length, with "
            "operators that torch.onnx.export knows, and no `if` on a tensor's values."
        ) from None
    if settings.int8:
        from pacsmooth.nets.onnx.quantise import quantise

        network = quantise(network, (batch.numpy() for batch in noisy.split(CALIBRATION_BATCH)))
    with atomic_path(store.folder(stage) / MODEL) as scratch:
        voting = VotingSpec(settings.sigma, settings.votes, data.classes, data.preprocessing, shrink.block)
        onnx.save(add_voting(network, voting), scratch, "protobuf")
    return {}


def _noisy_images_outside_sample(
    store: Store, stage: Stage[NetworkSettings], shrink: Shrinking
) -> torch.Tensor:
    """Return noisy images after the step `shrink`, for tracing the network to ONNX and calibrating int8.

    None is an example that the bound is computed on: they were reserved for tuning, or are the prior's
    training examples. Where there are neither, random pixels serve.
    """
    data, indices = artifacts.open_dataset(store, stage), artifacts.steering_indices(store, stage)
    shape, source = data.preprocessing.shape, generator(stage.prior.stream.child("calibration"), CPU)
    values = np.prod(data.preprocessing.network_shape)
    count = int(np.clip(CALIBRATION_PIXELS // values, CALIBRATION_BATCH, CALIBRATION_IMAGES))
    order = stage.prior.stream.child("calibration images").permutation(len(indices))
    chosen = np.resize(indices[order], count)
    clean = (
        to_unit_range(to_device(select_examples(data, chosen).images, CPU))
        if len(indices)
        else torch.rand(count, *shape, generator=source)
    )
    return shrink(clean + stage.settings.sigma * torch.randn(clean.shape, generator=source))


if __name__ == "__main__":
    build_stage(NetworkSettings, convert)
