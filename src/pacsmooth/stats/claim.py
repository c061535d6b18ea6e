"""How the bounds that a certificate prints share one confidence, by the union bound.

The proofs are "One confidence" and "Tries" in docs/certificate.md. A column is one list of bounds, with a
bound for each radius. A share is a fraction of every δ.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pacsmooth.stats.bounds import Bounds, borrow, confidence_of
from pacsmooth.stats.inequalities import KL_INEQUALITY, Inequality

# The classes and the other columns get these shares of a try's δs. The main column gets the rest.
_CLASS_SHARE, _OTHER_COLUMNS_SHARE = 0.1, 0.3

# A scope says which bounds hold together: all that are printed, those of one column, or each one alone.
Scope = Literal["all", "radii", "each"]
# Such a function takes the δs by name and whether to divide them among the radii, and returns one column.
ComputeBounds = Callable[[dict[str, float], bool], Bounds]


def divide_delta(total: float, is_holdout: bool, for_pac_bayes: float | None = None) -> dict[str, float]:
    """Divide a certificate's whole chance of failure among the steps of its proof, by the union bound.

    A hold-out bound has one step. A PAC-Bayes bound spends `delta` on its inequality, which is
    `for_pac_bayes` or else a third, and the rest as `delta_sampling` on the sampling of the trials.
    """
    total = round(total, 15)
    if is_holdout:
        return {"delta": total}
    if for_pac_bayes is None:
        return {"delta": total / 3, "delta_sampling": 2 * total / 3}
    return {"delta": for_pac_bayes, "delta_sampling": round(total - for_pac_bayes, 15)}


@dataclass(frozen=True)
class DeltaShares:
    """The fractions of the δs that go to the main column, to each other column, and to each class."""

    main: float
    column: float
    each_class: float


@dataclass(frozen=True)
class Claim:
    """A claim holds the chances of failure (δs) that a certificate may spend, and divides them up."""

    deltas: dict[str, float]
    scope: Scope = "all"
    # The certificate is the k-th try on its examples. None means that no tries are counted.
    try_number: int | None = None
    inequality: Inequality = KL_INEQUALITY
    # These columns may be added later. Their shares are kept, so that adding them changes no other bound.
    deferred_columns: int = 0

    @property
    def confidence(self) -> float:
        """The confidence is 1 minus the sum of the claim's δs."""
        return confidence_of(**self.deltas)

    def delta_shares(self, other_columns: int, classes: int) -> DeltaShares:
        """Return the fractions of the δs for the main list of bounds, each other list, and each class.

        The δs are the chances of failure. `other_columns` and `classes` say how many other lists and classes
        the certificate prints.
        """
        other_columns += self.deferred_columns
        # The k-th try gets 1/(k(k+1)). These shares sum to at most 1, however many tries follow.
        whole = 1 / (self.try_number * (self.try_number + 1)) if self.try_number else 1.0
        if self.scope == "each":
            return DeltaShares(whole, whole, whole)
        if self.scope == "radii":
            return DeltaShares(whole, whole, whole / max(1, classes))
        for_columns = _OTHER_COLUMNS_SHARE * whole if other_columns else 0
        for_classes = _CLASS_SHARE * whole if classes else 0
        return DeltaShares(
            whole - for_columns - for_classes,
            for_columns / max(1, other_columns),
            for_classes / max(1, classes),
        )

    def for_holdout(self) -> "Claim":
        """Return this claim with its δs summed into one, since a hold-out bound spends only one δ."""
        return replace(self, deltas=divide_delta(sum(self.deltas.values()), is_holdout=True))

    def share_of_radius(self, share: float, reachable: Sequence[bool]) -> float:
        """Return one radius's fraction of the failure chances δ, if its list of bounds gets `share` of them.

        `reachable` says which radii any trial can certify. Under the scope "all", only those divide the
        share, as the others have the bound 1, which is always true. Under "radii" all divide it, and under
        "each" none do.
        """
        divisors = {"all": max(1, sum(reachable)), "radii": len(reachable), "each": 1}
        return share / divisors[self.scope]

    def with_own_inequality(self, compute: ComputeBounds, kl: float | None, n: int) -> ComputeBounds:
        """Return `compute`, wrapped so that its PAC-Bayes step uses this claim's inequality.

        `kl` is the posterior's KL divergence from the prior, and `n` is the number of examples. A hold-out
        bound has no PAC-Bayes step and no `kl`, so `compute` is then returned as it is.
        """
        if kl is None or self.inequality is KL_INEQUALITY:
            return compute

        def recompute(deltas: dict[str, float], simultaneous: bool) -> Bounds:
            """Return the result of `compute`, with `bound` derived anew by this claim's inequality."""
            bounds = compute(deltas, simultaneous)
            delta = deltas["delta"] / (len(bounds.sample) if simultaneous else 1)
            return replace(bounds, bound=tuple(self.inequality(loss, kl, n, delta) for loss in bounds.sample))

        return recompute

    def bounds(
        self, compute: ComputeBounds, share: float, radii: Sequence[float], reachable: Sequence[bool]
    ) -> Bounds:
        """Return risk bounds for the `radii`, using the fraction `share` of the claim's chances of failure δ.

        `compute(deltas, simultaneous)` gives the bounds for δs by name, and divides those among the radii if
        `simultaneous`. The claim's scope decides whether the bounds hold together. `reachable` says which
        radii any trial can certify.
        """
        if self.scope != "all":
            return compute(self._scaled_deltas(share), self.scope == "radii")
        alone = compute(self._scaled_deltas(self.share_of_radius(share, reachable)), False)

        def together(values: Sequence[float]) -> tuple[float, ...]:
            """Return the bounds with 1 at unreachable radii, and each capped by those at larger radii."""
            paid_for = [value if can_pass else 1.0 for value, can_pass in zip(values, reachable, strict=True)]
            return borrow(paid_for, radii)

        return replace(alone, sample=together(alone.sample), bound=together(alone.bound))

    def _scaled_deltas(self, share: float) -> dict[str, float]:
        """Return the claim's δs by name, each multiplied by `share`."""
        return {name: delta * share for name, delta in self.deltas.items()}
