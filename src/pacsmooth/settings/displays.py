"""The config's figures and tables. Both are displays: they show curves of runs, perhaps over a sweep."""

import re
from collections.abc import Collection
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.fields import Number, Radius, Section, Whole, shorthand_for

# Maths in captions and labels. Only a formula that the config holds is one, so names from data stay text.

# An escaped dollar sign, or what lies between two others. "$5 and $10" are prices.
_SPAN = re.compile(r"\\\$|\$\d[^$]*\$\d|(\$(?:\\.|[^$\\])+\$)")
DOLLAR = r"\$"


def formulas_in(*texts: str) -> list[str]:
    """The parts of these texts that are to be printed as they are written, each with its dollar signs."""
    # Some places print a text with its spaces as they are, and others with single ones.
    spellings = dict.fromkeys(each for text in texts for each in (text, " ".join(text.split())))
    spans = (span for text in spellings for span in _SPAN.finditer(text))
    return [span[0] for span in spans if span[0] == DOLLAR or (span[1] and _is_well_formed(span[1]))]


def split_at(text: str, known: Collection[str]) -> list[str]:
    """Plain text at the even places, and the known parts between them at the odd ones."""
    if not known:
        return [text]
    return re.split(f"({'|'.join(map(re.escape, sorted(known, key=len, reverse=True)))})", text)


def _is_well_formed(formula: str) -> bool:
    bare = re.sub(r"\\.", "", formula)
    depths = list(accumulate({"{": 1, "}": -1}.get(letter, 0) for letter in bare))
    return min(depths) == depths[-1] == 0 and not re.search("[%#&]", bare)


if TYPE_CHECKING:
    CurveName = str
else:
    CurveName = Literal[tuple(CURVES)]

# Inches across one column, and across both, of a two-column paper.
WIDTHS = {"column": 3.25, "page": 6.75}


def _width_and_height(size: Any) -> Any:
    if isinstance(size, str) and size not in WIDTHS:
        raise ValueError(f"should be {' or '.join(WIDTHS)}, a width in inches, or [width, height]")
    return size if isinstance(size, list | tuple) else (WIDTHS.get(size, size), None)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Inches = Annotated[Number, Field(ge=1.5, le=50)]
Limits = tuple[Number | None, Number | None]
Place = Literal["auto", "right", "below", "none", "upper left", "upper right", "lower left", "lower right"]


class Series(Section):
    """A run in a panel or a table. A bare name is enough."""

    run: str
    """The run, the base of the sweep, or one run that another figure's sweep makes."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Changes to it, written as in a sweep: `{prior.std: 0.01}`."""
    label: str | None = None
    """What the legend or the table calls it. Unset: its name and those changes."""
    curves: tuple[CurveName, ...] | None = None
    """Curves for this run. Unset: the figure's."""


Runs = tuple[Annotated[Series, shorthand_for("run")], ...]


class Panel(Section):
    """One set of axes."""

    title: str = ""
    """Printed above it."""
    runs: Runs = Field(min_length=1)
    """The runs that it draws."""


class Display(Section):
    caption: str = ""
    """Its caption. Here, in titles and in all labels, text between dollar signs is maths."""
    runs: Runs = ()
    """The runs that it shows."""
    curves: tuple[CurveName, ...] = Field(("bound", "empirical"), min_length=1)
    """What to show of each run."""
    sweep: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = Field(default_factory=dict)
    """Settings and their values, as in `prior.std: [0.01, 0.02]`. Each combination is a run."""
    radii: tuple[Radius, ...] = ()
    """Show only these of the certified radii."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Other words for settings, curves and runs, as in `{prior.std: width, bound: Ours}`."""
    best_of: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    """Swept settings, `run` or `all`: show only their best at each radius, with δ divided among the runs."""
    published: str | None = None
    """A CSV file of published certified accuracies, which are shown apart from the proofs."""

    @property
    def all_panels(self) -> tuple[Panel, ...]:
        return (Panel(runs=self.runs),) if self.runs else ()


class Look(Section):
    """How a figure looks."""

    size: Annotated[tuple[Inches, Inches | None], BeforeValidator(_width_and_height)] | None = None
    """`column` (3.25 inches wide), `page` (6.75), a width in inches, or `[width, height]`."""
    font: str | None = None
    """The name of an installed font, or a family such as `serif`."""
    font_size: Annotated[Number, Field(ge=4, le=40)] | None = None
    """In points."""
    xlim: Limits | None = None
    """The ends of the x axis. Either may be null."""
    ylim: Limits | Literal["auto"] | None = None
    """The ends of the y axis, or `auto` to follow the values. Unset: 0 to 1, against the radius."""
    xscale: Literal["linear", "log"] = "linear"
    """The scale of the x axis."""
    xlabel: str | None = None
    """Its label."""
    ylabel: str | None = None
    """The label of the y axis."""
    legend: Place = "auto"
    """The legend's place. `auto` is to the right, or below a narrow figure."""
    style: str | None = None
    """A matplotlib style file. The keys above win over it."""
    footer: Literal["figure", "caption"] = "figure"
    """Where to name the preset, data and confidence: under the panels, or at the end of the caption."""


class Figure(Look, Display):
    """A figure: give `runs` for one panel, or `panels`."""

    panels: tuple[Panel, ...] = Field((), max_length=8)
    """Panels, side by side."""
    x: str | None = None
    """A swept setting for the x axis, in place of the radius. It needs `radii`."""
    panels_by: str | None = None
    """A swept setting, or `radius`, whose values each get a panel. What else varies gets a colour."""
    baseline: str | dict[str, Any] | None = None
    """Draw differences: from one run, or from each run with these changes, as in `{prior.std: 0.01}`."""

    @property
    def all_panels(self) -> tuple[Panel, ...]:
        return self.panels or super().all_panels


Fact = Literal["kl", "n", "passes", "seconds"]


class Table(Display):
    """A table, with a row for each run and a column for each radius. Give `runs` or `figure`."""

    figure: str | None = None
    """Take the runs, the sweep, the radii and the labels of this figure, unless they are given here."""
    curves: tuple[CurveName, ...] = Field(("bound",), min_length=1)
    """What to show of each run."""
    columns: tuple[Fact, ...] = ()
    """More columns, out of `kl`, `n`, `passes` and `seconds`."""
    digits: Annotated[Whole, Field(ge=1, le=6)] = 3
    """Decimal places. Losses are rounded up, and accuracies down."""
    bold: bool = False
    """Make the best proof in each column bold, with δ divided among the runs."""
    size: Literal["column", "page"] = "column"
    """The width that it must fit in LaTeX. A paper with one column takes `page`."""
