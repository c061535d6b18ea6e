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

# This stands for the content of a variable that does not exist.
ABSENT = object()
CONTAINERS = (OrderedDict, dict, list, deque, set)
# An array with more elements than this is taken to be no flag or counter.
_LARGEST_FLAG = 64
_LOCK = threading.RLock()


class Place:
    """A Place is one spot where Python code can keep a value: in the object `holder`, under `name` if any.

    `label` is what the code calls the place. The same attribute of layers of one class has the same label.
    """

    def __init__(self, label: str, holder: Any, name: str = "") -> None:
        """Refer to a spot where code can keep a value: the variable `name` in `holder`, or else its contents.

        `label` is what messages call the spot, such as "MyLayer.cache".
        """
        self.label, self.holder, self.name = label, holder, name

    def read(self) -> Any:
        """Return the place's content, in a form that later changes to the place leave as it is."""
        raise NotImplementedError

    def holds(self, content: Any) -> bool:
        """Return whether the place still has the content that an earlier `read` returned."""
        raise NotImplementedError

    def write(self, content: Any) -> None:
        """Put content, such as an earlier `read` returned, into the place."""
        raise NotImplementedError

    def initial_guesses(self) -> list[Any]:
        """List contents that the place may have had before the network's code first ran."""
        raise NotImplementedError


# A Snapshot maps places to what they held at one moment.
Snapshot = dict[Place, Any]


class Variable(Place):
    """A Variable is a name in a namespace, a class, an object's slots or a closure's cell."""

    def read(self) -> Any:
        """Return the variable's value, or ABSENT if it is not set."""
        if isinstance(self.holder, dict | type):
            namespace = self.holder if isinstance(self.holder, dict) else vars(self.holder)
            return namespace.get(self.name, ABSENT)
        if isinstance(self.holder, CellType) and self.holder == CellType():
            return ABSENT
        return getattr(self.holder, self.name, ABSENT)

    def holds(self, content: Any) -> bool:
        """Return whether the variable's value is this very object."""
        return self.read() is content

    def write(self, content: Any) -> None:
        """Set the variable to `content`, or delete the variable if that is ABSENT."""
        put, delete = (setitem, delitem) if isinstance(self.holder, dict) else (setattr, delattr)
        if content is ABSENT:
            delete(self.holder, self.name)
        else:
            put(self.holder, self.name, content)

    def initial_guesses(self) -> list[Any]:
        """List values that the variable may have had at first, such as ABSENT, None, 0 or an empty cache."""
        value = self.read()
        if is_lru_cache(value):
            return [_empty_cache(value)]
        if value is ABSENT or value is None or inspect.isdatadescriptor(value):
            return []
        return [ABSENT, *_initial_guesses_for(value)]


class Container(Place):
    """A Container is the items of a dict, list, deque or set. The code may assign to `assigned_keys`."""

    def __init__(self, label: str, holder: Any, assigned_keys: Collection[object]) -> None:
        """Refer to the items of the dict, list, deque or set `holder`, which messages call `label`.

        `assigned_keys` are the keys or indices that the network's code may assign to.
        """
        super().__init__(label, holder)
        self._assigned_keys = assigned_keys
        # The methods of a subclass may do more, or refuse.
        self._kind: Any = next(kind for kind in CONTAINERS if isinstance(holder, kind))

    def read(self) -> Any:
        """Return a shallow copy of the items: a dict for a dict, and otherwise a list."""
        if isinstance(self.holder, dict):
            return dict(self._kind.items(self.holder))
        return list(self._kind.__iter__(self.holder))

    def holds(self, content: Any) -> bool:
        """Return whether the container has the very same objects as `content`, in the same order."""
        now = self.read()
        if len(now) != len(content) or not all(map(is_, now, content)):
            return False
        return isinstance(now, list) or all(map(is_, now.values(), content.values()))

    def write(self, content: Any) -> None:
        """Replace the container's items, in place, with those of `content`."""
        self._kind.clear(self.holder)
        if isinstance(self.holder, dict):
            for key, value in content.items():
                self._kind.__setitem__(self.holder, key, value)
        elif isinstance(self.holder, set):
            set.update(self.holder, content)
        else:
            self._kind.extend(self.holder, content)

    def initial_guesses(self) -> list[Any]:
        """List contents that the container may have had at first: empty, all None, or with one item reset."""
        now = self.read()
        if not now or isinstance(self.holder, set):
            return [[]] if now else []
        items = now if isinstance(now, dict) else dict(enumerate(now))
        guesses = [{}, dict.fromkeys(items)]
        assigned = (key for key in items if key in self._assigned_keys)
        guesses += [items | {key: each} for key in assigned for each in _initial_guesses_for(items[key])]
        return guesses if isinstance(now, dict) else [list(each.values()) for each in guesses]


