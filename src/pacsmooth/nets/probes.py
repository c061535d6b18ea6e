"""Checks on a network before any long work. They can refuse or warn, and never change a result."""

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from pacsmooth.data.names import quoted
from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.composed import ComposedNetwork
from pacsmooth.nets.devices import (
    CPU,
    generator,
    inference,
    seeded_global_generators,
    to_device,
    to_unit_range,
)
from pacsmooth.nets.interface import output_tensors
from pacsmooth.nets.modules import are_close, hash_state
from pacsmooth.nets.posterior import Posterior, composed_network
from pacsmooth.runtime.errors import InputError, is_out_of_memory
from pacsmooth.runtime.streams import Stream

_STREAM = Stream(("checks",))
# How far rounding may take a probability beyond [0, 1].
_PROBABILITY_SLACK = 1e-3
# From this share of the noisy images on, scores that are not finite, or that tie, get a warning.
_MANY_BROKEN, _MANY_TIED = 0.02, 0.2
_CURE_FOR_ONE = "A squeeze() drops the axis of a batch of one, so use flatten(1) in its place."
_CURE_FOR_SHAPE = "Check the images' size and channels, which --resize, --input-size and --channels set."


def check_network(network: ComposedNetwork, images: np.ndarray, classes: int, device: torch.device) -> None:
    """Raise InputError unless the network, in eval mode, is a fixed function from one image to its logits.

    The network must give a logit for each class, change no state, draw no random number, and ignore the rest
    of the batch. Only a copy of it runs.
    """
    network = copy.deepcopy(network)  # Whatever it remembers of these calls goes with the copy.
    state = hash_state(network)
    clean = to_unit_range(to_device(images[np.arange(2) % len(images)], device))
    others = clean.new_empty(
        max(4, min(256, 2**20 // network.values_per_image(clean.shape[1:]))), *clean.shape[1:]
    )
    others.normal_(0.5, 3, generator=generator(_STREAM, device))
    pairs = (clean, clean + 0.1 * (others[:2] - 0.5))
    with (
        inference(device, "float32"),
        seeded_global_generators(_STREAM, device),
        _refusing_foreign_layers(network),
    ):
        randomness = _random_state(device)
        alone = [_checked_logits(network, pair) for pair in pairs]
        if alone[0].shape[1] < classes:
            raise InputError(
                f"The labels go up to {classes - 1}, but the model has only {alone[0].shape[1]} classes. "
                "Number the labels from 0, as the model does, or name its classes in order with --classes."
            )
        in_other_batches = [list(_logits_in_other_batches(network, pair, others)) for pair in pairs]
        again = [_checked_logits(network, pair) for pair in pairs]
        _check_output(network, torch.cat([clean, 10 * others[:4]]), classes)
        drew_numbers = not torch.equal(randomness, _random_state(device))
    if hash_state(network) != state:
        raise InputError(
            "The model changes its own state as it runs, so it would learn from the certified examples. "
            "Make its layers follow model.eval() (export it in eval mode)."
        )
    if drew_numbers or not all(map(are_close, alone, again)):
        raise InputError(
            "The model draws random numbers, or gives different outputs for the same input. Make its "
            "dropout, other randomness or memory follow model.eval() (export it in eval mode)."
        )
    compared = ((own, other) for own, rest in zip(alone, in_other_batches, strict=True) for other in rest)
    if not all(are_close(own, other, _rounding_tolerance(network)) for own, other in compared):
        raise InputError(
            "The model's output for an image depends on the rest of the batch, which voids a certificate. "
            "Use running statistics in BatchNorm, and normalise by constants."
        )


@contextmanager
def scratch_copy(network: nn.Module) -> Iterator[nn.Module]:
    """Yield a copy of the network on the CPU, whose calls change neither it nor torch's random state."""
    scratch = copy.deepcopy(network).cpu()
    with torch.no_grad(), seeded_global_generators(_STREAM), _refusing_foreign_layers(scratch):
        yield scratch


def runs_on_batch(network: nn.Module, shape: Shape, count: int) -> bool:
    """Return whether the network gives logits for a batch of `count` images of this shape."""
    try:
        with scratch_copy(network) as scratch:
            _checked_logits(scratch, torch.zeros(count, *shape))
    except InputError as error:
        if is_out_of_memory(error):
            raise
        return False
    return True


def probe_batch_size(network: ComposedNetwork, shape: Sequence[int]) -> int:
    """Return how many images of this (C, H, W), from 1 to 32, a check can run at once and fit in memory."""
    return max(1, min(32, 2**20 // network.values_per_image(shape)))


def are_probabilities(values: Tensor) -> bool:
    """Return whether the values that are not NaN all lie in [0, 1], up to rounding, and there are some."""
    numbers = values[~values.isnan()]
    return bool(
        len(numbers) and numbers.min() >= -_PROBABILITY_SLACK and numbers.max() <= 1 + _PROBABILITY_SLACK
    )


def check_posterior(
    posterior: Posterior, images: np.ndarray, classes: int, device: torch.device
) -> list[str]:
    """Check a posterior's network, and return the names of its random weights that the network never reads.

    Raise InputError if `check_network` refuses it on these images, or if it could carry values from one
    sample of the weights to the next. The posterior's PureNetwork is made first, before any other call can
    fill a cache.
    """
    batch = to_unit_range(to_device(images[:1], device))
    with suppress(Exception):  # check_network explains a crash, and a refusal is repeated below.
        posterior.function(batch)
    check_network(composed_network(posterior), images, classes, device)
    return posterior.function(batch).unread


def check_architecture(network: nn.Module, shape: Shape, classes: int) -> None:
    """Raise InputError if `check_posterior` would refuse a Gaussian over this untrained network's weights.

    That spares its training. `shape` is the images' (C, H, W), and `classes` the number of classes.
    """
    check_posterior(Posterior(network), np.full((2, *shape), 128, np.uint8), classes, CPU)


def collapse_warning(
    network: nn.Module, images: np.ndarray, labels: np.ndarray, sigma: float, device: torch.device
) -> str | None:
    """Return a warning if noise of this σ makes the network's scores not finite, or ruins its accuracy.

    Up to 128 of the images are tried. The result is None if the network does well enough on them.
    """
    network = copy.deepcopy(composed_network(network))
    chosen = np.sort(_STREAM.permutation(len(images))[:128])
    size, source, logits = probe_batch_size(network, images.shape[1:]), generator(_STREAM, device), []
    with inference(device, "float32"):
        for start in range(0, len(chosen), size):
            clean = to_unit_range(to_device(images[chosen[start : start + size]], device))
            noisy = torch.empty_like(clean).normal_(0, sigma, generator=source).add_(clean)
            logits.append(torch.stack([network(batch).cpu().clone() for batch in (clean, noisy)]))
    on_clean, on_noisy = torch.cat(logits, 1)
    top = on_noisy.max(1, keepdim=True).values
    is_tied = (on_noisy == top).sum(1) > 1
    is_broken = top.isnan()[:, 0] | (top.isinf()[:, 0] & is_tied)
    broken, tied = float(is_broken.float().mean()), float(is_tied.float().mean())
    if broken >= _MANY_BROKEN:
        return (
            f"The model's scores are NaN or otherwise not finite on {broken:.0%} of images at σ={sigma:g}, "
            "and such votes are lost. Give it in float32 and without a last softmax, check its `mean` and "
            "`std`, and let it take pixels below 0 and above 1."
        )
    truth = labels[chosen]
    clean_accuracy, noisy_accuracy = (
        np.mean(each.argmax(1).numpy() == truth) for each in (on_clean, on_noisy)
    )
    guessing = np.bincount(truth).max() / len(truth)
    if guessing > 0.9 or noisy_accuracy > guessing + max(0.05, (clean_accuracy - guessing) / 2):
        return None
    sentences = [
        f"The model collapses under noise: it is right on {noisy_accuracy:.0%} of images at σ={sigma:g}, and "
        f"on {clean_accuracy:.0%} of clean ones. It gets pixels in [0, 1], so give any normalisation as "
        "`mean` and `std`: for pixels up to 255, a `std` of 1/255. Then try a smaller σ, or have it trained "
        "with noise of this σ."
    ]
    if tied >= _MANY_TIED:
        sentences.append(f"Its best scores tie on {tied:.0%} of them, as those of a last sigmoid can.")
    if clean_accuracy < guessing + 0.2:
        sentences.append("Check also that it numbers the classes as the labels do.")
    return " ".join(sentences)


def _check_output(network: ComposedNetwork, batch: Tensor, classes: int) -> None:
    """Raise InputError if the network's output on this batch would be misread as logits.

    That is so for one output that may or may not be a probability, and for several of which a later one fits
    the classes. Most of this is skipped if `network.interface` already says which output to read.
    """
    if network.reads_probability and not are_probabilities(_checked_logits(network, batch).nan_to_num()):
        raise InputError(
            "The model's one output lies in [0, 1] on random images, but not on these, so it could be a "
            "probability or a logit. Return a score for each of the two classes."
        )
    if network.interface:
        return
    raw: list[Tensor] = []
    with suppress(Exception):
        raw = output_tensors(network.network(network.apply_steps(batch)))
    widths = [each.numel() // len(batch) for each in raw]
    if len(raw) > 1 and max(2, widths[0]) != classes and classes in widths:
        raise InputError(
            f"The model returns outputs of {quoted([str(width) for width in widths])} values. The first is "
            f"taken as its logits, but another fits the {classes} classes. Return only the logits."
        )
    if widths[:1] == [1] and ((raw[0] >= 0) & (raw[0] <= 1)).all():
        raise InputError(
            "The model's one output looks like a probability, and training needs a logit. Return it before "
            "the sigmoid."
        )


def _rounding_tolerance(network: ComposedNetwork) -> float:
    """Return the share of the largest logit by which rounding in the network's types may move a logit."""
    interface = network.interface
    dtypes = (interface.feed.dtype, interface.reading.dtype) if interface else ()
    return max([1e-4, *(4 * torch.finfo(dtype).eps for dtype in dtypes if dtype.is_floating_point)])


def _logits_in_other_batches(network: nn.Module, pair: Tensor, others: Tensor) -> Iterator[Tensor]:
    """Yield the logits of the same two images when swapped, each alone, after `others`, and between NaNs."""
    yield _checked_logits(network, pair.flip(0)).flip(0)
    yield torch.cat([_checked_logits(network, image) for image in pair.split(1)])
    yield _checked_logits(network, torch.cat([others[2:], pair]))[-2:]
    # NaN spreads through any arithmetic across the batch, however weak. A network is free to refuse it.
    with suppress(InputError):
        nan_image = torch.full_like(pair[:1], torch.nan)
        yield _checked_logits(network, torch.cat([nan_image, pair, nan_image]))[1:3]


@contextmanager
def _refusing_foreign_layers(network: nn.Module) -> Iterator[None]:
    """Raise InputError if the block runs a layer with weights or buffers that is not part of this network.

    Such a layer would escape copying, eval mode, the stored weights and the KL.
    """
    own, thread = {id(layer) for layer in network.modules()}, threading.get_ident()

    def refuse_foreign(layer: nn.Module, _: object) -> None:
        """Raise InputError if this thread is to run a layer with weights or buffers outside the network."""
        foreign = id(layer) not in own and threading.get_ident() == thread
        if foreign and next(chain(layer.parameters(), layer.buffers()), None) is not None:
            raise InputError(
                f"The model calls a {type(layer).__name__} that is not among its submodules, or not in its "
                "copy. Keep layers in attributes or an nn.ModuleList, not in a list, a global or a lambda."
            )

    with register_module_forward_pre_hook(refuse_foreign):
        yield


def _random_state(device: torch.device) -> Tensor:
    """Return the state of torch's global generator on the CPU, joined with the device's if that is a GPU."""
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return torch.cat([torch.get_rng_state(), *on_gpu])


def _checked_logits(network: nn.Module, batch: Tensor) -> Tensor:
    """Return a copy of the network's logits on the batch. Raise InputError if it fails or gives none."""
    shape = tuple(batch.shape)
    try:
        logits = network(batch.clone())
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"The model fails as it runs: {error}. Import at the top of its file.") from error
    except (RuntimeError, AssertionError, ValueError, TypeError, IndexError) as error:
        if is_out_of_memory(error):
            raise
        cause, cure = str(error).partition("\n")[0], _CURE_FOR_ONE if len(batch) == 1 else _CURE_FOR_SHAPE
        raise InputError(
            f"The model fails on a batch of shape {shape}: {cause}. It must take (n, C, H, W) for any n. "
            f"{cure}"
        ) from error
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(batch) or logits.shape[1] < 2:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(
            f"For a batch of shape {shape} the model returns {found}. It must return logits of shape "
            "(images, classes), alone or as its first output."
        )
    return logits.clone()
