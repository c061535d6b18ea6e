"""Pydantic's findings, as short messages that name the setting and offer the nearest valid name."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pacsmooth.runtime.errors import InputError, suggest

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], values: Any, where: str = "") -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        # A list with a bad item is also reported as too short.
        errors = sorted(failure.errors(), key=lambda error: error["type"] == "too_short")
        raise InputError(where + _explain(model, errors[0])) from None


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    location = [part for part in error["loc"] if part != "[key]"]
    name = ".".join(map(str, location))
    if error["type"] == "extra_forbidden":
        return f"Unknown setting '{name}'. {_nearest_key(model, location)}"
    if error["type"] == "missing":
        return f"'{name}' is missing."
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return f"'{name}' cannot be {error['input']!r}. {suggest(str(error['input']), choices)}"
    if error["type"] == "assertion_error":
        return error["msg"].removeprefix("Assertion failed, ")
    message = re.sub(r"^(Value error, )?(Input )?| or instance of \w+|, unable to parse .*", "", error["msg"])
    return f"'{name}' cannot be {repr(error['input'])[:80]}: it {message.replace('Tuple ', '')}."


def _nearest_key(model: type[BaseModel], location: list[str | int]) -> str:
    *parents, key = map(str, location)
    for part in parents:
        if part in model.model_fields:
            model = next(_models_in(model.model_fields[part].annotation), model)
    below = [
        f"{name}.{key}"
        for name, field in model.model_fields.items()
        if isinstance(field.default, BaseModel) and key in type(field.default).model_fields
    ]
    if below:
        return f"Did you mean {' or '.join(map(repr, below))}?"
    if key.partition(".")[0] in model.model_fields:
        return "Nest it, as in `prior: {std: 0.01}`."
    return suggest(key, model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
