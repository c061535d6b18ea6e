"""A diagonal Gaussian over the weights of any module."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from pacsmooth.nets.composed import ComposedNetwork, Step, bare_network
from pacsmooth.nets.modules import Forward, PosteriorBase, check_has_no_posterior, frozen_copy, hash_state
from pacsmooth.nets.purity.pure import PureNetwork
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.fields import Names, Section, Width
from pacsmooth.settings.validation import validate
from pacsmooth.stats.divergence import gaussian_kl
from pacsmooth.stats.widths import drawn_weights, prior_widths


class _Functions:
    """This cache holds a posterior's PureNetwork for each image shape, type and device, or a refusal."""

    def __init__(self, refusal: str = "") -> None:
        """Start an empty cache of checked networks. `refusal` is the message of any earlier failed check."""
        self.made: dict[object, PureNetwork] = {}
        self.refusal = refusal

    def __deepcopy__(self, memo: object) -> Self:
        """Return this very cache, so that copies of a posterior share it."""
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        """Pickle only the refusal's message, and drop the cached networks."""
        return type(self), (self.refusal,)


class _Options(Section):
    """The validated options of a `Posterior`."""

    std: Width
    layer_std: dict[str, Width] = Field(default_factory=dict)
    fan_in: bool = False
    layers: Names = ()


@dataclass(frozen=True)
class Layer:
    """A Layer is one named weight of a posterior, with its `mean`, `std`, `prior_mean`, `prior_std` and `kl`.

    The first three are tensors of the weight's shape. Gradients flow through `mean`, `std` and `kl`.
    """

    mean: Tensor
    std: Tensor
    prior_mean: Tensor
    prior_std: float

    @property
    def kl(self) -> Tensor:
        """The KL of this weight's Gaussian from its prior, summed over the elements, as a scalar tensor."""
        log_ratio = torch.log(self.std / self.prior_std)
        shift = (self.mean - self.prior_mean) / self.prior_std
        return 0.5 * (shift.square() + torch.expm1(2 * log_ratio) - 2 * log_ratio).sum()


