"""The sections of a run's settings. The defaults are those in the paper's text, for MNIST."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from pacsmooth.settings.fields import (
    Chance,
    Count,
    Fraction,
    Names,
    Natural,
    NonNegative,
    Norm,
    Number,
    OddVotes,
    Positive,
    Precision,
    Radius,
    Scalar,
    Section,
    Whole,
    Width,
)


class Train(Section):
    """The settings of training that a loss may read. An edit here retrains the runs of users' own losses."""

    sigma: NonNegative | None = None
    """Standard deviation of the noise in training. Unset: the run's `sigma`. 0 trains without smoothing."""
    radius: NonNegative = 1.0
    """L2 radius of the SmoothAdv attack. 0 keeps the noise and drops the attack."""
    steps: Count = 10
    """PGD steps of the attack."""
    noise_draws: Count = 4
    """Noise vectors for each image (M). The consistency loss takes at least 2."""
    paired_noise: bool = False
    """Make every second noise vector the negative of the one before, which steadies the gradient."""
    consistency: NonNegative = 0
    """Weight λ of the consistency loss; 0 is off. With `radius: 0` this is plain consistency training."""
    loss: str = "cross_entropy"
    """The loss of prior and posterior: a built-in one, or `module:function` for your own."""
    loss_settings: dict[str, Scalar] = Field(default_factory=dict)
    """Keyword arguments for your own loss, as in `{gamma: 2}`."""
    batch_size: Annotated[Whole, Field(ge=2)] = 256
    """Images in each training step."""


class Training(Train):
    """The noise, the attack and the arithmetic, shared by the training of prior and posterior."""

    precision: Literal[Precision, "auto"] | None = None
    """Precision in training. `auto` is the fastest that the device has. Unset: torch's defaults."""


class Descent(Section):
    """The optimiser and its schedule, which the prior and the posterior each set for themselves."""

    epochs: Natural = 100
    """Passes over the examples."""
    warmup_epochs: NonNegative = 10
    """Epochs over which the attack's radius rises from 0."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """The optimiser."""
    learning_rate: Positive = 1e-3
    """The highest learning rate."""
    momentum: Fraction = 0.9
    """SGD's momentum, or Adam's β₁."""
    schedule: Literal["steps", "cosine", "linear"] = "steps"
    """The rate's schedule. `steps` follows `decay_epochs`; the others rise briefly, then fall to 0."""
    decay_epochs: tuple[Count, ...] = (20, 40, 60, 80)
    """Epochs at which `steps` multiplies the rate by `decay_factor`."""
    decay_factor: Annotated[Number, Field(gt=0, le=1)] = 0.1
    """The factor by which the learning rate falls at each of the `decay_epochs`."""


class Prior(Descent):
    """The prior: its mean is learned from its share of the training set, or drawn at random."""

    kind: Literal["learned", "random"] = "learned"
    """A random prior is not trained, and S is then the whole training set."""
    share: Annotated[Number, Field(gt=0, lt=1)] = 0.5
    """The prior's share of the training set. The rest is S."""
    epochs_for: Natural = 0
    """`epochs` is meant for this many examples. Fewer get more, by the root of the ratio, up to ten times."""
    std: Width = 0.03
    """Standard deviation s₀ of each weight. Changing it retrains no prior."""
    layer_std: dict[str, Width] = Field(default_factory=dict)
    """Other widths for the weights whose names match a pattern, as in `{"head*": 0.05}`."""
    fan_in: bool = False
    """Divide `std` by the square root of each layer's number of inputs."""
    dropout: Fraction = 0.5
    """The dropout rate while the prior's mean is trained."""
    regather: bool = False
    """Gather BatchNorm's statistics without dropout, for each attack in training and again at the end."""
    muon_rate: NonNegative = 0
    """Train the hidden convolutions and dense layers with Muon at this rate, such as 0.08. 0 is off."""
    muon_keeps_scale: bool = False
    """Fit Muon's steps to each layer's scale, as trained weights need. Otherwise Muon rescales the layers."""
    weight_decay: NonNegative = 0
    """Weight decay (decoupled under Adam)."""
    balance: bool = False
    """Train on all classes equally often. Rare classes gain, and the overall bound may rise."""
    crop_padding: Natural = 0
    """Augment by random crops after this much zero padding, in the pixels that any shrinking leaves."""
    flip: bool | Literal["auto"] = False
    """Augment by horizontal flips. `auto` flips only if each class looks the same in a mirror."""
    warp: Annotated[Number, Field(ge=0, le=0.5)] | Literal["auto"] = 0
    """Stretch, turn and shift each image by up to this share. `auto`: 0.15, or less for many images."""

    def epochs_on(self, examples: float) -> int:
        """Return the number of epochs that a training on so many examples takes."""
        return round(self.epochs * min(10, max(1, math.sqrt(self.epochs_for / max(1, examples)))))


class PosteriorTraining(Descent):
    """The posterior, trained on S to lower a PAC-Bayes objective."""

    objective: str = "quadratic"
    """A built-in objective, or `module:function` for your own."""
    learning_rate: Positive = 5e-2
    """The highest learning rate."""
    momentum: Fraction = 0.95
    """SGD's momentum, or Adam's β₁."""
    kl_weight: NonNegative = 0.1
    """The KL's weight λ_KL in the objective. The bound always takes the whole KL."""
    p_min: Chance = 1e-5
    """Predicted probabilities are raised to at least this value, which bounds the loss."""
    delta: Chance = 0.01
    """δ in the objective. The certificate's own is `bound.delta`."""
    layers: Names = ()
    """Draw only the weights whose names match these patterns, as in `[head]`. The others stay the prior's."""
    train: Training | None = None
    """Settings of `train` for the posterior alone, as in `{radius: 1}`."""


