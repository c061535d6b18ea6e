"""The certificate: bounds, the counts behind them, and what they mean in words."""

import math
import textwrap
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from pacsmooth.certifying.notes import FRESH_NOISE, unreachable_note
from pacsmooth.certifying.protocol import Certifier
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, check_format, read_json, write_json
from pacsmooth.stats.intervals import round_up
from pacsmooth.stats.norms import as_linf

# Format 2 adds `votes`, which changes the claim. Other certificates keep format 1, so any version reads them.
FORMAT = 2
PAC_BAYES, HOLD_OUT, SINGLE_DRAW = "pac-bayes", "hold-out", "single-draw"
MOST_CLASSES_PRINTED = 10


@dataclass(frozen=True)
class Certificate:
    """With probability `confidence`, the smoothed classifier's risk at `radii[i]` is at most `bound[i]`.

    - `simultaneous`: whether that holds for all radii at once, or for each alone.
    - `empirical`: the certified loss as measured on the examples. It is an estimate, and no bound.
    - `kind`: "pac-bayes", "hold-out", or for an exported draw "single-draw".
    - `sigma`, `n`, `kl`: the noise, the number of examples, and the KL, which only "pac-bayes" has.
    - `votes`: the votes that the certified classifier takes, or None for endlessly many.
    - `details["per_class"]`: for each class, its `name`, `n`, `trials`, `losses` and `bound`.
    - `forward_passes`: the votes spent.
    - `notes`: conditions and warnings.
    """

    kind: str
    certifier: str
    sigma: float
    radii: list[float]
    bound: list[float]
    sample_bound: list[float]
    empirical: list[float]
    confidence: float
    simultaneous: bool
    kl: float | None
    n: int
    forward_passes: int
    precision: str
    deltas: dict[str, float]
    counts: Json
    notes: list[str]
    details: Json = field(default_factory=dict, repr=False)
    votes: int | None = None

    def to_json(self) -> Json:
        """With all the counts behind the bounds."""
        record = asdict(self)
        details = record.pop("details")
        if self.votes is None:
            del record["votes"]
        return {"format": 1 if self.votes is None else FORMAT, **record, **details}

    def save(self, path: str | Path) -> None:
        """As JSON."""
        write_json(Path(path), self.to_json())

    @classmethod
    def from_json(cls, record: Json) -> Self:
        names = {item.name for item in fields(cls)} - {"details", "votes"}
        details = {key: value for key, value in record.items() if key not in names | {"format", "votes"}}
        return cls(**{name: record[name] for name in names}, details=details, votes=record.get("votes"))

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """From a file that `save` or the workflow wrote."""
        record = read_json(Path(path))
        check_format(Path(path), record.get("format"), FORMAT)
        try:
            return cls.from_json(record)
        except KeyError as error:
            raise InputError(f"{path} is damaged, or not a certificate: it has no {error}.") from None

    @property
    def linf_radii(self) -> list[str]:
        """The L∞ radius that each L2 radius covers, as text. Empty if the images' size was not recorded."""
        dimension = self.details.get("dimension")
        return [as_linf(radius, dimension) for radius in self.radii] if dimension else []

    def meaning(self) -> str:
        """One plain sentence, about the radius nearest to σ."""
        at = self._headline()
        fixed = f"the network in {file['name']}" if (file := self.details.get("file")) else "this network"
        classifier = "a network drawn from the posterior" if self.kind == PAC_BAYES else fixed
        scope = "for all radii at once" if self.simultaneous else "for each radius alone"
        linf = self.details.get("norm") == "linf"
        change = f"{self.linf_radii[at]} in L∞ norm" if linf else f"{self.radii[at]:g} in L2 norm"
        noise = f"noise of σ={self.sigma:g}"
        how = (
            f"taking the commonest of {self.votes:,} votes under {noise}"
            if self.votes
            else f"smoothed with {noise}"
        )
        return (
            f"With {percent(self.confidence)} confidence ({scope}), the chance that a new image from the "
            f"same source can be changed by at most {change} so that {classifier}, "
            f"{how}, gets it wrong is at most "
            f"{round_up(self.bound[at], 3):.1%}."
        )

    def __str__(self) -> str:
        columns = {"bound": self.bound, "empirical": self.empirical}
        if test := self.details.get("test"):
            columns["test"] = test["empirical"]
        if self.kind == PAC_BAYES and (holdout := self.details.get("holdout")):
            columns["prior's hold-out bound"] = holdout["bound"]
        lines = ["radius" + "".join(f"  {name:>6}" for name in columns)]
        for row, radius in enumerate(self.radii):
            cells = (f"  {round_up(values[row], 4):{len(name)}.4f}" for name, values in columns.items())
            lines.append(f"{radius:6.4g}" + "".join(cells))
        if self.linf_radii:
            lines = [
                f"{line}  {linf:>10}" for line, linf in zip(lines, ["in L∞", *self.linf_radii], strict=True)
            ]
        lines += self._class_lines()
        return "\n".join([*lines, *(textwrap.fill(text, 100) for text in (self.meaning(), *self.notes))])

    def _class_lines(self) -> list[str]:
        """The worst classes, at the smallest radius and at the one that `meaning` speaks of."""
        classes, shown = self.details.get("per_class", []), sorted({0, self._headline()})
        worst = sorted(classes, key=lambda each: -each["bound"][0])[:MOST_CLASSES_PRINTED]
        width = max((len(each["name"][:40]) for each in worst), default=0)
        title = f"{'class':{width}}  examples  trials" + "".join(
            f"  bound at {self.radii[at]:<6.4g}" for at in shown
        )
        lines = [
            f"{each['name'][:40]:{max(5, width)}}  {each['n']:8,}  {each['trials'][0]:6,}"
            + "".join(f"  {round_up(each['bound'][at], 4):<15.4f}" for at in shown)
            for each in worst
        ]
        more = (
            [f"The certificate has {len(classes) - len(worst):,} more, none worse."]
            if len(classes) > len(worst)
            else []
        )
        return ["", *map(str.rstrip, [title, *lines]), *more, ""] if lines else []

    def _headline(self) -> int:
        return min(
            range(len(self.radii)), key=lambda i: (self.bound[i] == 1, abs(self.radii[i] - self.sigma))
        )


