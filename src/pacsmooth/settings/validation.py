"""Pydantic's findings, as short messages that name the setting and its cure."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pacsmooth.runtime.errors import InputError, suggest

# The setting that an unknown key was likely meant to be, in its own section or in any other.

# The keys that lead to a setting.
Place = tuple[str, ...]

# For an entry of a list or a mapping, such as a run, that the unknown key does not lie in.
ANY_ENTRY = "<name>"
# A figure's, a table's and a series' keys that hold the settings of a run.
HOLDERS = ("sweep", "settings")
LEAST_LIKENESS, MOST_OFFERS = 0.65, 3


def nearest_setting(root: type[BaseModel], location: Sequence[str]) -> str:
    """A sentence or two that offer the right name and its place. `location` ends with the unknown key."""
    section, written = tuple(location[:-1]), tuple(location[-1].split("."))
    places = list(_places(root, (), section))
    meant = _likeliest(written, section, places + _held(places, section))
    if not meant:
        return suggest(written[-1], [place[-1] for place in places if place[:-1] == section])
    first, dotted = meant[0], repr(".".join(meant[0]))
    inside = first[len(section) :] if first[: len(section)] == section else ()
    if len(written) > 1 and len(inside) > 1 and inside[0] not in HOLDERS:
        return f"Did you mean {dotted}? Nest it, as in `{_nested(inside)}`."
    if section and len(meant) == len(inside) == 1:
        return f"Did you mean '{first[-1]}'? Its place is {dotted}."
    return f"Did you mean {' or '.join(_offer(place, section) for place in meant)}?"


def _offer(place: Place, section: Place) -> str:
    """A place that lies further out would otherwise read like the key as it was written."""
    depth = len(place) - 1
    is_outside = depth < len(section) and place[:-1] == section[:depth]
    return repr(".".join(place)) + (f" (outside '{section[depth]}')" if is_outside else "")


def _likeliest(written: Place, section: Place, places: list[Place]) -> list[Place]:
    """The best matches that lie nearest, and the best in the key's own section."""

    def likeness(place: Place) -> float:
        return SequenceMatcher(None, written[-1].casefold(), place[-1].casefold()).ratio()

    def rank(place: Place) -> tuple[float, bool, int, int]:
        has_the_written_section = place[-len(written) : -1] == written[:-1]
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(place[:-1], section, strict=False))
        return likeness(place), has_the_written_section, -place.count(ANY_ENTRY), len(list(shared))

    alike = [place for place in places if likeness(place) >= LEAST_LIKENESS]
    own = sorted((place for place in alike if place[:-1] == section + written[:-1]), key=likeness)[-1:]
    better = [place for place in alike if not own or likeness(place) > likeness(own[0])]
    best = max(map(rank, better), default=None)
    return [*(place for place in better if rank(place) == best), *own][:MOST_OFFERS]


def _places(model: type[BaseModel], at: Place, section: Place) -> Iterator[Place]:
    """Of every setting below `at`. Entries on the way to `section` get their own names."""
    for name, field in model.model_fields.items():
        place = (*at, name)
        yield place
        if get_origin(field.annotation) in (dict, tuple):
            is_on_the_way = len(section) > len(place) and section[: len(place)] == place
            place = (*place, section[len(place)] if is_on_the_way else ANY_ENTRY)
        for inner in _models_in(field.annotation):
            yield from _places(inner, place, section)


def _held(places: list[Place], section: Place) -> list[Place]:
    """A run's settings, inside the holders that this section has."""
    of_a_run = [place[2:] for place in places if place[:2] == ("runs", ANY_ENTRY)]
    holders = [(*section, name) for name in HOLDERS if (*section, name) in places]
    return [(*holder, *setting) for holder in holders for setting in of_a_run]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _nested(place: Place) -> str:
    return f"{place[0]}: {{{_nested(place[1:])}}}" if len(place) > 1 else f"{place[0]}: …"


Model = TypeVar("Model", bound=BaseModel)
# A mistyped key is also reported as missing, and a list with a bad item as too short.
_RANKS = {"extra_forbidden": -1, "too_short": 1}


def validate(model: type[Model], values: Any, where: str = "") -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        first = min(failure.errors(), key=lambda error: _RANKS.get(error["type"], 0))
        raise InputError(where + _explain(model, first)) from None


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    location = [str(part) for part in error["loc"] if part != "[key]"]
    name = ".".join(location)
    if error["type"] == "extra_forbidden":
        return f"Unknown setting '{name}'. {nearest_setting(model, location)}"
    if error["type"] == "missing":
        return f"'{name}' is missing."
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return f"'{name}' cannot be {error['input']!r}. {suggest(str(error['input']), choices)}"
    if error["type"] == "assertion_error":
        return error["msg"].removeprefix("Assertion failed, ")
    message = re.sub(r"^(Value error, )?(Input )?| or instance of \w+|, unable to parse .*", "", error["msg"])
    return f"'{name}' cannot be {repr(error['input'])[:80]}: it {message.replace('Tuple ', '')}."