class Array(Place):
    """An Array is the numbers in a tensor or a NumPy array."""

    def read(self) -> Any:
        """Return a copy of the tensor or array."""
        return self.holder.detach().clone() if isinstance(self.holder, Tensor) else self.holder.copy()

    def holds(self, content: Any) -> bool:
        """Return whether the tensor or array has the same shape and numbers as `content`."""
        return is_same_data(self.holder, content)

    def write(self, content: Any) -> None:
        """Overwrite the tensor or array, in place, with `content`."""
        if isinstance(self.holder, np.ndarray):
            self.holder[...] = content
        elif self.holder.shape != content.shape:
            self.holder.data = content.clone()
        else:
            with torch.inference_mode():  # It may have been made in that mode.
                self.holder.data.copy_(content)

    def initial_guesses(self) -> list[Any]:
        """Return [zeros] as a guess at the array's first content, or [] if it is too large to be a flag."""
        if math.prod(self.holder.shape) > _LARGEST_FLAG:
            return []
        return [(torch if isinstance(self.holder, Tensor) else np).zeros_like(self.holder)]


def snapshot(places: Iterable[Place]) -> Snapshot:
    """Return a dict from each place (a variable, container or array) to what it holds now, for `restore`."""
    return {place: place.read() for place in places}


def changed_since(state: Snapshot) -> list[Place]:
    """List the variables, containers and arrays that no longer hold what the snapshot has for them."""
    return [place for place, content in state.items() if not place.holds(content)]


def restore(state: Snapshot) -> None:
    """Write the snapshot's contents back into those of its variables, containers and arrays that changed."""
    for place in changed_since(state):
        place.write(state[place])


@contextmanager
def temporarily_restored(state: Snapshot) -> Iterator[None]:
    """Set the snapshot's variables, containers and arrays to its contents, and undo that after the block.

    What the block itself writes to them is undone too. A lock keeps other threads out meanwhile.
    """
    with _LOCK:
        before = state | snapshot(changed_since(state))
        try:
            restore(state)
            yield
        finally:
            restore(before)


def is_same_data(first: Any, second: Any) -> bool:
    """Return whether both values are plain data (numbers, text, arrays or containers of such), and equal."""
    if type(first) is not type(second):
        return False
    if isinstance(first, Tensor):
        return first.shape == second.shape and torch.allclose(first, second.to(first), 0, 0, equal_nan=True)
    if isinstance(first, np.ndarray | np.generic):
        return (first.shape, first.tobytes()) == (second.shape, second.tobytes())
    if isinstance(first, dict):
        return is_same_data(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(is_same_data, first, second))
    return isinstance(first, int | float | str | torch.dtype | torch.device | None) and first == second


def is_lru_cache(value: object) -> bool:
    """Return whether the value is a function or method whose results `functools` caches."""
    function = value.__func__ if isinstance(value, staticmethod | classmethod) else value
    return isinstance(function, _lru_cache_wrapper)


def _empty_cache(cached: Any) -> Any:
    """Return a new `lru_cache` of the same function. Unlike `cache_clear`, this leaves the old one intact."""
    if isinstance(cached, staticmethod | classmethod):
        return type(cached)(_empty_cache(cached.__func__))
    return lru_cache(**cached.cache_parameters())(cached.__wrapped__)


def _initial_guesses_for(value: object) -> list[Any]:
    """List values that a variable may have started from, given its value now: None, and resets by type.

    The resets are the opposite for a bool, 0 and -1 for an int, and 0.0 and NaN for a float. A counter that
    starts from 0 or -1 sets off whatever happens on every k-th call.
    """
    if isinstance(value, bool):
        return [None, not value]
    if isinstance(value, int):
        return [None, 0, -1]
    return [None, 0.0, math.nan] if isinstance(value, float) else [None]
