"""Finding every place where a network's own code could keep a value, by following the names in that code."""

import dis
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from pacsmooth.nets.purity.places import ABSENT, CONTAINERS, Array, Container, Place, Variable, is_cache

# Their layers keep nothing outside themselves, and `train()` clears what they keep inside.
_KNOWN = {"torch", "torchvision", "timm", "transformers", "pacsmooth", *sys.stdlib_module_names}
# What torch and Python use without the code naming it.
_IMPLIED = {"forward", "train", "eval", "__call__", "__wrapped__", "__enter__", "__exit__", "__get__"}
_IMPLIED |= {"__getattr__", "__getitem__", "__setitem__", "__contains__", "__missing__"}
# Where a UserDict or a weak dictionary has its items.
_IMPLIED |= {"data"}
# Code that has one of these may assign to any name or key that it spells out.
_SETTERS = {"setattr", "__setattr__", "register_buffer", "setdefault", "update"}
_WRAPPED = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
}


class Reach:
    """`places` are in the layers or outside them. `objects` holds, by id, all that was passed on the way."""

    def __init__(self, network: nn.Module) -> None:
        layers = list(network.modules())
        self._packages = {type(layer).__module__.partition(".")[0] for layer in layers}
        self._attributes: set[object] = set(_IMPLIED)
        self._assigned: set[object] = set()
        hooks = [*_global_forward_pre_hooks.values(), *_global_forward_hooks.values()]
        # Code that is found late may name more in an object that was passed early.
        known = None
        while known != (len(self._attributes), len(self._assigned)):
            known = (len(self._attributes), len(self._assigned))
            self.places: dict[tuple[int, str], Place] = {}
            self.objects: dict[int, object] = {}
            self._waiting: deque[tuple[str, object]] = deque(("", each) for each in [*layers, *hooks])
            while self._waiting:
                self._visit(*self._waiting.popleft())

    def _visit(self, label: str, value: Any) -> None:
        if id(value) in self.objects or isinstance(value, int | float | str | bytes | None):
            return
        self.objects[id(value)] = value
        if isinstance(value, Tensor | np.ndarray):
            if _can_be_overwritten(value):
                self._add(Array(label, value))
        elif isinstance(value, ModuleType):
            if self._is_own(vars(value)):
                self._namespace(value.__name__, vars(value), self._attributes)
        elif isinstance(value, type):
            self._namespace(value.__name__, value, self._attributes)
            self._follow(label, value.__bases__)
        elif isinstance(value, FunctionType):
            self._function(value)
        else:
            self._items(label, value)
            self._object(label, value)

    def _items(self, label: str, value: object) -> None:
        if isinstance(value, CONTAINERS):
            self._add(Container(label, value, self._assigned))
        if isinstance(value, dict):
            for key, item in dict.items(value):
                self._follow(f"{label}[{key!r}]" if isinstance(key, str) else f"{label}[...]", [item])
        elif isinstance(value, list | deque | tuple):
            self._follow(f"{label}[...]", value)

    def _object(self, label: str, value: Any) -> None:
        kind = type(value)
        self._follow(label, [kind, *(getattr(value, name) for name in _WRAPPED.get(kind, ()))])
        namespaces = [getattr(value, "__dict__", None)]
        if isinstance(value, nn.Module):
            namespaces += [value._buffers, value._parameters, value._modules]
            self._follow(label, [*value._forward_pre_hooks.values(), *value._forward_hooks.values()])
        elif isinstance(value, cached_property):
            self._assigned.add(value.attrname)
        for namespace in namespaces:
            if isinstance(namespace, dict):
                self._namespace(kind.__name__, namespace, self._attributes)
        for name in getattr(kind, "__slots__", ()):
            if name in self._attributes and isinstance(getattr(kind, name, None), MemberDescriptorType):
                self._variable(Variable(f"{kind.__name__}.{name}", value, name), name)

    def _function(self, function: FunctionType) -> None:
        self._namespace(function.__name__, vars(function), self._attributes)
        if not self._is_own(function.__globals__):
            return
        code, names = function.__code__, _names_in(function.__code__)
        self._attributes |= names.attributes
        self._assigned |= names.assigned
        self._namespace("", function.__globals__, names.globals)
        self._follow("", map(sys.modules.get, names.imports))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._variable(Variable(name, cell, "cell_contents"), name)
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])  # noqa: B905
        self._waiting += [*defaults, *(function.__kwdefaults__ or {}).items()]

    def _namespace(self, owner: str, holder: dict[str, Any] | type, names: set[object]) -> None:
        present = holder if isinstance(holder, dict) else vars(holder)
        for name in sorted(each for each in names & {*present, *self._assigned} if isinstance(each, str)):
            self._variable(Variable(f"{owner}.{name}" if owner else name, holder, name), name)

    def _variable(self, variable: Variable, name: str) -> None:
        value = variable.read()
        if name in self._assigned or is_cache(value):
            self._add(variable)
        if value is not ABSENT:
            self._follow(variable.label, [value])

    def _add(self, place: Place) -> None:
        self.places.setdefault((id(place.holder), place.name), place)

    def _follow(self, label: str, values: Iterable[object]) -> None:
        self._waiting += [(label, value) for value in values]

    def _is_own(self, module: Mapping[str, Any]) -> bool:
        """An installed package counts only if some of the layers are its own."""
        package = str(module.get("__name__")).partition(".")[0]
        is_installed = any(each in str(module.get("__file__")) for each in ("site-packages", "dist-packages"))
        return package not in _KNOWN and (package in self._packages or not is_installed)


class _Names(NamedTuple):
    attributes: set[Any]
    globals: set[Any]
    assigned: set[Any]
    imports: set[Any]


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    """With those of the functions that are defined in it. A string may be a name too, as for `getattr`."""
    used: defaultdict[str, set[Any]] = defaultdict(set)
    for instruction in dis.get_instructions(code):
        used[instruction.opname].add(instruction.argval)
    constants = {each for each in used["LOAD_CONST"] | used["LOAD_SMALL_INT"] if isinstance(each, str | int)}
    assigned = used["STORE_ATTR"] | used["STORE_GLOBAL"] | (used["STORE_DEREF"] - set(code.co_cellvars))
    if used["STORE_SUBSCR"] or _SETTERS.intersection(code.co_names):
        assigned |= constants
    names = _Names(
        attributes={*code.co_names, *constants},
        globals=used["LOAD_GLOBAL"]
        | used["STORE_GLOBAL"]
        | (constants if "globals" in code.co_names else set()),
        assigned=assigned,
        imports=used["IMPORT_NAME"],
    )
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for ours, theirs in zip(names, _names_in(inner), strict=True):
                ours.update(theirs)
    return names


def _can_be_overwritten(array: Tensor | np.ndarray) -> bool:
    """Parameters are left out: the prior's hash guards those."""
    if isinstance(array, Tensor):
        is_dense = array.layout == torch.strided and not (array.is_meta or array.is_quantized)
        return type(array) is Tensor and is_dense and 0 not in array.stride()
    return type(array) is np.ndarray and array.flags.writeable
