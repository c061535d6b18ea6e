"""Validating settings, with pydantic's errors turned into short messages that name the setting and its cure.

For an unknown key, the message offers the setting that was likely meant, in the key's own section or another.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import reduce
from itertools import takewhile
from operator import getitem
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pacsmooth.runtime.errors import InputError, did_you_mean

_Model = TypeVar("_Model", bound=BaseModel)
# A key path is the keys that lead to a setting, such as ("runs", "mnist", "prior", "std").
_KeyPath = tuple[str, ...]

# The error of the lowest rank is reported. Pydantic also reports a mistyped key as missing, and a list with a
# bad item as too short.
_ERROR_RANKS = {"extra_forbidden": -1, "too_short": 1}
# In a key path, this stands for an entry of a list or mapping, such as a run, that lacks the unknown key.
_ANY_ENTRY = "<name>"
# Under these keys, a figure, a table or a series holds the settings of a run.
_RUN_SETTING_HOLDERS = ("sweep", "settings")
_MIN_SIMILARITY, _MAX_SUGGESTIONS = 0.65, 3


def validate(model: type[_Model], values: Any, where: str = "") -> _Model:
    """Return `values` as an instance of `model`, or raise InputError with one short message about a fault.

    The message starts with `where`.
    """
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        first = min(failure.errors(), key=lambda error: _ERROR_RANKS.get(error["type"], 0))
        if _ends_in_type_name(first, values):
            first["loc"] = first["loc"][:-1]
        raise InputError(where + _explain(model, first)) from None


def _ends_in_type_name(error: ErrorDetails, values: Any) -> bool:
    """Return whether an error's location goes on past a plain value, as with a setting of several types."""
    with suppress(LookupError, TypeError):
        return isinstance(reduce(getitem, error["loc"][:-1], values), str | int | float)
    return False


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    """Return one of pydantic's errors as a short message that names the setting and says what is wrong."""
    location = [str(part) for part in error["loc"] if part != "[key]"]
    name = ".".join(location)
    if error["type"] == "extra_forbidden":
        is_top_level = len(location) == 1 and "user" in model.model_fields and "." not in name
        free = "Keys for your own rules go under `user`. " if is_top_level else ""
        return f"Unknown setting '{name}'. {free}{_suggest_setting(model, location)}"
    if error["type"] == "missing":
        return f"'{name}' is missing."
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return f"'{name}' cannot be {error['input']!r}. {did_you_mean(str(error['input']), choices)}"
    if error["type"] == "assertion_error":
        return error["msg"].removeprefix("Assertion failed, ")
    message = re.sub(r"^(Value error, )?(Input )?| or instance of \w+|, unable to parse .*", "", error["msg"])
    return f"'{name}' cannot be {repr(error['input'])[:80]}: it {message.replace('Tuple ', '')}."


def _suggest_setting(root: type[BaseModel], location: Sequence[str]) -> str:
    """Return a sentence or two that offer the setting which an unknown key likely means, and its place.

    `location` is the keys that lead from the model `root` to the unknown key, which is the last of them.
    """
    section, written = tuple(location[:-1]), tuple(location[-1].split("."))
    paths = list(_setting_paths(root, (), section))
    meant = _best_matches(written, section, paths + _paths_in_holders(paths, section))
    if not meant:
        return did_you_mean(written[-1], [path[-1] for path in paths if path[:-1] == section])
    first, dotted = meant[0], repr(".".join(meant[0]))
    inside = first[len(section) :] if first[: len(section)] == section else ()
    if len(written) > 1 and len(inside) > 1 and inside[0] not in _RUN_SETTING_HOLDERS:
        return f"Did you mean {dotted}? Nest it, as in `{_as_nested_yaml(inside)}`."
    if section and len(meant) == len(inside) == 1:
        return f"Did you mean '{first[-1]}'? Its place is {dotted}."
    return f"Did you mean {' or '.join(_quote_path(path, section) for path in meant)}?"


def _quote_path(path: _KeyPath, section: _KeyPath) -> str:
    """Return a suggested key path as quoted, dotted text, with a remark if it lies in a parent of `section`.

    Without the remark "(outside …)", such a suggestion would read like the key as the user wrote it.
    """
    depth = len(path) - 1
    is_outside = depth < len(section) and path[:-1] == section[:depth]
    return repr(".".join(path)) + (f" (outside '{section[depth]}')" if is_outside else "")


def _best_matches(written: _KeyPath, section: _KeyPath, paths: list[_KeyPath]) -> list[_KeyPath]:
    """Return up to three of the `paths` that the unknown key, `written` inside `section`, most likely means.

    The best match in the key's own section comes last. Before it come the nearest of any better matches.
    """

    def similarity(path: _KeyPath) -> float:
        """Return how alike the path's last key and the unknown key are, from 0 to 1, ignoring case."""
        return SequenceMatcher(None, written[-1].casefold(), path[-1].casefold()).ratio()

    def rank(path: _KeyPath) -> tuple[float, bool, int, int, int]:
        """Return a sort key that is larger for a likelier match.

        It is (similarity, whether the path has the sections that were written with dots, minus its number of
        unnamed entries, the number of leading keys that it shares with `section`, minus its length).
        """
        has_the_written_section = path[-len(written) : -1] == written[:-1]
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(path[:-1], section, strict=False))
        return (
            similarity(path),
            has_the_written_section,
            -path.count(_ANY_ENTRY),
            len(list(shared)),
            -len(path),
        )

    alike = [path for path in paths if similarity(path) >= _MIN_SIMILARITY]
    in_section = sorted((path for path in alike if path[:-1] == section + written[:-1]), key=similarity)[-1:]
    better = [path for path in alike if not in_section or similarity(path) > similarity(in_section[0])]
    best = max(map(rank, better), default=None)
    return [*(path for path in better if rank(path) == best), *in_section][:_MAX_SUGGESTIONS]


def _setting_paths(model: type[BaseModel], prefix: _KeyPath, section: _KeyPath) -> Iterator[_KeyPath]:
    """Yield the key path of every setting in `model` and in its nested models, each starting with `prefix`.

    An entry of a list or mapping gets its real name if it lies on the way to `section`, and else "<name>".
    """
    for name, field in model.model_fields.items():
        path = (*prefix, name)
        yield path
        if get_origin(field.annotation) in (dict, tuple):
            is_on_the_way = len(section) > len(path) and section[: len(path)] == path
            path = (*path, section[len(path)] if is_on_the_way else _ANY_ENTRY)
        for inner in _models_in(field.annotation):
            yield from _setting_paths(inner, path, section)


def _paths_in_holders(paths: list[_KeyPath], section: _KeyPath) -> list[_KeyPath]:
    """Return each run setting's key path, moved under any `sweep` or `settings` key of `section`.

    `paths` are the key paths of all valid settings, and `section` is the path of a figure, say.
    """
    of_a_run = [path[2:] for path in paths if path[:2] == ("runs", _ANY_ENTRY)]
    holders = [(*section, name) for name in _RUN_SETTING_HOLDERS if (*section, name) in paths]
    return [(*holder, *setting) for holder in holders for setting in of_a_run]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield each pydantic model in a type annotation, such as `Run` in `dict[str, Run]`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _as_nested_yaml(path: _KeyPath) -> str:
    """Return a key path as nested YAML, such as `prior: {std: …}` for ("prior", "std")."""
    return f"{path[0]}: {{{_as_nested_yaml(path[1:])}}}" if len(path) > 1 else f"{path[0]}: …"
