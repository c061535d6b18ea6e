"""The config's figures, tables and reports, and the maths in their captions and labels.

Figures and tables are both displays: they show curves of runs, perhaps over a sweep. Only a formula that the
config itself holds is set as maths, so names that come from the data stay plain text.
"""

import re
from collections.abc import Collection
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.fields import Arguments, Names, Number, Radius, Section, Whole, shorthand_for

# This matches an escaped dollar sign, or a formula between two dollar signs. "$5 and $10" are prices.
_MATH_SPAN = re.compile(r"\\\$|\$\d[^$]*\$\d|(\$(?:\\.|[^$\\])+\$)")
ESCAPED_DOLLAR = r"\$"

# These are the inches across one column, and across both, of a two-column paper.
PAPER_WIDTHS = {"column": 3.25, "page": 6.75}

if TYPE_CHECKING:
    CurveName = str
else:
    CurveName = Literal[tuple(CURVES)]


def _width_and_height(size: Any) -> Any:
    """Return a figure's size as (width, height) in inches. A lone or named width gets the height None."""
    if isinstance(size, str) and size not in PAPER_WIDTHS:
        raise ValueError(f"should be {' or '.join(PAPER_WIDTHS)}, a width in inches, or [width, height]")
    return size if isinstance(size, list | tuple) else (PAPER_WIDTHS.get(size, size), None)


def _string_to_list(value: Any) -> Any:
    """Return a single string as a list of one, and any other value unchanged."""
    return [value] if isinstance(value, str) else value


Inches = Annotated[Number, Field(ge=1.5, le=50)]
Limits = tuple[Number | None, Number | None]
LegendPlace = Literal[
    "auto", "right", "below", "none", "upper left", "upper right", "lower left", "lower right"
]


class Series(Section):
    """A run in a panel or a table. A bare name is enough."""

    run: str
    """The run to show, from which any sweep starts. It may be a run that another figure's sweep makes."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Changes to the run's settings, written as in a sweep: `{prior.std: 0.01}`."""
    label: str | None = None
    """What the legend or the table calls the run. Unset: its name and its changed `settings`."""
    curves: tuple[CurveName, ...] | None = None
    """Curves for this run. Unset: the figure's."""


Runs = tuple[Annotated[Series, shorthand_for("run")], ...]


class Panel(Section):
    """One set of axes."""

    title: str = ""
    """The title above the panel."""
    runs: Runs = Field(min_length=1)
    """The runs that the panel draws."""


class Display(Section):
    """The settings that a figure and a table have in common."""

    caption: str = ""
    """The caption. In captions, titles and all labels, text between dollar signs is maths."""
    runs: Runs = ()
    """The runs to show."""
    curves: tuple[CurveName, ...] = Field(("bound", "empirical"), min_length=1)
    """What to show of each run."""
    sweep: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = Field(default_factory=dict)
    """Settings and their values, as in `prior.std: [0.01, 0.02]`. Each combination is a run."""
    radii: tuple[Radius, ...] = ()
    """Show only these of the certified radii."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels to print for settings, curves and runs, as in `{prior.std: width, bound: Ours}`."""
    best_of: Annotated[tuple[str, ...], BeforeValidator(_string_to_list)] = ()
    """At each radius, show only the best over these swept settings, `run` or `all`. The runs share δ."""
    published: str | None = None
    """A CSV file of published certified accuracies, which are shown apart from the proofs."""

    @property
    def all_panels(self) -> tuple[Panel, ...]:
        """Return one panel that holds all the `runs`, or no panel if there are no runs."""
        return (Panel(runs=self.runs),) if self.runs else ()


