"""Checks on a network before any long work. They can refuse or warn, and never change a result."""

import numpy as np
import torch
from torch import Tensor, nn

from pacsmooth.errors import InputError
from pacsmooth.nets.devices import generator, global_randomness, inference, to_device, unit_range
from pacsmooth.nets.posterior import hash_state
from pacsmooth.streams import Stream

_STREAM = Stream(("checks",))


def check_network(network: nn.Module, images: np.ndarray, classes: int, device: torch.device) -> None:
    """Refuse a network in eval mode that is not a fixed function from one image to enough logits."""
    before = hash_state(network)
    clean = unit_range(to_device(images[np.arange(4) % len(images)], device))
    noise = torch.empty_like(clean).normal_(generator=generator(_STREAM, device))
    batch = clean + 0.25 * noise
    with inference(device, "float32"), global_randomness(_STREAM, device):
        logits = _logits(network, batch)
        again = _logits(network, batch)
        among_others = _logits(network, torch.cat([1 - batch[:2] + 3 * noise[2:], batch[:2]]))[2:]
        in_smaller_batch = _logits(network, batch[:2])
    if logits.shape[1] < classes:
        raise InputError(
            f"The labels go up to {classes - 1}, but the model has only {logits.shape[1]} classes. "
            "Number the labels from 0, as the model does."
        )
    if hash_state(network) != before:
        raise InputError(
            "The model changes its own state as it runs, so it would learn from the certified examples. "
            "Make its layers follow model.eval() (export it in eval mode)."
        )
    if not _agree(logits, again):
        raise InputError(
            "The model gives different outputs for the same input. Make its dropout or other randomness "
            "follow model.eval() (export it in eval mode)."
        )
    if not (_agree(logits[:2], among_others) and _agree(logits[:2], in_smaller_batch)):
        raise InputError(
            "The model's output for an image depends on the rest of the batch, which voids a certificate. "
            "Use running statistics in BatchNorm, and normalise by constants."
        )


def collapse_warning(
    network: nn.Module, images: np.ndarray, labels: np.ndarray, sigma: float, device: torch.device
) -> str | None:
    """Say why the bound will be poor, if noise leaves the network with little better than one answer."""
    chosen = np.sort(_STREAM.permutation(len(images))[:128])
    clean = unit_range(to_device(images[chosen], device))
    noisy = clean + sigma * torch.empty_like(clean).normal_(generator=generator(_STREAM, device))
    with inference(device, "float32"):
        on_clean, on_noisy = (
            torch.cat([network(part).argmax(1) for part in batch.split(32)]).cpu().numpy()
            for batch in (clean, noisy)
        )
    truth = labels[chosen]
    clean_accuracy, noisy_accuracy = np.mean(on_clean == truth), np.mean(on_noisy == truth)
    guessing = np.bincount(truth).max() / len(truth)
    if guessing > 0.9 or noisy_accuracy > guessing + max(0.05, (clean_accuracy - guessing) / 2):
        return None
    return (
        f"The model collapses under noise: it is right on {noisy_accuracy:.0%} of images at σ={sigma:g}, and "
        f"on {clean_accuracy:.0%} of clean ones. It gets pixels in [0, 1], so any normalisation must be its "
        "first layer, and it should be trained with noise of this σ."
    )


def _logits(network: nn.Module, batch: Tensor) -> Tensor:
    shape = tuple(batch.shape)
    try:
        logits = network(batch.clone())
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"The model fails on a batch of shape {shape}: {cause}. Check the images' size and channels."
        ) from error
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(batch) or logits.shape[1] < 2:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(
            f"For a batch of shape {shape} the model returns {found}. It must return one tensor of shape "
            "(images, classes), with two classes or more."
        )
    return logits.clone()


def _agree(first: Tensor, second: Tensor) -> bool:
    """Equal up to rounding, which varies with the batch."""
    scale = float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first.float(), second.float(), rtol=0, atol=1e-4 * scale + 1e-7, equal_nan=True)
