"""Generated images that stand in for MNIST and CIFAR-10, and the paper's networks and runs for them."""

from functools import reduce
from typing import get_args

import numpy as np

from benchmarks.gpu.sizes import Json, Size
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.convnet import ConvNet
from pacsmooth.nets.devices import seeded_global_generators
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.fields import Precision
from pacsmooth.settings.layers import merge_settings
from pacsmooth.settings.stages import PosteriorSettings
from pacsmooth.store.run import Run
from pacsmooth.store.stage import Stage

CLASSES = 10
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
STREAM = Stream(("make gpu",))


def stand_in_images(data: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Generate uint8 images in the shape of the named data set's, and return them with their labels.

    An image is dim and noisy, and its class says which horizontal band is bright.
    """
    shape = CATALOG[data].shape
    labels = np.arange(count) % CLASSES
    bright = np.arange(shape[1]) * CLASSES // shape[1] == labels[:, None]
    images = np.random.default_rng(0).integers(50, size=(count, *shape)) + 200 * bright[:, None, :, None]
    return images.astype(np.uint8), labels


def untrained_network(size: Size, data: str, dropout: float = 0) -> ConvNet:
    """Return the network named by `size.networks[data]`, in eval mode and with seeded random weights."""
    shape = CATALOG[data].shape
    with seeded_global_generators(STREAM):
        return ConvNet(architecture(size.networks[data], shape), shape, CLASSES, dropout).eval()


def paper_plan(size: Size, data: str, runs: dict[str, Json], *overrides: Json) -> Plan:
    """Write generated images to stand-in.npz, and return a Plan of runs on them with the paper's settings.

    Nothing is run. The images have the shape of the data set named `data`, and `size` gives their number and
    the network. `runs` maps each run's name to its own settings. `size.overrides` and then `overrides` apply
    to all.
    """
    images, labels = stand_in_images(data, size.images)
    np.savez("stand-in.npz", x_train=images, y_train=labels)
    config = {
        "preset": "paper",
        "model": size.networks[data],
        "sources": {data: {"path": "stand-in.npz", "title": "generated stand-in images"}},
        "runs": {name: {"data": data, **settings} for name, settings in runs.items()},
        "figures": {},
    }
    return Plan(Study(reduce(merge_settings, [config, size.overrides, *overrides])))


def posterior_of(run: Run) -> Stage[PosteriorSettings]:
    """Return the pipeline step that trains the run's posterior. The run must have one."""
    assert run.posterior
    return run.posterior
