"""The schema of config.yaml."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from pacsmooth.settings.displays import Figure, Report, Table
from pacsmooth.settings.fields import (
    Arguments,
    Count,
    Fraction,
    InputSize,
    Mean,
    Names,
    Natural,
    Positive,
    Section,
    Std,
    shorthand_for,
)
from pacsmooth.settings.sections import Attack, Bound, Certify, Export, PosteriorTraining, Prior, Training

NAME_PATTERN = r"\w[\w.+-]{0,149}"


def _check_name(name: str) -> str:
    """Return the name of a run, figure, table or source. Raise ValueError if it is no safe file name."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError("becomes a file name, so use up to 150 letters, digits and _ . + -")
    return name


def _height_and_width(size: Any) -> Any:
    """Return a single size as (size, size), and any other value unchanged."""
    return (size, size) if isinstance(size, int | str) else size


Name = Annotated[str, AfterValidator(_check_name)]
Preset = Literal["paper", "paper-fast", "paper-text", "narrow", "laptop", "demo"]


class Shared(Section):
    """Settings that can be given for all runs at the top level, or for one run."""

    preset: Preset = "paper"
    """The networks, schedules and certifier that the other settings start from."""
    recipe: Literal["auto", "tuned", "plain"] = "auto"
    """The recipe for your own data. `auto` fits `tuned` to the data, or fine-tunes trained weights."""
    seed: Natural = 0
    """The seed of training and of the trials."""
    split_seed: Natural = 0
    """The seed of the split into the prior's share and S."""
    model: str = "mnist_paper"
    """A built-in network, `module:factory`, an .onnx or .pt2 file, a hub's model, or `torchvision/NAME`."""
    model_settings: Arguments = Field(default_factory=dict)
    """Further keyword arguments for your own factory, as in `{rank: 4}`."""
    input_size: InputSize = None
    """The shorter side that the network works at, after the noise. `auto` shrinks images to about 32."""
    drop_stage: bool = False
    """Drop a network's last stage, such as a ResNet's `layer4`, if only a pooling and the head follow."""
    checkpoint: str | None = None
    """A file of trained weights for the prior to start from. With `prior.epochs: 0` they stay as they are."""
    checkpoint_key: str | None = None
    """Which of the checkpoint's sets of weights to take, such as `state_dict_ema`."""
    mean: Mean | None = None
    """Subtracted from the pixels, inside the network: one number, one for each channel, or `imagenet`."""
    std: Std | None = None
    """What the pixels are divided by after `mean` is subtracted. It takes the same forms as `mean`."""
    unseen: Literal["train", "val", "test", "all"] | None = Field(
        None,
        description="The data that the prior's starting weights never saw. "
        "`train`: they saw none, so the training part is split as usual into the prior's share and S. "
        "`test`: the prior may train on the training part, and S is the test part. "
        "`val`: as `test`, and a validation part counts as the test part. "
        "`all`: nothing is trained, and S is the test part, or all of a source that has none.",
    )
    spared_examples: Natural = 0
    """Examples to leave out of S if `unseen` is `test`, `val` or `all`, such as those that chose σ."""
    sigma: Positive = 0.5
    """Standard deviation of the smoothing noise, with pixels in [0, 1]."""
    tuning_examples: Natural = 0
    """For tuning: certify this many examples from the start of the prior's share, so that S stays unseen."""
    train: Training = Training()
    prior: Prior = Prior()
    posterior: PosteriorTraining = PosteriorTraining()
    certify: Certify = Certify()
    bound: Bound = Bound()
    attack: Attack = Attack()
    export: Export = Export()


class Settings(Shared):
    """All the settings of one run, after its preset, its base and its overrides have been merged."""

    data: str
    """`mnist`, `cifar10`, `fashion_mnist`, or a name in `sources`."""
    start_from: str | None = None
    """The run whose trained prior this run's prior starts from."""