class Appearance(Section):
    """The settings for a figure's appearance: its size, fonts, axes and legend."""

    size: Annotated[tuple[Inches, Inches | None], BeforeValidator(_width_and_height)] | None = None
    """`column` (3.25 inches wide), `page` (6.75), a width in inches, or `[width, height]`."""
    font: str | None = None
    """The name of an installed font, or a family such as `serif`."""
    font_size: Annotated[Number, Field(ge=4, le=40)] | None = None
    """The font's size, in points."""
    xlim: Limits | None = None
    """The ends of the x axis. Either may be null."""
    ylim: Limits | Literal["auto"] | None = None
    """The ends of the y axis, or `auto` to fit the values. Unset: 0 to 1 if they fill most of that."""
    xscale: Literal["linear", "log"] = "linear"
    """The scale of the x axis."""
    xlabel: str | None = None
    """The label of the x axis."""
    ylabel: str | None = None
    """The label of the y axis."""
    legend: LegendPlace = "auto"
    """The legend's place. `auto` is to the right, or below a narrow figure."""
    bands: bool | None = None
    """Shade the sampling intervals and the seeds' range. Unset: for differences, or up to two runs."""
    style: str | None = None
    """A matplotlib style file. The other keys of the figure override it."""
    footer: Literal["figure", "caption"] = "figure"
    """Where to name the preset, data and confidence: under the panels, or at the end of the caption."""


class Figure(Appearance, Display):
    """A figure: give `runs` for one panel, or `panels`."""

    panels: tuple[Panel, ...] = Field((), max_length=8)
    """Panels, side by side."""
    x: str | None = None
    """A swept setting for the x axis, in place of the radius. It needs `radii`."""
    panels_by: str | None = None
    """A swept setting, `radius` or `curve`, whose values each get a panel. All else gets colours."""
    baseline: str | dict[str, Any] | None = None
    """Draw each curve minus this run's, or minus its own under changes such as `{prior.std: 0.01}`."""

    @property
    def all_panels(self) -> tuple[Panel, ...]:
        """Return the figure's `panels`, or if it lists none, one panel that holds its `runs`."""
        return self.panels or super().all_panels


ExtraColumn = Literal["kl", "n", "passes", "seconds"]


class Table(Display):
    """A table, with a row for each run and a column for each radius. Give `runs` or `figure`."""

    figure: str | None = None
    """Take the runs, the sweep, the radii and the labels of this figure, unless they are given here."""
    curves: tuple[CurveName, ...] = Field(("bound",), min_length=1)
    """What to show of each run."""
    columns: tuple[ExtraColumn, ...] = ()
    """More columns, out of `kl`, `n`, `passes` and `seconds`."""
    digits: Annotated[Whole, Field(ge=1, le=6)] = 3
    """Decimal places. Losses are rounded up, and accuracies down."""
    bold: bool = False
    """Print the best proven value in each column in bold, with δ divided among the runs."""
    size: Literal["column", "page"] = "column"
    """The width that the table must fit in LaTeX. A paper with one column takes `page`."""


class Report(Section):
    """A notebook of your own, which papermill executes. It runs again when it or what it reads changes."""

    notebook: str
    """The .ipynb file."""
    run: str | None = None
    """A run to build first. The notebook gets its name as the parameter `run`."""
    runs: Names = ()
    """Runs to build first. The notebook gets their names as the parameter `runs`."""
    figure: str | None = None
    """A figure to build first, with its runs. The notebook gets its name as the parameter `figure`."""
    files: Names = ()
    """Other files that the notebook reads or imports. A rule of your own may make them."""
    parameters: Arguments = Field(default_factory=dict)
    """Further parameters for the notebook."""


def formulas_in(*texts: str) -> list[str]:
    """Return the well-formed `$…$` formulas and the escaped dollar signs in these texts.

    They are to be printed as they are written, so each formula keeps its dollar signs.
    """
    # Some places print a text with its spaces as they are, and others with single ones.
    spellings = dict.fromkeys(each for text in texts for each in (text, " ".join(text.split())))
    spans = (span for text in spellings for span in _MATH_SPAN.finditer(text))
    return [span[0] for span in spans if span[0] == ESCAPED_DOLLAR or (span[1] and _is_well_formed(span[1]))]


def split_keeping_separators(text: str, separators: Collection[str]) -> list[str]:
    """Split the text at each of the `separators`, and keep them, preferring the longest where several match.

    The result has the plain text at its even indices, and the separators at its odd ones.
    """
    if not separators:
        return [text]
    return re.split(f"({'|'.join(map(re.escape, sorted(separators, key=len, reverse=True)))})", text)


def _is_well_formed(formula: str) -> bool:
    """Return whether the formula's braces balance, and it has no unescaped %, # or &."""
    bare = re.sub(r"\\.", "", formula)
    depths = list(accumulate({"{": 1, "}": -1}.get(letter, 0) for letter in bare))
    return min(depths) == depths[-1] == 0 and not re.search("[%#&]", bare)
