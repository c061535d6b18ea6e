"""The places where Python code can keep a value. Each can be read, put back, or made to look unused."""

import inspect
import math
import threading
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import _lru_cache_wrapper, lru_cache
from operator import delitem, is_, setitem
from types import CellType
from typing import Any

import numpy as np
import torch
from torch import Tensor

ABSENT = object()
CONTAINERS = (OrderedDict, dict, list, deque, set)
# A larger array is no flag or count.
_LARGEST_FLAG = 64
_ONE_AT_A_TIME = threading.RLock()


class Place:
    """`label` is what the code calls it. The same attribute of layers of one class has the same label."""

    def __init__(self, label: str, holder: Any, name: str = "") -> None:
        self.label, self.holder, self.name = label, holder, name

    def read(self) -> Any:
        """Its content, which later changes leave as it is."""
        raise NotImplementedError

    def holds(self, content: Any) -> bool:
        raise NotImplementedError

    def write(self, content: Any) -> None:
        raise NotImplementedError

    def blanks(self) -> list[Any]:
        """What it may have held before the code first ran."""
        raise NotImplementedError


State = dict[Place, Any]


class Variable(Place):
    """A name in a namespace, a class, an object's slots or a closure's cell."""

    def read(self) -> Any:
        if isinstance(self.holder, dict | type):
            namespace = self.holder if isinstance(self.holder, dict) else vars(self.holder)
            return namespace.get(self.name, ABSENT)
        if isinstance(self.holder, CellType) and self.holder == CellType():
            return ABSENT
        return getattr(self.holder, self.name, ABSENT)

    def holds(self, content: Any) -> bool:
        return self.read() is content

    def write(self, content: Any) -> None:
        put, drop = (setitem, delitem) if isinstance(self.holder, dict) else (setattr, delattr)
        if content is ABSENT:
            drop(self.holder, self.name)
        else:
            put(self.holder, self.name, content)

    def blanks(self) -> list[Any]:
        value = self.read()
        if is_cache(value):
            return [_empty_cache(value)]
        if value is ABSENT or value is None or inspect.isdatadescriptor(value):
            return []
        return [ABSENT, *_blanks(value)]


class Container(Place):
    """The items of a dict, a list, a deque or a set. `keys` are those that the code may assign to."""

    def __init__(self, label: str, holder: Any, keys: Collection[object]) -> None:
        super().__init__(label, holder)
        self._keys = keys
        # The methods of a subclass may do more, or refuse.
        self._kind: Any = next(kind for kind in CONTAINERS if isinstance(holder, kind))

    def read(self) -> Any:
        if isinstance(self.holder, dict):
            return dict(self._kind.items(self.holder))
        return list(self._kind.__iter__(self.holder))

    def holds(self, content: Any) -> bool:
        now = self.read()
        if len(now) != len(content) or not all(map(is_, now, content)):
            return False
        return isinstance(now, list) or all(map(is_, now.values(), content.values()))

    def write(self, content: Any) -> None:
        self._kind.clear(self.holder)
        if isinstance(self.holder, dict):
            for key, value in content.items():
                self._kind.__setitem__(self.holder, key, value)
        elif isinstance(self.holder, set):
            set.update(self.holder, content)
        else:
            self._kind.extend(self.holder, content)

    def blanks(self) -> list[Any]:
        now = self.read()
        if not now or isinstance(self.holder, set):
            return [[]] if now else []
        items = now if isinstance(now, dict) else dict(enumerate(now))
        blanks = [{}, dict.fromkeys(items)]
        blanks += [items | {key: each} for key in items if key in self._keys for each in _blanks(items[key])]
        return blanks if isinstance(now, dict) else [list(each.values()) for each in blanks]


class Array(Place):
    """The numbers in a tensor or a NumPy array."""

    def read(self) -> Any:
        return self.holder.detach().clone() if isinstance(self.holder, Tensor) else self.holder.copy()

    def holds(self, content: Any) -> bool:
        return are_equal(self.holder, content)

    def write(self, content: Any) -> None:
        if isinstance(self.holder, np.ndarray):
            self.holder[...] = content
        elif self.holder.shape != content.shape:
            self.holder.data = content.clone()
        else:
            with torch.inference_mode():  # It may have been made in that mode.
                self.holder.data.copy_(content)

    def blanks(self) -> list[Any]:
        if math.prod(self.holder.shape) > _LARGEST_FLAG:
            return []
        return [(torch if isinstance(self.holder, Tensor) else np).zeros_like(self.holder)]


def state_of(places: Iterable[Place]) -> State:
    return {place: place.read() for place in places}


def changed_since(state: State) -> list[Place]:
    return [place for place, content in state.items() if not place.holds(content)]


def restore(state: State) -> None:
    for place in changed_since(state):
        place.write(state[place])


@contextmanager
def starting_from(state: State) -> Iterator[None]:
    """Afterwards, these places hold what they held before."""
    with _ONE_AT_A_TIME:
        before = state | state_of(changed_since(state))
        try:
            restore(state)
            yield
        finally:
            restore(before)


def are_equal(first: Any, second: Any) -> bool:
    """Whether they are plain data, and the same data."""
    if type(first) is not type(second):
        return False
    if isinstance(first, Tensor):
        return first.shape == second.shape and torch.allclose(first, second.to(first), 0, 0, equal_nan=True)
    if isinstance(first, np.ndarray | np.generic):
        return (first.shape, first.tobytes()) == (second.shape, second.tobytes())
    if isinstance(first, dict):
        return are_equal(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(are_equal, first, second))
    return isinstance(first, int | float | str | torch.dtype | torch.device | None) and first == second


def is_cache(value: object) -> bool:
    """Whether `functools` remembers this function's results."""
    function = value.__func__ if isinstance(value, staticmethod | classmethod) else value
    return isinstance(function, _lru_cache_wrapper)


def _empty_cache(cached: Any) -> Any:
    """A new one, since what `cache_clear` drops cannot be put back."""
    if isinstance(cached, staticmethod | classmethod):
        return type(cached)(_empty_cache(cached.__func__))
    return lru_cache(**cached.cache_parameters())(cached.__wrapped__)


def _blanks(value: object) -> list[Any]:
    """From 0 or -1, a count is due for whatever happens on every k-th call."""
    if isinstance(value, bool):
        return [None, not value]
    if isinstance(value, int):
        return [None, 0, -1]
    return [None, 0.0, math.nan] if isinstance(value, float) else [None]
