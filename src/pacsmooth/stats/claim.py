"""How the numbers that a certificate prints share one confidence. docs/certificate.md has the proof."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pacsmooth.stats.bounds import Bounds, borrow, confidence_of
from pacsmooth.stats.inequalities import KL, Inequality

# Of a try's deltas. The main bound gets the rest.
CLASS_SHARE, SECOND_COLUMN_SHARE = 0.1, 0.3

# What holds together: all that is printed, the radii of each column, or each number alone.
Scope = Literal["all", "radii", "each"]
# From the deltas, and whether the radii share them, to a bound at each radius.
Compute = Callable[[dict[str, float], bool], Bounds]


@dataclass(frozen=True)
class Shares:
    """The part of the deltas that goes to the main bound, to each other column, and to each class."""

    main: float
    column: float
    each_class: float


@dataclass(frozen=True)
class Claim:
    """The chances of failure that a certificate may spend, and what must hold together."""

    deltas: dict[str, float]
    scope: Scope = "all"
    # Its place among the tries on these examples, where a ledger counts them.
    try_number: int | None = None
    inequality: Inequality = KL

    @property
    def confidence(self) -> float:
        return confidence_of(**self.deltas)

    @property
    def try_share(self) -> float:
        """1/(k(k+1)) for the k-th try. These sum to 1, however many follow."""
        return 1 / (self.try_number * (self.try_number + 1)) if self.try_number else 1.0

    def shares(self, other_columns: int, classes: int) -> Shares:
        whole = self.try_share
        if self.scope == "each":
            return Shares(whole, whole, whole)
        if self.scope == "radii":
            return Shares(whole, whole, whole / max(1, classes))
        for_columns = SECOND_COLUMN_SHARE * whole if other_columns else 0
        for_classes = CLASS_SHARE * whole if classes else 0
        return Shares(
            whole - for_columns - for_classes,
            for_columns / max(1, other_columns),
            for_classes / max(1, classes),
        )

    def for_holdout(self) -> "Claim":
        """The same claim with one delta, which is all that a hold-out bound needs."""
        return replace(self, deltas={"delta": round(sum(self.deltas.values()), 15)})

    def share_of_radius(self, share: float, reachable: Sequence[bool]) -> float:
        """What one radius gets of a column's share. One that is out of reach has the bound 1, for nothing."""
        divisors = {"all": max(1, sum(reachable)), "radii": len(reachable), "each": 1}
        return share / divisors[self.scope]

    def under_inequality(self, compute: Compute, kl: float | None, n: int) -> Compute:
        """`compute`, with this claim's PAC-Bayes step in place of its own. A hold-out bound has no `kl`."""
        if kl is None or self.inequality is KL:
            return compute

        def recompute(deltas: dict[str, float], simultaneous: bool) -> Bounds:
            found = compute(deltas, simultaneous)
            delta = deltas["delta"] / (len(found.sample) if simultaneous else 1)
            return replace(found, bound=tuple(self.inequality(loss, kl, n, delta) for loss in found.sample))

        return recompute

    def bounds(
        self, compute: Compute, share: float, radii: Sequence[float], reachable: Sequence[bool]
    ) -> Bounds:
        """One column's bounds, within its share. The deltas are divided here, for every certifier."""
        if self.scope != "all":
            return compute(self._scaled(share), self.scope == "radii")
        alone = compute(self._scaled(self.share_of_radius(share, reachable)), False)

        def together(values: Sequence[float]) -> tuple[float, ...]:
            paid_for = [value if ok else 1.0 for value, ok in zip(values, reachable, strict=True)]
            return borrow(paid_for, radii)

        return replace(alone, sample=together(alone.sample), bound=together(alone.bound))

    def _scaled(self, share: float) -> dict[str, float]:
        return {name: delta * share for name, delta in self.deltas.items()}
