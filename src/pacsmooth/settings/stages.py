"""The settings of each kind of stage: all that its job reads, and so all that its hash covers."""

from typing import ClassVar, Literal

from pydantic import ConfigDict, Field

from pacsmooth.runtime.files import Json
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.displays import Appearance, ExtraColumn, formulas_in
from pacsmooth.settings.fields import InputSize, Norm, Precision, Section
from pacsmooth.settings.sections import Budget, PosteriorTraining, Prior, Training
from pacsmooth.settings.split import Split

Subset = Literal["sample", "test", "holdout"]
# A run that stems from none of the shipped runs shows this as its preset.
CUSTOM_PRESET = "custom"


class StageSettings(Section):
    """The base class of the settings of a stage. `kind` names the kind, and its folder in the store."""

    kind: ClassVar[str]


class DataSettings(StageSettings):
    """The settings of a data stage: an `official` data set, or a user's source with its `content` hash."""

    kind = "data"
    official: str | None = None
    content: str | None = None
    resize: tuple[int, int] | None = None
    channels: int | None = None
    test_share: float = 0
    classes: tuple[str, ...] | None = None
    # If this is true, the network, and not the converter, enlarges images and makes grey ones colour.
    own_pixels: bool = False
    # This says what relates images beside being copies. Under None, each image counts alone, as in the paper.
    group: str | None = None
    # These parts count as the test part, whatever their names say.
    unseen: tuple[str, ...] = ()
    # These are the roles of columns, as the user declares them.
    label: str | None = None
    split: str | None = None
    ignore: tuple[str, ...] = ()
    # If this is true, keys are tested against the pixels, and turned copies and companions such as masks
    # are sought.
    by_evidence: bool = False


class StartingWeights(Section):
    """A prior's starting weights: their file's hash, their key in that file, and a hub model's config."""

    # This is None if the weights are those of another prior, which is then the second parent of the stage.
    content: str | None = None
    key: str | None = None
    config: Json | None = None


class PriorSettings(StageSettings):
    """The settings of every kind of prior: the network, its seed, the split and any starting weights."""

    model: str
    # Format 1 put a hash of the bytes of a user's model here. Later priors have None.
    source: str | None
    seed: int
    split: Split
    model_settings: Json = Field(default_factory=dict)
    input_size: InputSize = None
    drop_stage: bool = False
    start: StartingWeights | None = None
    # These normalise each channel inside the network. They are not the prior's Gaussian.
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None


class GivenPriorSettings(PriorSettings):
    """The settings of a prior whose mean is a trained model, taken as it is."""

    kind = "given_prior"
    # If this is true, a posterior will train over the prior, so the starting weights may lack new layers.
    may_lack_weights: bool = False


class RandomPriorSettings(PriorSettings):
    """The settings of a prior whose mean is the network's random initial weights."""

    kind = "random_prior"


class LearnedPriorSettings(PriorSettings):
    """The settings of a prior whose mean is trained on its share of the data."""

    kind = "prior"
    train: Training
    descent: Prior


class Recheck(Section):
    """The source's hash and the columns' roles under which an older prior's data are examined again."""

    content: str | None = None
    label: str | None = None
    split: str | None = None
    ignore: tuple[str, ...] = ()


class SampleSettings(StageSettings):
    """The settings of the stage that picks which examples of its prior's S are certified.

    `group` and `unseen` are as in `DataSettings`.
    """

    kind = "sample"
    group: str | None
    unseen: tuple[str, ...] = ()
    # These examples are reserved, since they chose σ in an earlier command.
    spared: tuple[int, ...] = ()
    # A prior of an earlier release sought no groups by evidence, and no record in its starting weights.
    # This makes the sample seek both.
    recheck: Recheck | None = None


class PosteriorSettings(StageSettings):
    """The settings of a posterior, which starts as a Gaussian around its prior's mean and is trained on S."""

    kind = "posterior"
    # These three give the prior's width for each weight.
    std: float
    layer_std: dict[str, float] = Field(default_factory=dict)
    fan_in: bool = False
    train: Training
    descent: PosteriorTraining


