"""Taking `torch.compile` off a network. It would compile again for each copy, and fail under the probes."""

import copy
import sys
from typing import Any

from torch import nn


class Uncompiled(nn.Module):
    """A stand-in for the wrapper of `torch.compile`, under which the weights keep their names."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self._orig_mod = network

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "_orig_mod" or name.startswith("__"):
            return super().__getattr__(name)
        return getattr(self._orig_mod, name)


def uncompiled_copy(model: nn.Module, memo: dict[int, Any]) -> nn.Module:
    """A deep copy with a stand-in for each compiled part. `memo` is that of `copy.deepcopy`."""
    # Importing the compiler takes a second, and without it nothing is compiled.
    compiler = sys.modules.get("torch._dynamo.eval_frame")
    compiled = [part for part in model.modules() if compiler and isinstance(part, compiler.OptimizedModule)]
    for part in reversed(compiled):
        stand_in = Uncompiled(copy.deepcopy(part._orig_mod, memo))
        stand_in._forward_pre_hooks.update(part._forward_pre_hooks)
        stand_in._forward_hooks.update(part._forward_hooks)
        memo[id(part)] = stand_in
    return copy.deepcopy(model, memo)
