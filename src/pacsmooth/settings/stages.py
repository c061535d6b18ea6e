"""The settings of each kind of stage: all that its job reads, and so all that its hash covers."""

from typing import ClassVar, Literal

from pydantic import ConfigDict, Field

from pacsmooth.runtime.files import Json
from pacsmooth.settings.displays import Appearance, ExtraColumn, formulas_in
from pacsmooth.settings.fields import Norm, Precision, Section
from pacsmooth.settings.sections import Budget, PosteriorTraining, Prior, Train
from pacsmooth.settings.split import Split

Subset = Literal["sample", "test", "holdout"]
# The preset's title for a run that stems from none of the shipped ones.
CUSTOM = "custom"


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
    # Whether the network, and not the converter, enlarges images and makes grey ones colour.
    own_pixels: bool = False
    # What relates images beside being copies. None: each counts alone, as in the paper.
    group: str | None = None
    # Parts that count as the test part, whatever their names say.
    unseen: tuple[str, ...] = ()
    # The roles of columns, as the user declares them.
    label: str | None = None
    split: str | None = None
    ignore: tuple[str, ...] = ()
    # Whether keys are tested against the pixels, and turned copies and companions such as masks are sought.
    by_evidence: bool = False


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


class Recheck(Section):
    """The source's hash and the columns' roles under which an older prior's data are looked at again."""

    content: str | None = None
    label: str | None = None
    split: str | None = None
    ignore: tuple[str, ...] = ()


class SampleSettings(StageSettings):
    """Which examples of its prior's S are certified. `group` and `unseen` are as in `DataSettings`."""

    kind = "sample"
    group: str | None
    unseen: tuple[str, ...] = ()
    # Examples that chose σ in an earlier command.
    spared: tuple[int, ...] = ()
    # A prior of an earlier release sought no groups by evidence, and no record in its starting weights.
    # This makes the sample seek both.
    recheck: Recheck | None = None


class PosteriorSettings(StageSettings):
    kind = "posterior"
    std: float
    layer_std: dict[str, float] = Field(default_factory=dict)
    fan_in: bool = False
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
    # If set, it alone seeds the trials, as in `pacsmooth.certify`.
    noise_seed: int | None = None
    # If set, runs with this seed and the same split share their trials' random numbers.
    paired_seed: int | None = None
    trial_seed: int = 0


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
    try_number: int | None = None
    inequality: str = "kl"
    catoni_c: float | None = None
    # In an export, the standing of each premise that its run did not establish.
    open_premises: dict[str, str] = Field(default_factory=dict)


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
    # The run whose curve is taken off its own, under each seed.
    baseline: tuple[Repeat, ...] = ()


class Axes(Section):
    title: str
    series: tuple[Line, ...]
    radii: tuple[float, ...] = ()
    # The setting, or the radius, that has one value in this panel.
    split_by: str | None = None


class PublishedRow(Section):
    """Its values are fractions, kept as text so that they are printed with the digits that they came with."""

    name: str
    cite: str
    accuracy: tuple[tuple[float, str], ...]
    acr: str | None = None


class DisplaySettings(StageSettings):
    name: str
    caption: str
    panels: tuple[Axes, ...]
    labels: dict[str, str] = Field(default_factory=dict)
    x: str | None = None
    # The swept settings, and perhaps `run`, of which only the best is shown.
    best_of: tuple[str, ...] = ()
    published: tuple[PublishedRow, ...] = ()
    published_file: str | None = None

    @property
    def lines(self) -> list[Line]:
        return [line for panel in self.panels for line in panel.series]

    @property
    def repeats(self) -> list[Repeat]:
        return [repeat for line in self.lines for repeat in (*line.seeds, *line.baseline)]

    @property
    def curves(self) -> list[str]:
        return list(dict.fromkeys(line.curve for line in self.lines))

    @property
    def picks_the_best(self) -> bool:
        return bool(self.best_of)

    @property
    def own_words(self) -> list[str]:
        """The titles and labels that the config gives."""
        titles = [panel.title for panel in self.panels]
        return [*titles, *self.labels.values(), *(line.base for line in self.lines if line.is_labelled)]

    @property
    def formulas(self) -> list[str]:
        return formulas_in(self.caption, *self.own_words)


class FigureSettings(DisplaySettings):
    kind = "figure"
    look: Appearance = Appearance()
    style_sheet: str = ""
    # If the lines are differences: the one run that they are from, or the changes that give each its own.
    baseline: str | Json | None = None

    @property
    def own_words(self) -> list[str]:
        return [*super().own_words, self.look.xlabel or "", self.look.ylabel or ""]


class TableSettings(DisplaySettings):
    kind = "table"
    columns: tuple[ExtraColumn, ...]
    digits: int
    bold: bool = False
    size: Literal["column", "page"] = "column"

    @property
    def picks_the_best(self) -> bool:
        return self.bold or super().picks_the_best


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
