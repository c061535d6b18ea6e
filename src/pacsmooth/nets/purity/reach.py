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

from pacsmooth.nets.purity.places import ABSENT, CONTAINERS, Array, Container, Place, Variable, is_lru_cache

# These packages' layers keep nothing outside themselves, and `train()` clears what they keep inside.
_KNOWN_PACKAGES = {"torch", "torchvision", "timm", "transformers", "pacsmooth", *sys.stdlib_module_names}
# torch and Python use these attributes without the code naming them.
_IMPLIED_NAMES = {"forward", "train", "eval", "__call__", "__wrapped__", "__enter__", "__exit__", "__get__"}
_IMPLIED_NAMES |= {"__getattr__", "__getitem__", "__setitem__", "__contains__", "__missing__"}
# A UserDict or a weak dictionary has its items here.
_IMPLIED_NAMES |= {"data"}
# Code that has one of these may assign to any name or key that it spells out.
_SETTERS = {"setattr", "__setattr__", "register_buffer", "setdefault", "update"}
# Each kind of wrapper keeps what it wraps in these attributes.
_WRAPPED_ATTRIBUTES = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
}


class ReachableState:
    """A ReachableState is all that a network's code can reach by the names that it mentions.

    `places` holds the places that the code could write to, in the layers or outside them, by their holder's
    id and their name. `objects` holds every object that was passed on the way, by its id.
    """

    def __init__(self, network: nn.Module) -> None:
        """Collect in `places` each variable, container and array where the network's code could keep a value.

        The search starts from the layers and torch's global hooks, and follows the names in their code.
        """
        layers = list(network.modules())
        self._packages = {type(layer).__module__.partition(".")[0] for layer in layers}
        self._attributes: set[object] = set(_IMPLIED_NAMES)
        self._assigned: set[object] = set()
        hooks = [*_global_forward_pre_hooks.values(), *_global_forward_hooks.values()]
        # Code that is found late may name more in an object that was passed early.
        known = None
        while known != (len(self._attributes), len(self._assigned)):
            known = (len(self._attributes), len(self._assigned))
            self.places: dict[tuple[int, str], Place] = {}
            self.objects: dict[int, object] = {}
            self._queue: deque[tuple[str, object]] = deque(("", each) for each in [*layers, *hooks])
            while self._queue:
                self._visit(*self._queue.popleft())

    def _visit(self, label: str, value: Any) -> None:
        """Record a new object and where values can be kept in it, and queue what it refers to for the search.

        `label` is the name by which the code reaches the object, for messages.
        """
        if id(value) in self.objects or isinstance(value, int | float | str | bytes | None):
            return
        self.objects[id(value)] = value
        if isinstance(value, Tensor | np.ndarray):
            if _can_be_overwritten(value):
                self._add_place(Array(label, value))
        elif isinstance(value, ModuleType):
            if self._is_users_code(vars(value)):
                self._visit_namespace(value.__name__, vars(value), self._attributes)
        elif isinstance(value, type):
            self._visit_namespace(value.__name__, value, self._attributes)
            self._enqueue(label, value.__bases__)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        else:
            self._visit_items(label, value)
            self._visit_object(label, value)

    def _visit_items(self, label: str, value: object) -> None:
        """Add a mutable container to `places`, and queue a dict's, list's, deque's or tuple's items.

        The queue holds the objects that are still to be searched for state. `label` names `value` in
        messages.
        """
        if isinstance(value, CONTAINERS):
            self._add_place(Container(label, value, self._assigned))
        if isinstance(value, dict):
            for key, item in dict.items(value):
                self._enqueue(f"{label}[{key!r}]" if isinstance(key, str) else f"{label}[...]", [item])
        elif isinstance(value, list | deque | tuple):
            self._enqueue(f"{label}[...]", value)

    def _visit_object(self, label: str, value: Any) -> None:
        """Queue an instance's class, hooks and wrapped callables, and search its attributes for state.

        Only attributes that the network's code names are searched. `label` names `value` in messages.
        """
        kind = type(value)
        self._enqueue(label, [kind, *(getattr(value, name) for name in _WRAPPED_ATTRIBUTES.get(kind, ()))])
        namespaces = [getattr(value, "__dict__", None)]
        if isinstance(value, nn.Module):
            namespaces += [value._buffers, value._parameters, value._modules]
            self._enqueue(label, [*value._forward_pre_hooks.values(), *value._forward_hooks.values()])
        elif isinstance(value, cached_property):
            self._assigned.add(value.attrname)
        for namespace in namespaces:
            if isinstance(namespace, dict):
                self._visit_namespace(kind.__name__, namespace, self._attributes)
        for name in getattr(kind, "__slots__", ()):
            if name in self._attributes and isinstance(getattr(kind, name, None), MemberDescriptorType):
                self._visit_variable(Variable(f"{kind.__name__}.{name}", value, name), name)

    def _visit_function(self, function: FunctionType) -> None:
        """Search a function's attributes for state, and in a user's code its globals, closure and defaults.

        The names that such code mentions or assigns are added to those that the search follows.
        """
        self._visit_namespace(function.__name__, vars(function), self._attributes)
        if not self._is_users_code(function.__globals__):
            return
        code, names = function.__code__, _names_in(function.__code__)
        self._attributes |= names.attributes
        self._assigned |= names.assigned
        self._visit_namespace("", function.__globals__, names.globals)
        self._enqueue("", map(sys.modules.get, names.imports))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._visit_variable(Variable(name, cell, "cell_contents"), name)
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])  # noqa: B905
        self._queue += [*defaults, *(function.__kwdefaults__ or {}).items()]

    def _visit_namespace(self, owner: str, holder: dict[str, Any] | type, names: set[object]) -> None:
        """Search the variables in `names` that the dict or class `holder` has, or that the code may assign.

        `owner` is the holder's name, with which the variables' labels begin.
        """
        present = holder if isinstance(holder, dict) else vars(holder)
        for name in sorted(each for each in names & {*present, *self._assigned} if isinstance(each, str)):
            self._visit_variable(Variable(f"{owner}.{name}" if owner else name, holder, name), name)

    def _visit_variable(self, variable: Variable, name: str) -> None:
        """Add a variable to `places` if code may assign `name` or it is an lru_cache, and queue its value."""
        value = variable.read()
        if name in self._assigned or is_lru_cache(value):
            self._add_place(variable)
        if value is not ABSENT:
            self._enqueue(variable.label, [value])

    def _add_place(self, place: Place) -> None:
        """Add a variable, container or array to `places`, unless its holder and name are there already."""
        self.places.setdefault((id(place.holder), place.name), place)

    def _enqueue(self, label: str, values: Iterable[object]) -> None:
        """Queue the values to be searched for state later. `label` is the name by which code reaches them."""
        self._queue += [(label, value) for value in values]

    def _is_users_code(self, module: Mapping[str, Any]) -> bool:
        """Return whether the module with these globals is the user's own code, which the search enters.

        An installed package counts only if it defines some of the layers. torch and other known ones never
        do.
        """
        package = str(module.get("__name__")).partition(".")[0]
        is_installed = any(each in str(module.get("__file__")) for each in ("site-packages", "dist-packages"))
        return package not in _KNOWN_PACKAGES and (package in self._packages or not is_installed)


class _Names(NamedTuple):
    """These are the attributes, globals, assigned names and imported modules that some code mentions."""

    attributes: set[Any]
    globals: set[Any]
    assigned: set[Any]
    imports: set[Any]


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    """Return the names that this bytecode and the functions within it mention, by how they are used.

    A string constant counts as a name too, since it may go to `getattr`.
    """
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
    """Return whether this is a plain, dense tensor or array that can be written to in place.

    Parameters are left out, since the prior's hash guards them.
    """
    if isinstance(array, Tensor):
        is_dense = array.layout == torch.strided and not (array.is_meta or array.is_quantized)
        return type(array) is Tensor and is_dense and 0 not in array.stride()
    return type(array) is np.ndarray and array.flags.writeable
