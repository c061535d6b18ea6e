"""Pydantic's findings, as short messages that name the setting and its cure."""

import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pacsmooth.runtime.errors import InputError, suggest
from pacsmooth.settings.nearest import nearest_setting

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