class Run(Shared):
    """A run has a name, and overrides a few of the settings for all runs."""

    data: str | None = None
    """`mnist`, `cifar10`, `fashion_mnist`, or a name in `sources`. Unset: the base's, or the run's name."""
    base: str | None = None
    """Another run, whose overrides this one starts from."""
    start_from: str | None = None
    """Another run, whose trained prior this run's prior starts from. What that prior saw stays out of S."""
    seeds: tuple[Natural, ...] = ()
    """Repeat the run with each of these seeds, as `<run>-seed-<n>`. Figures then show the spread."""

    @model_validator(mode="before")
    @classmethod
    def _allow_empty(cls, given: Any) -> Any:
        """Return the run's given overrides, or an empty dict for a run that has only a name."""
        return given or {}


class Source(Section):
    """Your own data, or a stand-in for a named data set. A bare path is enough."""

    path: str
    """A folder, an archive, an .npz or IDX file, or a table."""
    title: str | None = None
    """What figures and certificates call the data. Unset: the file name."""
    resize: Annotated[tuple[Count, Count], BeforeValidator(_height_and_width)] | None = None
    """Height and width to resize every image to, or one number for both."""
    classes: Names | None = None
    """The classes in a trained model's order, or `imagefolder` for the order that torchvision gives them."""
    channels: Count | None = None
    """1 or 3, to force grey or colour."""
    test_share: Fraction = 0.1
    """The share of the data that is held back as a test set, if the source has none."""
    group: str | None = None
    """What relates images: a column, `folders`, `names` or `none`. Unset: found from titles and pixels."""
    label: str | None = None
    """The column of the labels, `folders`, or a deeper level such as `folder2`. Unset: found by its title."""
    split: str | None = None
    """The column that says train, val or test, or `column=value` to name the test rows. Unset: detected."""
    ignore: Names = ()
    """Columns to ignore. Listing the files' `folders`, `names` or `order` says that they relate no images."""
    needs: Names = ()
    """Outputs of your own rules that are parts of the source, and must be made before it is read."""


class Config(Shared):
    """The top level of config.yaml."""

    data_dir: str = "data"
    """The folder that is searched for the named data sets before any download."""
    allow_slow: bool = False
    """Start work that would take days on this machine's CPU."""
    preflight: bool = True
    """On a cluster or a local GPU, check and time the device in one short job before the heavy ones."""
    sources: dict[Name, Annotated[Source, shorthand_for("path")]] = Field(default_factory=dict)
    """Data by name."""
    runs: dict[Name, Run] = Field(default_factory=dict)
    """Runs by name."""
    figures: dict[Name, Figure] = Field(default_factory=dict)
    """Figures by name."""
    tables: dict[Name, Table] = Field(default_factory=dict)
    """Tables by name."""
    reports: dict[Name, Report] = Field(default_factory=dict)
    """Your own notebooks by name. Each is the target `results/reports/<name>.html`."""
    user: Any = None
    """Any keys for your own rules. pacsmooth never reads them."""


@dataclass(frozen=True)
class Schema:
    """The pydantic models that validate a whole config, one run's overrides, and one run's settings."""

    config: type[Config]
    run: type[Run]
    settings: type[Settings]


@cache
def schema_with_certifiers(*certifier_settings: type[Section]) -> Schema:
    """Return the pydantic models for config.yaml, with these classes' fields added to `certify`."""
    bases: tuple[type[Section], ...] = (Certify, *certifier_settings)
    certify = create_model("Certify", __base__=bases, __doc__=Certify.__doc__)

    def extended(model: Any, **fields: Any) -> Any:
        """Return a subclass of `model` with the extended `certify` section and any other `fields`."""
        fields["certify"] = (certify, certify())
        return create_model(model.__name__, __base__=model, __doc__=model.__doc__, **fields)

    run = extended(Run)
    runs = (dict[Name, run], Config.model_fields["runs"])  # type: ignore[valid-type]
    return Schema(extended(Config, runs=runs), run, extended(Settings))