class Budget(Section):
    """A budget says what the trials may cost, in place of how many there are."""

    minutes: Positive | None = None
    """Choose the number of trials on S so that they take about this long, summed over their jobs."""
    passes: Annotated[Whole, Field(ge=1, le=10**15)] | None = None
    """Choose the number of trials on S so that they take about this many forward passes."""


class Radii(Section):
    """The base of the sections that have `radii`. It holds the norm in which those radii are given."""

    norm: Norm = "l2"
    """The norm of `radii`. An L∞ radius ε on d values is certified as the L2 radius ε√d."""

    @model_validator(mode="before")
    @classmethod
    def _require_norm_for_fractions(cls, given: Any) -> Any:
        """Return the given settings, but refuse them if a radius is a fraction and `norm` is not stated."""
        if isinstance(given, dict) and "norm" not in given and "/" in str(given.get("radii")):
            raise AssertionError("A radius such as 8/255 needs its `norm` beside it: linf, or l2.")
        return given


class Certify(Budget, Radii):
    """The certifier, which counts noisy votes."""

    route: Literal["pac-bayes", "holdout", "auto"] = "pac-bayes"
    """Certify the posterior, or the prior's mean. Your own data get `auto`: see docs/certificate.md."""
    method: str = "algorithm1"
    """A built-in certifier, or `module:Class` for your own. Its own settings go in this section too."""
    radii: Annotated[tuple[Radius, ...], Field(min_length=1, max_length=200)] = tuple(
        tenth / 10 for tenth in range(16)
    )
    """Radii to certify, with pixels in [0, 1]. A fraction such as 8/255 needs `norm` beside it."""
    test_trials: Natural = 5_000
    """Trials for the test curve where one is used, if the certifier has `trials`. 0 leaves it out."""
    holdout_trials: Natural = 10_000
    """Trials for the prior's hold-out bound where one is used, at most one an example. 0 leaves it out."""
    per_class: bool = False
    """Add trials that go to each class in turn, so that rare classes get a useful bound too."""
    precision: Precision = "float32"
    """Precision of the certified network. `tf32` is float32 on a device without it. Noise is float32."""
    paired: bool = True
    """Runs with the same S and seed share each trial's example, noise and the normals behind its weights."""
    trial_seed: Natural = 0
    """A seed for the trials alone. Another number gives fresh trials, and retrains nothing."""
    shards: Annotated[Whole, Field(ge=1, le=2000)] | None = None
    """Jobs that share the trials. On one kind of device this changes no count. Unset: to suit it."""


class Bound(Section):
    """The confidence. A change here recomputes only bounds and plots."""

    delta: Chance = 0.01
    """δ, the chance that the PAC-Bayes step fails."""
    delta_sampling: Chance | None = None
    """δ′, the chance of unlucky trials or draws. Unset: 0.02 for `sequential`, 0.01 for `algorithm1`."""
    delta_votes: Chance = 0.01
    """Only for `algorithm1`: δ″, the chance that there are more false passes than it allows for."""
    inequality: str = "kl"
    """The PAC-Bayes inequality: `kl`, `catoni`, or `module:function` for your own."""
    catoni_c: Positive | None = None
    """Catoni's constant, fixed without a look at S. Unset: the best of a grid, whose values share δ."""
    simultaneous: bool = True
    """Bound all radii, classes and columns at once. Off only for `algorithm1` in the paper's presets."""


class Attack(Section):
    """PGD attacks, which estimate a risk from below."""

    steps: Count = 100
    """PGD steps against the unsmoothed network (a figure's `pgd` curve)."""
    examples: Count | None = None
    """Examples of S for the `pgd` curve. Unset: all."""
    weight_draws: Count = 300
    """Weight draws among which the examples of the `pgd` curve are divided."""
    smoothed: bool = False
    """Also attack the smoothed classifier on test data, and draw the result in the run's report."""
    smoothed_examples: Count = 200
    """Test examples for the smoothed attack, each with its own weight draw."""
    smoothed_steps: Count = 20
    """PGD steps of the smoothed attack."""
    noise_draws: Count = 32
    """Noise vectors behind each gradient of the smoothed attack."""
    votes: Count = 1000
    """Fresh votes that judge each image after the smoothed attack."""


class Export(Section):
    """The file that ships: `results/exports/<run>/model.onnx`."""

    network: Literal["auto", "prior", "draw"] = "auto"
    """The prior's mean, or one draw of the posterior. `auto`: the prior's mean if it is learned."""
    votes: OddVotes | None = None
    """Noisy votes for each answer. Unset: `certify.classifier_votes`, or 15."""
    int8: bool = False
    """Quantise the network to 8 bits, and certify the quantised one."""
    trials: Count | None = None
    """Trials for the export's certificate. Unset: `certify.trials`."""
    attempts: Count | None = None
    """The attacker's attempts on one image. Unset: one, and a second bound is given for 1,000."""
