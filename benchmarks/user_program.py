"""The script that a user of ART (the Adversarial Robustness Toolbox) or of pacsmooth would write to certify.

The script runs in the folder that whole_job.py prepares.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

SIGMA, RADII, CONFIDENCE = 0.5, (0, 0.5, 1), 0.97
# ART takes Cohen et al.'s selection votes and alpha, and the batch at which it is fastest on this network.
ART_SELECTION_VOTES, ART_ALPHA, ART_BATCH = 100, 0.001, 256


def main(library: str, options_json: str) -> None:
    """Certify the working folder's network and digits with "art" or "pacsmooth", and write result.json."""
    network = import_module("nets").small()
    network.load_state_dict(torch.load("weights.pt"))
    digits = np.load("digits.npz")
    certify = _certify_with_art if library == "art" else _certify_with_pacsmooth
    result = certify(network.eval(), digits["images"], digits["labels"], **json.loads(options_json))
    Path("result.json").write_text(json.dumps(result))


def _certify_with_art(
    network: nn.Module, images: np.ndarray, labels: np.ndarray, votes: int
) -> dict[str, Any]:
    """Certify each image with ART, and return `losses` and `forward_passes`.

    `losses` has, for each of RADII, the number of images that are wrong or have a smaller certified radius.
    """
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


def _certify_with_pacsmooth(
    network: nn.Module, images: np.ndarray, labels: np.ndarray, **design: Any
) -> dict[str, Any]:
    """Call `pacsmooth.certify` with the options `design`, and return its `bound` and `forward_passes`."""
    import pacsmooth

    certificate = pacsmooth.certify(
        network, images, labels, sigma=SIGMA, radii=RADII, confidence=CONFIDENCE, **design
    )
    return {"bound": certificate.bound, "forward_passes": certificate.forward_passes}


if __name__ == "__main__":
    main(*sys.argv[1:])
