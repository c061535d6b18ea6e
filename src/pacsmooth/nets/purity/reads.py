"""Watching which tensors a network reads in one call."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from pacsmooth.nets.interface import output_tensors

_ABOUT_SHAPE = ("__get__", "__len__", "size", "dim", "numel")


class Reads(TorchFunctionMode):
    """`counts` says how often each drawn weight was read.

    `strangers` are the ids of the tensors read that are neither its parameters, nor its buffers, nor made in
    this call. `beside_strangers` names the drawn weights of each layer that read one.
    """

    def __init__(self, network: nn.Module, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()
        self.strangers: set[int] = set()
        self.beside_strangers: set[str] = set()
        self._names = {id(weight): name for name, weight in weights.items()}
        # Held here, so that no other tensor can take one's id.
        self._known = {id(each): each for each in (*network.parameters(), *network.buffers())}
        self._running = [network]

    def call(self, images: Tensor) -> Tensor:
        """The network's outputs, as one flat tensor."""
        images = images.clone()
        self._known[id(images)] = images
        with register_module_forward_pre_hook(self._enter), register_module_forward_hook(self._leave), self:
            output = self._running[0](images)
        return torch.cat([images.new_zeros(1), *(each.detach().flatten() for each in output_tensors(output))])

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        made = {id(tensor): tensor for tensor in _tensors(result)}
        if made or getattr(func, "__name__", "") not in _ABOUT_SHAPE:
            for tensor in _tensors([args, kwargs]):
                self._note(tensor)
        self._known |= made
        return result

    def _note(self, tensor: Tensor) -> None:
        if id(tensor) in self._names:
            self.counts[self._names[id(tensor)]] += 1
        elif id(tensor) not in self._known and tensor.is_floating_point():
            self.strangers.add(id(tensor))
            own = map(id, self._running[-1].parameters(recurse=False))
            self.beside_strangers |= {self._names[each] for each in own if each in self._names}

    def _enter(self, layer: nn.Module, *_: object) -> None:
        self._running.append(layer)

    def _leave(self, *_: object) -> None:
        self._running.pop()


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