class ShardSettings(StageSettings):
    """The settings of job number `shard` of the `shards` that divide some trials or an attack among them."""

    subset: Subset
    sigma: int | float
    radii: tuple[float, ...]
    norm: Norm = "l2"
    shard: int = 0
    shards: int = 1


class TrialSettings(ShardSettings):
    """The settings of one shard of trials. Keys that are not listed here are the certifier's own."""

    model_config = ConfigDict(extra="allow")
    kind = "trials"
    method: str
    precision: Precision
    by_class: bool = False
    # If this is true, each example of the test part serves at most one trial, as suits a fixed network.
    distinct: bool = False
    # If this is set, it alone seeds the trials, as in `pacsmooth.certify`.
    noise_seed: int | None = None
    # If this is set, runs with this seed and the same split share their trials' random numbers.
    paired_seed: int | None = None
    trial_seed: int = 0

    @property
    def takes_examples_once(self) -> bool:
        """Whether each example serves at most one trial. Otherwise the trials draw with replacement."""
        return self.subset == "holdout" or self.distinct


class OnnxTrialSettings(TrialSettings):
    """The settings of a shard of trials on the ONNX file that ships. Such trials need no GPU."""

    kind = "onnx_trials"


class PilotSettings(StageSettings):
    """The settings of a pilot, which chooses how many of these `trials` fit into the `budget`."""

    kind = "pilot"
    budget: Budget
    trials: TrialSettings


class NetworkSettings(StageSettings):
    """The settings of the ONNX file that ships, which holds a prior's mean or one draw of a posterior."""

    kind = "network"
    sigma: int | float
    votes: int
    int8: bool


class AttackSettings(ShardSettings):
    """The settings of one shard of a PGD attack."""

    kind = "attack"
    steps: int
    examples: int | None
    weight_draws: int
    noise_draws: int
    votes: int


class AuditSettings(AttackSettings):
    """The settings of the answers that a shipped file gives at the radius 0, and under PGD at the others."""

    kind = "audit"


class BoundSettings(StageSettings):
    """The settings of the stage that turns the counts of trials into bounds."""

    kind = "bound"
    deltas: dict[str, float]
    simultaneous: bool
    try_number: int | None = None
    inequality: str = "kl"
    catoni_c: float | None = None
    # If this is true, the prior's hold-out bound is left out for now, but keeps its share of the δs.
    defers_holdout: bool = False
    # An export keeps here the standing of each premise that its run did not establish.
    open_premises: dict[str, str] = Field(default_factory=dict)


class RunSettings(StageSettings):
    """The labels on a run's certificate. Its `settings` are only shown, and decide nothing."""

    kind = "run"
    run: str
    preset: str
    data: str
    settings: Json
    remarks: tuple[str, ...] = ()


class ExportSettings(RunSettings):
    """The labels on an export's certificate, which are those of a run."""

    kind = "export"


class Repeat(Section):
    """A repeat is one run under one seed, with the ids of the stages that hold its curve."""

    run: str
    stages: tuple[str, ...]
    preset: str
    data: str
    seed: int


class Line(Section):
    """A line is one curve of one run in a figure or a table, with a repeat for each of the run's seeds."""

    # This is the run that the line is named after, and the values that a sweep gave its settings.
    base: str
    swept: Json
    curve: str
    seeds: tuple[Repeat, ...]
    # If this is true, `base` is the user's label, and is always shown.
    is_labelled: bool = False
    # Under each seed, this run's curve is subtracted from the line's own.
    baseline: tuple[Repeat, ...] = ()


class Axes(Section):
    """One panel of a figure, or the body of a table: its title, its lines and the radii that it shows."""

    title: str
    series: tuple[Line, ...]
    radii: tuple[float, ...] = ()
    # This names the setting that has one value in this panel, or is "radius" or "curve".
    split_by: str | None = None


