"""The parts of a certificate, as they are stored in its JSON file."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from pacsmooth.certifying.wording import code_of, sentence
from pacsmooth.runtime.files import Json

# The value of `PixelSpace.changed` for data that an earlier release enlarged before the noise.
ENLARGED = "enlarged"

Standing = Literal["established", "on the user's word", "not checked"]
ESTABLISHED: Standing = "established"
ON_WORD: Standing = "on the user's word"
NOT_CHECKED: Standing = "not checked"


class Record(BaseModel):
    """A part of a certificate. It keeps keys that it does not know, so that `verify` sees them."""

    model_config = ConfigDict(frozen=True, extra="allow")


class Note(Record):
    """A sentence, stored as its code in `wording.py` and the values that fill it."""

    code: str
    values: Json = Field(default_factory=dict)

    @classmethod
    def of(cls, code: str, /, **values: object) -> "Note":
        """Return the note made of the sentence template named `code`, and `values` for its placeholders."""
        return cls(code=code, values=values)

    def text(self, wording: int | None = None) -> str:
        """Return the note's sentence, from version `wording` of the templates, or else from the latest."""
        return sentence(self.code, wording, **self.values)


class Premise(Record):
    """An assumption of the bound, and whether pacsmooth established it.

    `name` is the sentence of `code`, and `detail` that of `finding`. Format 3 stored only the sentences.
    """

    name: str
    standing: Standing
    detail: str
    code: str | None = Field(default_factory=lambda read: code_of(read.get("name", "")))
    finding: Note | None = None


class ClassBound(Record):
    """The bound within one class of `n` examples, with its trials and losses at each radius."""

    name: str
    n: int
    trials: list[int]
    losses: list[int]
    bound: list[float]


class StatedInequality(Record):
    """The PAC-Bayes inequality that a bound used."""

    name: str
    # For Catoni's inequality: the one constant that was fixed, or the grid whose best is paid for.
    constants: list[float]


class Outcomes(Record):
    """Which of the first trials were losses. Two runs with the same `pairing` had the same examples."""

    pairing: str
    # For each radius, one bit for each trial that counts for that radius, in base64.
    lost: list[str]


class Estimates(Record):
    """The certified loss at each radius, as measured on `n` groups of the test part."""

    empirical: list[float]
    n: int
    counts: Json
    forward_passes: int
    outcomes: Outcomes | None = Field(None, repr=False)


class AttemptsBound(Record):
    """The bound against an attacker with another number of attempts than the main bound covers."""

    attempts: int
    bound: list[float]
    empirical: list[float]
    losses: list[int]
    # Each radius's trials, if some radius has fewer than in the main bound.
    trials: list[int] | None = None


class ServedAnswers(Record):
    """How a shipped file answered on `n` unchanged examples. These are measurements, and no bounds."""

    n: int
    accuracy: float
    # Each entry is [the true class's index, the answer's index, how often that occurred].
    confusion: list[list[int]]


class TwoBounds(Record):
    """The bound that is true if the groups are independent, and the one that is true if the images are."""

    by_group: list[float]
    by_image: list[float]
    losses_by_image: list[int]


class Counting(Record):
    """How a number of `images` became the groups that a certificate counts."""

    images: int
    # What relates images beside being copies, such as a column's title.
    related_by: str | None
    # Whether a statistical test found any of those relations.
    is_tested: bool = False
    # The number of images that were left out, by reason.
    left_out: dict[str, int]


class LeftOutImage(Record):
    """The index of an image that was left out, and that of the image which it copies or is related to."""

    image: int
    reason: str
    because_of: int


class PixelSpace(Record):
    """The shape of the images in which radii are measured, and how the files were changed to get there."""

    shape: list[int]
    changed: str | None

    @property
    def shape_text(self) -> str:
        """The shape as in "3×32×32"."""
        return "×".join(map(str, self.shape))


class ShippedFile(Record):
    """The exported ONNX file that the trials ran on."""

    name: str
    sha256: str
