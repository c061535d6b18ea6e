"""Checks on a network before any long work. They can refuse or warn, and never change a result."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from pacsmooth.data.names import some
from pacsmooth.nets.adapters import outputs_of
from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.devices import CPU, generator, global_randomness, inference, to_device, unit_range
from pacsmooth.nets.modules import agree, hash_state
from pacsmooth.nets.posterior import Posterior
from pacsmooth.runtime.errors import InputError, is_out_of_memory
from pacsmooth.runtime.streams import Stream

_STREAM = Stream(("checks",))


def check_network(network: nn.Module, images: np.ndarray, classes: int, device: torch.device) -> list[str]:
    """Refuse a network in eval mode that is not a fixed function from one image to enough logits.

    Returns notes on how its output is read.
    """
    network = copy.deepcopy(network)  # Whatever it remembers of these calls goes with the copy.
    state = hash_state(network)
    clean = unit_range(to_device(images[np.arange(2) % len(images)], device))
    crowd = clean.new_empty(max(4, min(256, 2**20 // clean[0].numel())), *clean.shape[1:])
    crowd.normal_(0.5, 3, generator=generator(_STREAM, device))
    pairs = (clean, clean + 0.1 * (crowd[:2] - 0.5))
    with inference(device, "float32"), global_randomness(_STREAM, device), _only_layers_of(network):
        randomness = _random_state(device)
        alone = [_logits(network, pair) for pair in pairs]
        if alone[0].shape[1] < classes:
            raise InputError(
                f"The labels go up to {classes - 1}, but the model has only {alone[0].shape[1]} classes. "
                "Number the labels from 0, as the model does."
            )
        in_company = [list(_in_company(network, pair, crowd)) for pair in pairs]
        again = [_logits(network, pair) for pair in pairs]
        notes = _output_notes(network, torch.cat([clean, 10 * crowd[:4]]), classes)
        drew_numbers = not torch.equal(randomness, _random_state(device))
    if hash_state(network) != state:
        raise InputError(
            "The model changes its own state as it runs, so it would learn from the certified examples. "
            "Make its layers follow model.eval() (export it in eval mode)."
        )
    if drew_numbers or not all(map(agree, alone, again)):
        raise InputError(
            "The model draws random numbers, or gives different outputs for the same input. Make its "
            "dropout, other randomness or memory follow model.eval() (export it in eval mode)."
        )
    if not all(agree(own, other) for own, others in zip(alone, in_company, strict=True) for other in others):
        raise InputError(
            "The model's output for an image depends on the rest of the batch, which voids a certificate. "
            "Use running statistics in BatchNorm, and normalise by constants."
        )
    return notes


def runs_on(network: nn.Module, shape: Shape, count: int) -> bool:
    try:
        with torch.no_grad(), global_randomness(_STREAM), _only_layers_of(trial := copy.deepcopy(network)):
            _logits(trial.cpu(), torch.zeros(count, *shape))
    except InputError:
        return False
    return True


def check_posterior(
    posterior: Posterior, images: np.ndarray, classes: int, device: torch.device
) -> list[str]:
    """Also fix its function, before any other call can fill a cache. Returns the weights it never reads."""
    batch = unit_range(to_device(images[:1], device))
    with suppress(Exception):  # check_network explains a crash, and a refusal is repeated below.
        posterior.function(batch)
    check_network(posterior.network, images, classes, device)
    return posterior.function(batch).unread


def check_architecture(network: nn.Module, shape: Shape, classes: int) -> None:
    """Refuse, before it is trained, a network whose posterior would be refused."""
    check_posterior(Posterior(network), np.full((2, *shape), 128, np.uint8), classes, CPU)


def collapse_warning(
    network: nn.Module, images: np.ndarray, labels: np.ndarray, sigma: float, device: torch.device
) -> str | None:
    """Say why the bound will be poor, if noise leaves the network with little better than one answer."""
    network, chosen = copy.deepcopy(network), np.sort(_STREAM.permutation(len(images))[:128])
    clean = unit_range(to_device(images[chosen], device))
    noisy = clean + sigma * torch.empty_like(clean).normal_(generator=generator(_STREAM, device))
    with inference(device, "float32"):
        on_clean, on_noisy = (
            torch.cat([network(part).argmax(1) for part in batch.tensor_split(1 + len(batch) // 32)])
            for batch in (clean, noisy)
        )
    truth = labels[chosen]
    clean_accuracy, noisy_accuracy = (np.mean(each.cpu().numpy() == truth) for each in (on_clean, on_noisy))
    guessing = np.bincount(truth).max() / len(truth)
    if guessing > 0.9 or noisy_accuracy > guessing + max(0.05, (clean_accuracy - guessing) / 2):
        return None
    return (
        f"The model collapses under noise: it is right on {noisy_accuracy:.0%} of images at σ={sigma:g}, and "
        f"on {clean_accuracy:.0%} of clean ones. It gets pixels in [0, 1], so give any normalisation as "
        "`mean` and `std`. Then try a smaller σ, or have it trained with noise of this σ."
        + (
            " Check also that it numbers the classes as the labels do."
            if clean_accuracy < guessing + 0.2
            else ""
        )
    )


def _output_notes(network: nn.Module, batch: Tensor, classes: int) -> list[str]:
    raw: list[Tensor] = []
    with (
        suppress(Exception),
        network.register_forward_hook(lambda *seen: raw.extend(outputs_of(seen[2])), prepend=True),
    ):
        network(batch)
    widths, notes = [each.numel() // len(batch) for each in raw], []
    if len(raw) > 1:
        if max(2, widths[0]) != classes and classes in widths:
            raise InputError(
                f"The model returns outputs of {some([str(width) for width in widths])} values. The first is "
                f"taken as its logits, but another fits the {classes} classes. Return only the logits."
            )
        notes.append(f"The model returns {len(raw)} outputs, and the first is taken as its logits.")
    if widths[:1] == [1]:
        if ((raw[0] >= 0) & (raw[0] <= 1)).all():
            raise InputError("The model's one output looks like a probability. Return it before the sigmoid.")
        notes.append("The model's one output is taken as a logit: above 0, it answers with class 1.")
    return notes


def _in_company(network: nn.Module, pair: Tensor, crowd: Tensor) -> Iterator[Tensor]:
    """The logits of two images at other places, and among other images."""
    yield _logits(network, pair.flip(0)).flip(0)
    yield _logits(network, torch.cat([crowd[2:], pair]))[-2:]
    # NaN spreads through any arithmetic across the batch, however weak. A network is free to refuse it.
    with suppress(InputError):
        poison = torch.full_like(pair[:1], torch.nan)
        yield _logits(network, torch.cat([poison, pair, poison]))[1:3]


@contextmanager
def _only_layers_of(network: nn.Module) -> Iterator[None]:
    """A layer that is not registered escapes copying, eval mode, the stored weights and the KL."""
    own, thread = {id(layer) for layer in network.modules()}, threading.get_ident()

    def refuse_stranger(layer: nn.Module, _: object) -> None:
        foreign = id(layer) not in own and threading.get_ident() == thread
        if foreign and next(chain(layer.parameters(), layer.buffers()), None) is not None:
            raise InputError(
                f"The model calls a {type(layer).__name__} that is not among its submodules, or not in its "
                "copy. Keep layers in attributes or an nn.ModuleList, not in a list, a global or a lambda."
            )

    with register_module_forward_pre_hook(refuse_stranger):
        yield


def _random_state(device: torch.device) -> Tensor:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return torch.cat([torch.get_rng_state(), *on_gpu])


def _logits(network: nn.Module, batch: Tensor) -> Tensor:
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
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"The model fails on a batch of shape {shape}: {cause}. It must take one batch of any length. "
            "Check the images' size and channels."
        ) from error
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(batch) or logits.shape[1] < 2:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(
            f"For a batch of shape {shape} the model returns {found}. It must return logits of shape "
            "(images, classes), alone or as its first output."
        )
    return logits.clone()
