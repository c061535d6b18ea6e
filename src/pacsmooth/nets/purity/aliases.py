"""Finding a network that changes a tensor through another view of it, which torch's older tracer misses."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pacsmooth.nets.modules import Forward


def writes_through_aliases(forward: Forward, images: Tensor) -> bool:
    """Run `forward`, and return whether it may write in place to a tensor that shares memory with another."""
    with _AliasTracker() as tracker:
        forward(images.clone())
    return tracker.uses_data or any(tensor._version != version for tensor, version in tracker.versions)


class _AliasTracker(TorchFunctionMode):
    """While active, this mode records the tensors that share memory with others, to show later writes."""

    def __init__(self) -> None:
        """Start with no record of tensors that share memory, or of any use of `.data`."""
        super().__init__()
        # Each view and its base, with their version counters when the view was made.
        self.versions: list[tuple[Tensor, int]] = []
        # Whether `.data` was taken of a tensor that is no parameter. The counters miss writes through that.
        self.uses_data = False

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        """Run a torch function and return its result, recording each output that is a view of an input."""
        result = func(*args, **(kwargs or {}))
        self.uses_data |= getattr(func, "__self__", None) is Tensor.data and not isinstance(
            args[0], nn.Parameter
        )
        sources, made = ([x for x in tree_leaves(each) if isinstance(x, Tensor)] for each in (args, result))
        for source in sources:
            for new in made:
                if new is not source and _storage_address(new) == _storage_address(source):
                    self.versions += [(new, new._version), (source, source._version)]
        return result


def _storage_address(tensor: Tensor) -> int:
    """Return the address of the tensor's storage, which all its views have in common."""
    return tensor.untyped_storage().data_ptr()
