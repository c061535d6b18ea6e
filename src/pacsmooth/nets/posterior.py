"""A diagonal Gaussian over the weights of any module."""

import hashlib
import math
from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pacsmooth.nets.adapters import normalised
from pacsmooth.nets.modules import Forward, frozen_copy, hash_state
from pacsmooth.nets.pure import PureNetwork
from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.divergence import gaussian_kl


class _Functions:
    """One for each image shape and device. Copies of a posterior share them, and pickles drop them."""

    def __init__(self, refusal: str = "") -> None:
        self.made: dict[object, PureNetwork] = {}
        self.refusal = refusal

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.refusal,)


class Posterior(nn.Module):
    """N(mean, softplus(rho)²) over the parameters of `model` that require gradients.

    It starts equal to its prior, N(the model's weights, std²). The model is copied, and everything else in
    it, BatchNorm statistics included, stays frozen. The model must not have seen the examples that the
    posterior is certified on, and `std` must be chosen without them. Train its `parameters()`, which are the
    means and the widths. If the model has layers of your own, the first call takes seconds to trace it.
    """

    prior_mean: Tensor
    _stored_std: Tensor | None

    def __init__(self, model: nn.Module, std: float = 0.01) -> None:
        super().__init__()
        if not 1e-8 <= std <= 100:
            raise InputError(f"std must lie between 1e-8 and 100, not {std}.")
        self.network = frozen_copy(model)
        weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        if not weights:
            raise InputError("No parameter of the model requires gradients. Call model.requires_grad_().")
        self.shapes = {name: weight.shape for name, weight in weights.items()}
        self._functions = _Functions()
        self.prior_std = float(std)
        self.register_buffer("prior_mean", torch.cat([w.detach().flatten() for w in weights.values()]))
        self.mean = nn.Parameter(self.prior_mean.clone())
        self.rho = nn.Parameter(torch.full_like(self.prior_mean, std + math.log(-math.expm1(-std))))
        self.register_buffer("_stored_std", None, persistent=False)
        self._prior_hash = self._hash_prior()

    @property
    def std(self) -> Tensor:
        return F.softplus(self.rho) if self._stored_std is None else self._stored_std

    def fix(self, mean: Tensor, std: Tensor) -> None:
        """Become exactly a stored posterior, which a round trip through rho would not."""
        self.requires_grad_(False)
        self.mean.copy_(mean)
        self._stored_std = std

    def _normalise(self, mean: Sequence[float] | None, std: Sequence[float] | None) -> None:
        """From here on it takes raw pixels."""
        if normalised(self.network, mean, std) is not self.network:
            raise InputError(
                "A compiled or traced model cannot take `mean` and `std`. Make them its first layer."
            )
        self._functions = _Functions(self._functions.refusal)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        """One draw of the weights, as a flat and differentiable vector."""
        return self.mean + self.std * torch.empty_like(self.mean).normal_(generator=generator)

    def forward(self, images: Tensor, weights: Tensor | None = None) -> Tensor:
        """Logits under `weights`, or under one fresh draw."""
        return self.bind(self.sample() if weights is None else weights, images)(images)

    def bind(self, weights: Tensor, like: Tensor) -> Forward:
        """The network under one draw, for batches of images like these."""
        return self.function(like).bind(self.named(weights))

    def function(self, like: Tensor) -> PureNetwork:
        """What training, voting and predicting all call. `network` itself never runs."""
        functions, key = self._functions, (like.shape[1:], like.dtype, like.device)
        if key not in functions.made and not functions.refusal:
            try:
                functions.made[key] = PureNetwork.over(self.network, self.shapes, like)
            except InputError as error:
                functions.refusal = str(error)  # A cache that is full by now might pass a second check.
        if functions.refusal:
            raise InputError(functions.refusal)
        return functions.made[key]

    def kl(self) -> Tensor:
        """The KL from the prior, differentiable, for training. `certify` computes it again in float64."""
        log_ratio = torch.log(self.std / self.prior_std)
        shift = (self.mean - self.prior_mean) / self.prior_std
        return 0.5 * (shift.square() + torch.expm1(2 * log_ratio) - 2 * log_ratio).sum()

    def exact_kl(self) -> float:
        if self._hash_prior() != self._prior_hash:
            raise InputError(
                "The posterior's prior or its frozen network has changed, and the KL does not pay for that. "
                "Train only posterior.parameters(), and call only the posterior itself."
            )
        mean, std, prior_mean = (x.detach().cpu().numpy() for x in (self.mean, self.std, self.prior_mean))
        return gaussian_kl(mean, std, prior_mean, self.prior_std)

    def named(self, weights: Tensor) -> dict[str, Tensor]:
        parts = weights.split([shape.numel() for shape in self.shapes.values()])
        return {
            name: part.view(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def train(self, mode: bool = True) -> Self:
        """The network stays in eval mode: BatchNorm would otherwise learn from S outside the KL."""
        self.training = mode
        return self

    def __setstate__(self, state: dict[str, object]) -> None:
        """An older pickle has no `_functions`."""
        super().__setstate__({"_functions": _Functions(), **state})  # type: ignore[no-untyped-call]

    def _hash_prior(self) -> tuple[str, str, float]:
        flat = hashlib.sha256(self.prior_mean.cpu().numpy().tobytes()).hexdigest()
        return hash_state(self.network), flat, self.prior_std
