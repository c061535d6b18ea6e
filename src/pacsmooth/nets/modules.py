"""Copying, hashing and calling any module, without changing it."""

import copy
import hashlib
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils._pytree import tree_leaves

from pacsmooth.nets.composed import bare_network
from pacsmooth.nets.devices import CPU, choose_device
from pacsmooth.runtime.errors import InputError

if TYPE_CHECKING:
    from pacsmooth.nets.onnx.network import OnnxNetwork

# A Forward maps a batch of images to their logits.
Forward = Callable[[Tensor], Tensor]


class PosteriorBase(nn.Module):
    """This empty base of `Posterior` lets a prior's code recognise one without fingerprinting its code."""


def check_has_no_posterior(model: nn.Module) -> None:
    """Raise InputError if the model is or holds a Posterior, a learned distribution over weights.

    What that has learned would be missing from the KL term of a PAC-Bayes bound.
    """
    if isinstance(model, nn.Module) and any(isinstance(part, PosteriorBase) for part in model.modules()):
        raise InputError(
            "The model is a Posterior, or holds one. Build one Posterior over all layers of the plain "
            "network. For other widths in some layers, give `layer_std`."
        )


def frozen_copy(model: nn.Module) -> nn.Module:
    """Return a copy of the model in eval mode and without gradients, so that the caller's is never touched.

    Raises InputError if the model is no nn.Module, has lazy weights, or cannot be copied.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    if isinstance(model, nn.parallel.DistributedDataParallel):
        raise InputError("The model is a DistributedDataParallel, which cannot be copied. Pass model.module.")
    for name, tensor in model.named_parameters():
        if isinstance(tensor, nn.UninitializedParameter):
            raise InputError(f"The model's '{name}' is lazy. Run the model on one image first.")
    try:
        with torch.no_grad():  # Or the copies of TorchScript's weights would hang on the originals.
            network = _uncompiled_copy(model, _detached_intermediates(model))
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"The model cannot be copied ({str(error).partition('. ')[0]}). Pass a plain nn.Module, as "
            "it is before it has run."
        ) from error
    for weight in network.parameters():
        weight.requires_grad_(False)
    with suppress(NotImplementedError):  # An exported program keeps the mode that it was exported in.
        network.train()  # This is what clears the caches of timm's networks.
        network.eval()
    disable_data_parallel(network)
    return network


class Uncompiled(nn.Module):
    """This wrapper replaces that of `torch.compile`. It compiles nothing, and keeps the weights' names."""

    def __init__(self, network: nn.Module) -> None:
        """Hold the network as `_orig_mod`, so that its weights keep their names from `torch.compile`."""
        super().__init__()
        self._orig_mod = network

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the wrapped network with the same arguments, and return its output."""
        return self._orig_mod(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """Return the wrapped network's attribute of this name, as the wrapper of `torch.compile` does."""
        if name == "_orig_mod" or name.startswith("__"):
            return super().__getattr__(name)
        return getattr(self._orig_mod, name)


def _uncompiled_copy(model: nn.Module, memo: dict[int, Any]) -> nn.Module:
    """Return a deep copy of the model with `torch.compile` taken off. `memo` is that of `copy.deepcopy`.

    A compiled part would compile again for each copy, and fail under the probes.
    """
    # Importing the compiler takes a second, and without it nothing is compiled.
    compiler = sys.modules.get("torch._dynamo.eval_frame")
    compiled = [part for part in model.modules() if compiler and isinstance(part, compiler.OptimizedModule)]
    for part in reversed(compiled):
        stand_in = Uncompiled(copy.deepcopy(part._orig_mod, memo))
        stand_in._forward_pre_hooks.update(part._forward_pre_hooks)
        stand_in._forward_hooks.update(part._forward_hooks)
        memo[id(part)] = stand_in
    return copy.deepcopy(model, memo)


def disable_data_parallel(network: nn.Module) -> None:
    """Make each DataParallel in the network call its module directly, in place of spreading over GPUs."""
    for layer in network.modules():
        if isinstance(layer, nn.DataParallel):
            layer.device_ids = []


def _detached_intermediates(model: nn.Module) -> dict[int, Any]:
    """Return detached copies, by the originals' ids, of the non-leaf tensors that the model's layers keep.

    The old weight_norm keeps such tensors, and torch refuses to copy them. The result is a `deepcopy` memo.
    """
    held = tree_leaves([list(vars(layer).values()) for layer in model.modules()])
    return {id(each): each.detach().clone() for each in held if isinstance(each, Tensor) and not each.is_leaf}


def is_onnx(module: nn.Module) -> "TypeGuard[OnnxNetwork]":
    """Return whether the module is an OnnxNetwork, without importing ONNX Runtime, which few jobs need."""
    home = sys.modules.get("pacsmooth.nets.onnx.network")
    return home is not None and isinstance(module, home.OnnxNetwork)


def device_for(module: nn.Module) -> torch.device:
    """Return the device to run the module on: the CPU for an ONNX graph, and else that of `choose_device`."""
    return CPU if is_onnx(bare_network(module)) else choose_device()


def hash_state(module: nn.Module) -> str:
    """Return the SHA-256 of a module's weights and buffers with their names, or of its ONNX graph."""
    module = bare_network(module)
    if is_onnx(module):
        return module.digest()
    digest = hashlib.sha256()
    for name, tensor in sorted([*module.named_parameters(), *module.named_buffers()], key=lambda x: x[0]):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def load_state(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load `tensors` into the network, as a state dict that the installed versions of its layers saved.

    A plain dictionary lacks the layers' versions. A layer such as MNASNet would take it for an old format.
    """
    network, state = bare_network(network), OrderedDict(tensors)
    vars(state)["_metadata"] = getattr(network.state_dict(), "_metadata", None)
    network.load_state_dict(state)


def parameter_paths(network: nn.Module) -> dict[str, str]:
    """Map each dotted path at which the module holds a parameter to that one's name in `named_parameters`.

    A tied weight has several paths. For a ComposedNetwork, the names are those in the network that it wraps.
    """
    names = {id(weight): name for name, weight in bare_network(network).named_parameters()}
    return {
        path: names[id(weight)]
        for prefix, module in network.named_modules()
        for path, weight in module.named_parameters(prefix, recurse=False, remove_duplicate=False)
    }


def call_with_weights(
    network: nn.Module, paths: Mapping[str, str], weights: Mapping[str, Tensor], images: Tensor
) -> Tensor:
    """Return the network's output on the images, with `weights` in place of its own for this call only.

    `paths` comes from `parameter_paths`. torch's own tying of weights is not used, since it would leave the
    borrowed weights behind in a layer that is registered twice.
    """
    placed = {path: weights[name] for path, name in paths.items() if name in weights}
    logits: Tensor = functional_call(network, placed, (images,), tie_weights=False)
    return logits


def are_close(first: Tensor, second: Tensor, rounding: float = 1e-4) -> bool:
    """Return whether two tensors have one shape, and are equal up to `rounding` times the first's largest.

    NaN equals NaN. Exact equality would be too strict, since rounding varies with the batch.
    """
    if first.shape != second.shape:
        return False
    scale = float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first.float(), second.float(), rtol=0, atol=rounding * scale + 1e-6, equal_nan=True)
