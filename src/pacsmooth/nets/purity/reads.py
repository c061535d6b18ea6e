"""Watching which tensors a network reads in one call."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from pacsmooth.nets.interface import output_tensors

_SHAPE_QUERIES = ("__get__", "__len__", "size", "dim", "numel")


class ReadTracker(TorchFunctionMode):
    """A ReadTracker runs a network, and records which tensors its torch functions read.

    - `counts` says how often each drawn weight was read.
    - `foreign_tensors` holds the ids of the float tensors read that are neither the network's parameters, nor
      its buffers, nor made in this call.
    - `weights_beside_foreign` names the drawn weights of each layer that read a foreign tensor.
    """

    def __init__(self, network: nn.Module, weights: Mapping[str, Tensor]) -> None:
        """Prepare to count the network's reads of each of `weights`, which it holds as these very tensors."""
        super().__init__()
        self.counts: Counter[str] = Counter()
        self.foreign_tensors: set[int] = set()
        self.weights_beside_foreign: set[str] = set()
        self._names = {id(weight): name for name, weight in weights.items()}
        # The tensors are held here, so that no other tensor can take one's id.
        self._known = {id(each): each for each in (*network.parameters(), *network.buffers())}
        self._running = [network]

    def call(self, images: Tensor) -> Tensor:
        """Run the network, record which tensors it reads, and return its outputs flattened into one vector.

        The vector starts with an extra 0, so that it is never empty.
        """
        images = images.clone()
        self._known[id(images)] = images
        with (
            register_module_forward_pre_hook(self._push_layer),
            register_module_forward_hook(self._pop_layer),
            self,
        ):
            output = self._running[0](images)
        return torch.cat([images.new_zeros(1), *(each.detach().flatten() for each in output_tensors(output))])

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """Run a torch function and return its result, recording its inputs unless it only asks a shape."""
        result = func(*args, **(kwargs or {}))
        made = {id(tensor): tensor for tensor in _tensors_in(result)}
        if made or getattr(func, "__name__", "") not in _SHAPE_QUERIES:
            for tensor in _tensors_in([args, kwargs]):
                self._record_read(tensor)
        self._known |= made
        return result

    def _record_read(self, tensor: Tensor) -> None:
        """Count a read of a watched weight, or record a float tensor that comes from outside the network.

        Such a tensor is no parameter or buffer, and was not made in this call, so it may be a stale cache.
        The running layer's watched weights are then added to `weights_beside_foreign`.
        """
        if id(tensor) in self._names:
            self.counts[self._names[id(tensor)]] += 1
        elif id(tensor) not in self._known and tensor.is_floating_point():
            self.foreign_tensors.add(id(tensor))
            own = map(id, self._running[-1].parameters(recurse=False))
            self.weights_beside_foreign |= {self._names[each] for each in own if each in self._names}

    def _push_layer(self, layer: nn.Module, *_: object) -> None:
        """Note that this layer has started to run. This is a forward pre-hook."""
        self._running.append(layer)

    def _pop_layer(self, *_: object) -> None:
        """Note that the innermost running layer has finished. This is a forward hook."""
        self._running.pop()


def _tensors_in(value: object) -> Iterator[Tensor]:
    """Yield each tensor in a value, looking into nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)
