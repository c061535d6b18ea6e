"""The types of settings, and the base of every section."""

import math
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue


def _refuse_boolean(value: Any) -> Any:
    """Return the value unchanged, or raise ValueError if it is a bool, which would pass as 0 or 1."""
    if isinstance(value, bool):
        raise ValueError("Input should be a number, not true or false")
    return value


def _parse_exponent(value: Any) -> Any:
    """Return text such as "1e4" as a float, and any other value unchanged. Raise ValueError for a bool.

    YAML reads `1e4` as text.
    """
    try:
        return float(value) if isinstance(value, str) and "e" in value.lower() else _refuse_boolean(value)
    except ValueError:
        return _refuse_boolean(value)


def _require_odd(value: int) -> int:
    """Return the number of votes, or raise ValueError if it is even."""
    if value % 2 == 0:
        raise ValueError("Input should be odd, so that two classes cannot tie")
    return value


def _parse_fraction(value: Any) -> Any:
    """Return text such as "8/255" as a float, and any other value unchanged."""
    top, slash, bottom = value.partition("/") if isinstance(value, str) else ("", "", "")
    try:
        return float(top) / float(bottom) if slash else value
    except (ValueError, ZeroDivisionError):
        return value


def _parse_scalar(value: Any) -> Any:
    """Convert text to the int, finite float or bool that it spells. Return any other value unchanged.

    `--config` gives every value as text, and YAML reads `1e-3` as text.
    """
    if not isinstance(value, str):
        return value
    for kind in (int, float):
        with suppress(ValueError):
            return kind(value) if math.isfinite(kind(value)) else value
    return {"true": True, "false": False}.get(value.lower(), value)


def _parse_scalars(value: Any) -> Any:
    """Return a value with each text in it, at any depth, converted to the number or bool that it spells."""
    if isinstance(value, dict):
        return {key: _parse_scalars(each) for key, each in value.items()}
    return list(map(_parse_scalars, value)) if isinstance(value, list | tuple) else _parse_scalar(value)


def _name_list(names: Any) -> Any:
    """Return a list or tuple of names as a list of strings, and a single name as a list of one."""
    return [str(name) for name in names] if isinstance(names, list | tuple) else [names]


def _channel_validator(imagenet: tuple[float, ...]) -> BeforeValidator:
    """Return a validator for values by channel, which turns the word "imagenet" into the given values."""

    def as_sequence(value: Any) -> Any:
        """Return one value, a list of values or "imagenet" as a sequence, with any fractions parsed."""
        values = list(value) if isinstance(value, list | tuple) else [value]
        return imagenet if values == ["imagenet"] else list(map(_parse_fraction, values))

    return BeforeValidator(as_sequence)


def shorthand_for(key: str) -> BeforeValidator:
    """Return a validator that lets a bare string stand for the section `{key: string}`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


Number = Annotated[float, BeforeValidator(_refuse_boolean)]
Whole = Annotated[int, BeforeValidator(_parse_exponent)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, lt=1)]
Chance = Annotated[Number, Field(ge=1e-12, lt=0.5)]
Count = Annotated[Whole, Field(ge=1, le=10**8)]
Votes = Annotated[Whole, Field(ge=1, le=10**7)]
OddVotes = Annotated[Votes, AfterValidator(_require_odd)]
Natural = Annotated[Whole, Field(ge=0)]
Radius = Annotated[NonNegative, BeforeValidator(_parse_fraction)]
Norm = Literal["l2", "linf"]
Mean = Annotated[tuple[Number, ...], Field(min_length=1), _channel_validator((0.485, 0.456, 0.406))]
Std = Annotated[tuple[Positive, ...], Field(min_length=1), _channel_validator((0.229, 0.224, 0.225))]
Width = Annotated[Number, Field(ge=1e-8, le=100)]
Scalar = Annotated[bool | int | float | str, BeforeValidator(_parse_scalar)]
Arguments = Annotated[dict[str, JsonValue], BeforeValidator(_parse_scalars)]
Names = Annotated[tuple[str, ...], BeforeValidator(_name_list)]
InputSize = Count | Literal["auto"] | None
Precision = Literal["float32", "tf32", "bfloat16"]


class Section(BaseModel):
    """The base class of all settings: a frozen model that refuses unknown keys, infinities and NaN.

    A field's docstring is its entry in the manual, and must fit on one line.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_default=True,
        use_attribute_docstrings=True,
    )


def format_setting(value: object) -> str:
    """Return a setting's value as the text that names and legends show, with floats to 12 digits."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)
