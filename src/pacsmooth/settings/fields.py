"""The types of settings, and the base of every section."""

import math
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _no_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number, not true or false")
    return value


def _whole(value: Any) -> Any:
    """YAML reads `1e4` as text."""
    try:
        return float(value) if isinstance(value, str) and "e" in value.lower() else _no_booleans(value)
    except ValueError:
        return _no_booleans(value)


def _odd(value: int) -> int:
    if value % 2 == 0:
        raise ValueError("Input should be odd, so that two classes cannot tie")
    return value


def _fraction(value: Any) -> Any:
    top, slash, bottom = value.partition("/") if isinstance(value, str) else ("", "", "")
    try:
        return float(top) / float(bottom) if slash else value
    except (ValueError, ZeroDivisionError):
        return value


def _number_if_it_reads_so(value: Any) -> Any:
    """`--config` gives every value as text, and YAML gives `1e-3` so."""
    if not isinstance(value, str):
        return value
    for kind in (int, float):
        with suppress(ValueError):
            return kind(value) if math.isfinite(kind(value)) else value
    return {"true": True, "false": False}.get(value.lower(), value)


def _by_channel(imagenet: tuple[float, ...]) -> BeforeValidator:
    def listed(value: Any) -> Any:
        values = list(value) if isinstance(value, list | tuple) else [value]
        return imagenet if values == ["imagenet"] else list(map(_fraction, values))

    return BeforeValidator(listed)


def shorthand_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


Number = Annotated[float, BeforeValidator(_no_booleans)]
Whole = Annotated[int, BeforeValidator(_whole)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, lt=1)]
Chance = Annotated[Number, Field(ge=1e-12, lt=0.5)]
Count = Annotated[Whole, Field(ge=1, le=10**8)]
Votes = Annotated[Whole, Field(ge=1, le=10**7)]
OddVotes = Annotated[Votes, AfterValidator(_odd)]
Natural = Annotated[Whole, Field(ge=0)]
Radius = Annotated[NonNegative, BeforeValidator(_fraction)]
Norm = Literal["l2", "linf"]
Mean = Annotated[tuple[Number, ...], Field(min_length=1), _by_channel((0.485, 0.456, 0.406))]
Std = Annotated[tuple[Positive, ...], Field(min_length=1), _by_channel((0.229, 0.224, 0.225))]
Width = Annotated[Number, Field(ge=1e-8, le=100)]
Scalar = Annotated[bool | int | float | str, BeforeValidator(_number_if_it_reads_so)]
Precision = Literal["float32", "tf32", "bfloat16"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_default=True,
        use_attribute_docstrings=True,
    )


def as_text(value: object) -> str:
    """A setting's value, as it appears in names and legends."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)
