"""What a user of each library would write. It runs as a script, in the folder that `whole_job` prepares."""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

SIGMA, RADII, CONFIDENCE = 0.5, (0, 0.5, 1), 0.97
# Cohen et al.'s selection votes and alpha, and the batch at which ART is fastest on this network.
ART_SELECTION_VOTES, ART_ALPHA, ART_BATCH = 100, 0.001, 256


def with_art(network: nn.Module, images: np.ndarray, labels: np.ndarray, votes: int) -> dict[str, Any]:
    """For each radius, the images that were not certified."""
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    np.random.seed(0)  # noqa: NPY002 (ART draws from the global generator)
    smoothed = PyTorchRandomizedSmoothing(
        network,
        nn.CrossEntropyLoss(),
        input_shape=images.shape[1:],
        nb_classes=10,
        device_type="cpu",
        sample_size=ART_SELECTION_VOTES,
        scale=SIGMA,
        alpha=ART_ALPHA,
    )
    answers, radii = smoothed.certify(images.astype(np.float32) / 255, votes, ART_BATCH)
    losses = [int(np.sum((answers != labels) | (radii < radius))) for radius in RADII]
    return {"losses": losses, "forward_passes": len(images) * (ART_SELECTION_VOTES + votes)}


def with_pacsmooth(
    network: nn.Module, images: np.ndarray, labels: np.ndarray, **design: Any
) -> dict[str, Any]:
    import pacsmooth

    certificate = pacsmooth.certify(
        network, images, labels, sigma=SIGMA, radii=RADII, confidence=CONFIDENCE, **design
    )
    return {"bound": certificate.bound, "forward_passes": certificate.forward_passes}


def main(library: str, options: str) -> None:
    """`options` are JSON."""
    network = import_module("nets").small()
    network.load_state_dict(torch.load("weights.pt"))
    digits = np.load("digits.npz")
    certify = with_art if library == "art" else with_pacsmooth
    found = certify(network.eval(), digits["images"], digits["labels"], **json.loads(options))
    Path("found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