class Posterior(PosteriorBase):
    """A Posterior is N(mean, softplus(rho)²) over the parameters of `model` that require gradients.

    It starts equal to its prior, N(the model's weights, std²). The model is copied, and everything else in
    it, BatchNorm statistics included, stays frozen. The model must not have seen the examples that the
    posterior is certified on, and `std` must be chosen without them. Train its `parameters()`, which are the
    means and the widths. If the model has layers of your own, the first call takes seconds to trace it.

    - `layer_std`: other widths of the prior, by a layer's name or a pattern, as in {"head*": 0.05}.
    - `fan_in`: divide `std` by the square root of each layer's number of inputs.
    - `layers`: draw only the weights that match these names or patterns, as in ["head"]. The rest stay fixed.
    """

    prior_mean: Tensor
    # The standard deviations of a stored posterior, which take the place of softplus(rho).
    _stored_std: Tensor | None
    # The prior's width for each weight, unless all have `prior_std`.
    _widths: dict[str, float] | None = None

    def __init__(
        self,
        model: nn.Module,
        std: float = 0.01,
        *,
        layer_std: Mapping[str, float] | None = None,
        fan_in: bool = False,
        layers: str | Sequence[str] | None = None,
    ) -> None:
        """Make a diagonal Gaussian over the model's trainable weights, equal to its prior N(weights, std²).

        The model is copied and frozen. `layer_std` sets other standard deviations by a layer's name or a
        pattern, as in {"head*": 0.05}. `fan_in` divides `std` by the square root of each layer's number of
        inputs. `layers` limits the Gaussian to the weights that match its patterns. Raise InputError for an
        unfit model or option.
        """
        super().__init__()
        given = {"std": std, "layer_std": layer_std, "fan_in": fan_in, "layers": layers}
        options = validate(_Options, {key: value for key, value in given.items() if value is not None})
        check_has_no_posterior(model)
        if isinstance(bare_network(model), torch.jit.ScriptModule):
            raise InputError("TorchScript cannot take drawn weights. Pass the plain nn.Module.")
        # The parts of the composition are held apart, so that `state_dict` has the bare network's names.
        composed, model = composed_network(frozen_copy(model)), bare_network(model)
        self.network, self._steps = composed.network, composed.steps
        self._interface, self._inner_shape = composed.interface, composed.inner_shape
        for name, weight in model.named_parameters():
            if weight.is_floating_point() and weight.dtype != torch.float32:
                raise InputError(f"The model's '{name}' is {weight.dtype}. Pass model.float().")
        weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        if not weights:
            raise InputError("No parameter of the model requires gradients. Call model.requires_grad_().")
        weights = {name: weights[name] for name in drawn_weights(weights, options.layers)}
        self.shapes = {name: weight.shape for name, weight in weights.items()}
        self._functions = _Functions()
        self.prior_std = options.std
        self.register_buffer("prior_mean", torch.cat([w.detach().flatten() for w in weights.values()]))
        self.mean = nn.Parameter(self.prior_mean.clone())
        undrawn = {name: each.shape for name, each in model.state_dict().items()} if options.layers else None
        widths = prior_widths(self.shapes, options.std, options.layer_std, options.fan_in, undrawn)
        self._widths = widths if options.layer_std or options.fan_in else None
        rho = [
            torch.full_like(weights[name], _inverse_softplus(width)).flatten()
            for name, width in widths.items()
        ]
        self.rho = nn.Parameter(torch.cat(rho))
        self.register_buffer("_stored_std", None, persistent=False)
        self._prior_hash = self._hash_prior()

    @property
    def std(self) -> Tensor:
        """Each weight's standard deviation, as a flat vector: softplus(rho), or that from `set_stored`."""
        return F.softplus(self.rho) if self._stored_std is None else self._stored_std

    def set_stored(self, mean: Tensor, std: Tensor) -> None:
        """Set the flat `mean` and `std` to those of a saved posterior, and turn gradients off.

        `std` is kept as it is, since a round trip through rho would not be exact.
        """
        self.requires_grad_(False)
        self.mean.copy_(mean)
        self._stored_std = std

    def _prepend_steps(self, steps: Sequence[Step]) -> None:
        """Make the posterior apply these preprocessing functions to its images, before its present ones."""
        self._steps = (*steps, *self._steps)
        self._functions = _Functions(self._functions.refusal)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        """Return one draw of the weights, as a flat and differentiable vector."""
        return self.mean + self.std * torch.empty_like(self.mean).normal_(generator=generator)

    def forward(self, images: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the logits under the flat vector `weights`, or under one fresh draw."""
        return self.bind(self.sample() if weights is None else weights, images)(images)

    def bind(self, weights: Tensor, like: Tensor) -> Forward:
        """Return a function from images to logits under this flat vector of weights.

        It serves images of the same shape, type and device as those in the batch `like`.
        """
        return self.function(like).bind(self.split_by_name(weights))

    def function(self, like: Tensor) -> PureNetwork:
        """Return the network as a stateless function of weights and images, cached for batches like `like`.

        Only `like`'s image shape, type and device count. Every forward pass goes through the result, and
        `network` itself never runs. Raises InputError, now and ever after, if the network could carry values
        from one sample of the weights to the next.
        """
        functions, key = self._functions, (like.shape[1:], like.dtype, like.device)
        if key not in functions.made and not functions.refusal:
            try:
                functions.made[key] = PureNetwork.for_draws(composed_network(self), self.shapes, like)
            except InputError as error:
                functions.refusal = str(error)  # A cache that is full by now might pass a second check.
        if functions.refusal:
            raise InputError(functions.refusal)
        return functions.made[key]

    def kl(self) -> Tensor:
        """Return the KL from the prior, differentiable, for training.

        `certify` computes the KL again in float64.
        """
        return torch.stack([part.kl for part in self._layers_for_kl()]).sum()

    def exact_kl(self) -> float:
        """Return the KL from the prior in float64, for a bound. Raise InputError if the prior was changed."""
        if self._hash_prior() != self._prior_hash:
            raise InputError(
                "The posterior's prior or its frozen network has changed, and the KL does not pay for that. "
                "Train only posterior.parameters(), and call only the posterior itself."
            )
        return math.fsum(
            gaussian_kl(
                _flat_array(each.mean), _flat_array(each.std), _flat_array(each.prior_mean), each.prior_std
            )
            for each in self._layers_for_kl()
        )

    def layers(self) -> dict[str, Layer]:
        """Return each random weight's mean, std and prior as a `Layer`, by name, such as "head.weight"."""
        means, stds, prior_means = map(self.split_by_name, (self.mean, self.std, self.prior_mean))
        widths = self._widths or dict.fromkeys(self.shapes, self.prior_std)
        return {name: Layer(means[name], stds[name], prior_means[name], widths[name]) for name in self.shapes}

    def _layers_for_kl(self) -> list[Layer]:
        """List the Layers whose KLs add up to the posterior's: one for each weight, or one flat one for all.

        The flat one serves where all weights have one prior width, and saves a GPU many small kernels.
        """
        if self._widths:
            return list(self.layers().values())
        return [Layer(self.mean, self.std, self.prior_mean, self.prior_std)]

    def split_by_name(self, weights: Tensor) -> dict[str, Tensor]:
        """Split a flat vector into views of the drawn weights' shapes, and return these by their names."""
        parts = weights.split([shape.numel() for shape in self.shapes.values()])
        return {
            name: part.view(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def train(self, mode: bool = True) -> Self:
        """Set only this module's `training` flag, and return the posterior.

        The network stays in eval mode, since BatchNorm would otherwise learn from the training examples in a
        way that the KL does not count.
        """
        self.training = mode
        return self

    def _hash_prior(self) -> tuple[object, ...]:
        """Return a tuple of hashes and widths that changes if the frozen network or the prior changes."""
        flat = hashlib.sha256(self.prior_mean.cpu().numpy().tobytes()).hexdigest()
        return hash_state(self.network), flat, self.prior_std, *(self._widths or {}).items()


def composed_network(model: nn.Module) -> ComposedNetwork:
    """Return the function from pixels to logits of a fixed network, or of a posterior at its prior's mean."""
    if isinstance(model, Posterior):
        return ComposedNetwork(model.network, model._steps, model._interface, model._inner_shape)
    return model if isinstance(model, ComposedNetwork) else ComposedNetwork(model)


def _inverse_softplus(value: float) -> float:
    """Return the x for which log(1 + exp(x)) is this positive value."""
    return value + math.log(-math.expm1(-value))


def _flat_array(tensor: Tensor) -> np.ndarray:
    """Return the tensor's values as a 1D NumPy array, which may share its memory."""
    return tensor.detach().cpu().numpy().ravel()
