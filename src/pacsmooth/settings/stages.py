"""The settings of each kind of stage: all that its job reads, and so all that its hash covers."""

from typing import ClassVar, Literal

from pydantic import ConfigDict, Field

from pacsmooth.runtime.files import Json
from pacsmooth.settings.displays import Fact, Look
from pacsmooth.settings.fields import Norm, Precision, Section
from pacsmooth.settings.sections import Budget, PosteriorTraining, Prior, Train

Subset = Literal["sample", "test", "holdout"]


class StageSettings(Section):
    kind: ClassVar[str]


class DataSettings(StageSettings):
    """A named set, or a source with the hash of its content."""

    kind = "data"
    official: str | None = None
    content: str | None = None
    resize: tuple[int, int] | None = None
    channels: int | None = None
    test_share: float = 0
    classes: tuple[str, ...] | None = None


class Split(Section):
    seed: int
    share: int | float
    tuning_examples: int
    # If set, S is the test part less so many examples. Only under `all` may a source lack one.
    unseen: Literal["test", "all"] | None = None
    spared: int = 0


class Start(Section):
    """Trained weights: the hash of their file, the key of their set in it, and a hub model's config."""

    content: str
    key: str | None = None
    config: Json | None = None


class PriorSettings(StageSettings):
    """What all kinds of prior have. Format 1 hashed the bytes of a user's model into `source`."""

    model: str
    source: str | None
    seed: int
    split: Split
    start: Start | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None


class GivenPriorSettings(PriorSettings):
    kind = "given_prior"


class RandomPriorSettings(PriorSettings):
    kind = "random_prior"


class LearnedPriorSettings(PriorSettings):
    kind = "prior"
    train: Train
    descent: Prior


class PosteriorSettings(StageSettings):
    kind = "posterior"
    std: float
    train: Train
    descent: PosteriorTraining


class ShardSettings(StageSettings):
    """One of `shards` jobs that share work on a subset of the examples."""

    subset: Subset
    sigma: int | float
    radii: tuple[float, ...]
    norm: Norm = "l2"
    shard: int = 0
    shards: int = 1


class TrialSettings(ShardSettings):
    """The keys that are not listed here are the certifier's own."""

    model_config = ConfigDict(extra="allow")
    kind = "trials"
    method: str
    precision: Precision
    by_class: bool = False


class OnnxTrialSettings(TrialSettings):
    """Trials on the file that ships. They need no GPU."""

    kind = "onnx_trials"


class PilotSettings(StageSettings):
    """It chooses the number of these trials."""

    kind = "pilot"
    budget: Budget
    trials: TrialSettings


class NetworkSettings(StageSettings):
    """The file that ships. It holds its parent's mean if that is a prior, and one draw if a posterior."""

    kind = "network"
    sigma: int | float
    votes: int
    int8: bool


class AttackSettings(ShardSettings):
    kind = "attack"
    steps: int
    examples: int | None
    weight_draws: int
    noise_draws: int
    votes: int


class BoundSettings(StageSettings):
    kind = "bound"
    deltas: dict[str, float]
    simultaneous: bool


class RunSettings(StageSettings):
    """What a certificate is labelled with. `settings` are shown, and decide nothing."""

    kind = "run"
    run: str
    preset: str
    data: str
    settings: Json
    remarks: tuple[str, ...] = ()


class ExportSettings(RunSettings):
    kind = "export"


class Repeat(Section):
    """A run under one seed, and the ids of the stages that hold its curve."""

    run: str
    stages: tuple[str, ...]
    preset: str
    data: str
    seed: int


class Line(Section):
    base: str
    swept: Json
    curve: str
    seeds: tuple[Repeat, ...]
    # Then `base` is the user's label, and is always shown.
    is_labelled: bool = False


class Axes(Section):
    title: str
    series: tuple[Line, ...]
    radii: tuple[float, ...] = ()
    # The setting, or the radius, that has one value in this panel.
    split_by: str | None = None


class DisplaySettings(StageSettings):
    name: str
    caption: str
    panels: tuple[Axes, ...]
    labels: dict[str, str] = Field(default_factory=dict)
    x: str | None = None


class FigureSettings(DisplaySettings):
    kind = "figure"
    look: Look = Look()
    style_sheet: str = ""


class TableSettings(DisplaySettings):
    kind = "table"
    columns: tuple[Fact, ...]
    digits: int


class ResultsSettings(StageSettings):
    """The table of all its parents, which are runs."""

    kind = "results"
    name: str


class ReportSettings(StageSettings):
    """`subject` names the notebook, and `notebook` is its hash."""

    kind = "report"
    name: str
    subject: Literal["run", "figure", "paper"] = Field(alias="kind")
    notebook: str


KINDS: dict[str, type[StageSettings]] = {
    model.kind: model
    for model in (
        DataSettings,
        RandomPriorSettings,
        GivenPriorSettings,
        LearnedPriorSettings,
        PosteriorSettings,
        PilotSettings,
        TrialSettings,
        NetworkSettings,
        OnnxTrialSettings,
        AttackSettings,
        BoundSettings,
        RunSettings,
        ExportSettings,
        FigureSettings,
        TableSettings,
        ResultsSettings,
        ReportSettings,
    )
}