def training_cost(certificate: Certificate) -> float | None:
    """What the bound pays for training on its examples: the KL, or what a single draw has in its place."""
    return draw_cost(certificate.details["log_ratio"]) if certificate.kind == SINGLE_DRAW else certificate.kl


def draw_cost(log_ratio: float) -> float:
    """A NaN stays one, and so gives no bound."""
    return 0.0 if log_ratio < 0 else log_ratio


def percent(confidence: float) -> str:
    """Rounded down, if at all."""
    return f"{math.floor(round(confidence * 1e8, 4)) / 1e6:.8g}%"


def certificate_from_losses(
    method: str,
    certifier: Certifier[Any],
    losses: list[int],
    forward_passes: int,
    *,
    kl: float | None,
    deltas: dict[str, float],
    simultaneous: bool,
    precision: str,
) -> Certificate:
    """`kl=None` asks for a hold-out certificate. An infinite KL gives a bound of 1, and is stored as None."""
    task = certifier.task
    if (kl is None) != task.holdout:
        raise InputError("Hold-out bounds take distinct examples, and PAC-Bayes bounds do not.")
    bounds = certifier.bounds(losses, kl or 0.0, deltas, simultaneous)
    return Certificate(
        kind=HOLD_OUT if kl is None else PAC_BAYES,
        certifier=method,
        sigma=task.sigma,
        radii=list(task.radii),
        bound=list(bounds.bound),
        sample_bound=list(bounds.sample),
        empirical=list(bounds.empirical),
        confidence=bounds.confidence,
        simultaneous=simultaneous,
        kl=kl if kl is None or math.isfinite(kl) else None,
        n=task.n,
        forward_passes=forward_passes,
        precision=precision,
        deltas=deltas,
        counts=certifier.summary(losses),
        notes=list(
            filter(None, (unreachable_note(certifier), FRESH_NOISE if certifier.classifier_votes else None))
        ),
        votes=certifier.classifier_votes,
    )
