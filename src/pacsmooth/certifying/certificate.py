"""The certificate: bounds, the counts behind them, and the premises that they rest on."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pacsmooth.certifying import wording
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, check_format, read_json, write_json
from pacsmooth.stats.conversions import as_linf

# Format 2 added `votes`. Format 3 added what is counted, the pixels, attempts, tries and the premises.
# Format 4 added `readings`.
FORMAT, FIRST_WITH_PREMISES = 4, 3
PAC_BAYES, HOLD_OUT, SINGLE_DRAW = "pac-bayes", "hold-out", "single-draw"

# As `pixels.changed`, for data that a release stored.
ENLARGED = "enlarged"

Standing = Literal["established", "on the user's word", "not checked"]


class Record(BaseModel):
    """A part of a certificate. Keys that it does not know are kept, so that `verify` sees them."""

    model_config = ConfigDict(frozen=True, extra="allow")


class ClassBound(Record):
    name: str
    n: int
    trials: list[int]
    losses: list[int]
    bound: list[float]


class StatedInequality(Record):
    name: str
    # Catoni's: the one that was fixed, or the grid whose best is paid for.
    constants: list[float]


class Outcomes(Record):
    """Which of the first trials were losses. Two runs with the same `pairing` had the same examples."""

    pairing: str
    # For each radius, a bit for each of those that count for it, in base64.
    lost: list[str]


class Estimates(Record):
    """The certified loss as measured on `n` groups, at each radius."""

    empirical: list[float]
    n: int
    counts: Json
    forward_passes: int
    outcomes: Outcomes | None = Field(None, repr=False)


class AttemptsBound(Record):
    """The bound against an attacker with another number of attempts."""

    attempts: int
    bound: list[float]
    empirical: list[float]
    losses: list[int]


class TwoBounds(Record):
    """The bounds that are true if the groups are independent, and if the images are."""

    by_group: list[float]
    by_image: list[float]
    losses_by_image: list[int]


class Counting(Record):
    """How `images` became the groups that a certificate counts."""

    images: int
    # What relates images beside being copies, such as a column's title.
    related_by: str | None
    # Whether a statistical test found any of that.
    is_tested: bool = False
    # The number of images that were left out, by reason.
    left_out: dict[str, int]


class LeftOutImage(Record):
    """By their indices: an image that was left out, and the one that it is a copy of or related to."""

    image: int
    reason: str
    because_of: int


class PixelSpace(Record):
    """The pixels in which radii are measured, and what was done to the files to get there."""

    shape: list[int]
    changed: str | None


class Premise(Record):
    name: str
    standing: Standing
    detail: str


class ShippedFile(Record):
    name: str
    sha256: str


class Certificate(Record):
    """With probability `confidence`, the smoothed classifier's risk at `radii[i]` is at most `bound[i]`.

    - `simultaneous`: whether that holds for all of its bounds at once, or for each alone.
    - `empirical`: the certified loss as measured on the examples. It is an estimate, and no bound.
    - `kind`: "pac-bayes", "hold-out", or for an exported draw "single-draw".
    - `sigma`, `n`, `kl`: the noise, the number of groups of images, and the KL, which only "pac-bayes" has.
    - `inequality`: the `name` and the `constants` of the PAC-Bayes step, if there is one.
    - `votes`: the votes that the certified classifier takes, or None for endlessly many.
    - `attempts`, `other_attempts`: with `votes`, the attacker's attempts that `bound` covers, and the
      `bound` for another number of `attempts`.
    - `per_class`: for each class, its `name`, `n`, `trials`, `losses` and `bound`.
    - `readings`: if images are related, the bounds `by_group` and `by_image`, of which `bound` is the larger.
    - `try_number`: its place among the tries on these examples, if any were counted.
    - `withheld`: why every bound is 1, if the test part contradicted them.
    - `premises`: for each, its `name`, its `standing` and a `detail`.
    - `left_out`: from `certify`, each `image` that was left out, the `reason`, and the image `because_of`.
    - `forward_passes`: the votes spent.
    - `notes`: conditions and warnings.
    - `details`: the same as plain JSON, as in `details["per_class"]`.
    """

    format: int = Field(repr=False)
    kind: str
    certifier: str
    sigma: float
    radii: list[float]
    bound: list[float]
    sample_bound: list[float]
    empirical: list[float]
    confidence: float
    simultaneous: bool
    kl: float | None
    n: int
    forward_passes: int
    precision: str
    deltas: dict[str, float]
    counts: Json
    notes: list[str]

    # The claim. `delta_share` is the part of `deltas` that each entry of `bound` got.
    votes: int | None = None
    attempts: int | None = None
    try_number: int | None = None
    delta_share: float | None = Field(None, repr=False)
    withheld: str | None = None
    diverged: bool = Field(False, repr=False)
    norm: str = Field("l2", repr=False)
    log_ratio: float | None = Field(None, repr=False)
    inequality: StatedInequality | None = Field(None, repr=False)

    # What stands beside the bound.
    readings: TwoBounds | None = Field(None, repr=False)
    other_attempts: AttemptsBound | None = Field(None, repr=False)
    per_class: list[ClassBound] = Field(default_factory=list, repr=False)
    holdout: "Certificate | None" = Field(None, repr=False)
    test: Estimates | None = Field(None, repr=False)
    attack: Json | None = Field(None, repr=False)
    outcomes: Outcomes | None = Field(None, repr=False)

    # What it is about.
    premises: list[Premise] = Field(default_factory=list, repr=False)
    counting: Counting | None = Field(None, repr=False)
    left_out: list[LeftOutImage] = Field(default_factory=list, repr=False)
    pixels: PixelSpace | None = Field(None, repr=False)
    dimension: int | None = Field(None, repr=False)
    classes: list[str] = Field(default_factory=list, repr=False)
    file: ShippedFile | None = Field(None, repr=False)
    model: str | None = Field(None, repr=False)
    weights_sha256: str | None = Field(None, repr=False)
    preprocessing: Json | None = Field(None, repr=False)

    # Labels, which decide nothing.
    run: str = Field("", repr=False)
    preset: str = Field("", repr=False)
    data: str = Field("", repr=False)
    settings: Json = Field(default_factory=dict, repr=False)
    provenance: Json = Field(default_factory=dict, repr=False)

    def but(self, **changes: object) -> Self:
        """A copy with these fields changed."""
        return self.model_copy(update=changes)

    def to_json(self) -> Json:
        """The certificate as plain JSON, with all the counts behind its bounds."""
        return self.model_dump(exclude_unset=True)

    def save(self, path: str | Path) -> None:
        """Write the certificate to a JSON file."""
        write_json(Path(path), self.to_json())

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """The certificate in a file that `save` or the workflow wrote."""
        record = read_json(Path(path))
        check_format(Path(path), record.get("format"), FORMAT)
        try:
            return cls.model_validate(record)
        except ValidationError as failure:
            error = failure.errors()[0]
            key = ".".join(map(str, error["loc"]))
            fault = f"it has no '{key}'" if error["type"] == "missing" else f"its '{key}' is malformed"
            raise InputError(f"{path} is damaged, or not a certificate: {fault}.") from None

    @property
    def details(self) -> Json:
        return self.to_json()

    @property
    def linf_radii(self) -> list[str]:
        """The L∞ radius that each L2 radius covers, as text. Empty if the images' size was not recorded."""
        return [as_linf(radius, self.dimension) for radius in self.radii] if self.dimension else []

    @property
    def training_cost(self) -> float | None:
        """What the bound pays for training on its examples: the KL, or a single draw's log ratio."""
        return self.kl if self.log_ratio is None else draw_cost(self.log_ratio)

    def meaning(self) -> str:
        """The claim in plain words, about the radius nearest to σ."""
        return wording.meaning(self)

    def __str__(self) -> str:
        return wording.as_text(self)


def draw_cost(log_ratio: float) -> float:
    """The log density ratio, or 0 if that is negative. A NaN stays one, and so gives no bound."""
    return 0.0 if log_ratio < 0 else log_ratio