class PublishedRow(Section):
    """A published result to compare with: its certified accuracy at each radius, and its average radius.

    The values are fractions, kept as text so that they are printed with the digits that they came with.
    """

    name: str
    cite: str
    accuracy: tuple[tuple[float, str], ...]
    acr: str | None = None


class DisplaySettings(StageSettings):
    """The settings that figures and tables have in common. A *display* is either."""

    name: str
    caption: str
    panels: tuple[Axes, ...]
    labels: dict[str, str] = Field(default_factory=dict)
    x: str | None = None
    # Only the best value is shown of these swept settings, which may include `run`.
    best_of: tuple[str, ...] = ()
    published: tuple[PublishedRow, ...] = ()
    published_file: str | None = None

    @property
    def lines(self) -> list[Line]:
        """The lines of all the panels, in order."""
        return [line for panel in self.panels for line in panel.series]

    @property
    def repeats(self) -> list[Repeat]:
        """An entry for each seed of each shown curve's run, and of any baseline run subtracted from it."""
        return [repeat for line in self.lines for repeat in (*line.seeds, *line.baseline)]

    @property
    def curves(self) -> list[str]:
        """The distinct names of the curves that the lines show, such as "bound"."""
        return list(dict.fromkeys(line.curve for line in self.lines))

    @property
    def shows_a_bound(self) -> bool:
        """Whether any of the curves is proven, and not only estimated."""
        return any(CURVES[curve].is_proven for curve in self.curves)

    @property
    def picks_the_best(self) -> bool:
        """Whether the display singles out the best of several runs, whose bounds must then hold together."""
        return bool(self.best_of)

    @property
    def user_texts(self) -> list[str]:
        """The panels' titles and the labels that the user wrote in the config."""
        titles = [panel.title for panel in self.panels]
        return [*titles, *self.labels.values(), *(line.base for line in self.lines if line.is_labelled)]

    @property
    def formulas(self) -> list[str]:
        """The `$…$` formulas and escaped dollar signs in the caption and in the user's titles and labels."""
        return formulas_in(self.caption, *self.user_texts)


class FigureSettings(DisplaySettings):
    """The settings of a figure: what it shows, and how it looks."""

    kind = "figure"
    look: Appearance = Appearance()
    style_sheet: str = ""
    # If the lines are differences, this is their one baseline run, or the changes that give each its own.
    baseline: str | Json | None = None

    @property
    def user_texts(self) -> list[str]:
        """The titles and labels that the user wrote in the config, including those of the two axes."""
        return [*super().user_texts, self.look.xlabel or "", self.look.ylabel or ""]


class TableSettings(DisplaySettings):
    """The settings of a table: what it shows, and how it is set."""

    kind = "table"
    columns: tuple[ExtraColumn, ...]
    digits: int
    bold: bool = False
    size: Literal["column", "page"] = "column"

    @property
    def picks_the_best(self) -> bool:
        """Whether the table singles out the best of several runs, by `best_of` or by bold type."""
        return self.bold or super().picks_the_best


class ResultsSettings(StageSettings):
    """The settings of the one CSV table of all runs. The runs are the parents of its stage."""

    kind = "results"
    name: str


class RunFileSettings(StageSettings):
    """The settings of a file that hands one part of the run `name` to the user's own rules."""

    name: str


class TrialTableSettings(RunFileSettings):
    """The settings of the CSV table of a run's trials. Their shards are the parents of its stage."""

    kind = "trial_table"


class PriorFileSettings(RunFileSettings):
    """The settings of the copy of a run's prior weights."""

    kind = "prior_file"


class PosteriorFileSettings(RunFileSettings):
    """The settings of the copy of a run's posterior."""

    kind = "posterior_file"


class ReportSettings(StageSettings):
    """The settings of a report. `subject` names its notebook, and `notebook` is that file's hash."""

    kind = "report"
    name: str
    subject: Literal["run", "figure", "paper", "own"] = Field(alias="kind")
    notebook: str
    # A user's own notebook has a path, its parameters, and the hashes of the other files that it reads.
    path: str | None = None
    parameters: Json = Field(default_factory=dict)
    files: dict[str, str] = Field(default_factory=dict)
