"""Finding a network that changes a tensor through another view of it, which torch's older tracer misses."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pacsmooth.nets.modules import Forward


def writes_through_aliases(forward: Forward, images: Tensor) -> bool:
    with _Aliases() as aliases:
        forward(images.clone())
    return aliases.escapes or any(tensor._version != version for tensor, version in aliases.versions)


class _Aliases(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        # Each view and its base, with their versions when it was made.
        self.versions: list[tuple[Tensor, int]] = []
        self.escapes = False

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.escapes |= getattr(func, "__self__", None) is Tensor.data and not isinstance(
            args[0], nn.Parameter
        )
        sources, made = ([x for x in tree_leaves(each) if isinstance(x, Tensor)] for each in (args, result))
        for source in sources:
            for new in made:
                if new is not source and _memory(new) == _memory(source):
                    self.versions += [(new, new._version), (source, source._version)]
        return result


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
