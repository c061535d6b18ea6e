"""The report on one figure."""

import re
from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.figures.figure import draw_figure, figure_caption, panel_titles
from pacsmooth.figures.labels import label_for
from pacsmooth.figures.points import display_points
from pacsmooth.figures.style import Drawing
from pacsmooth.figures.tables import format_mean
from pacsmooth.reports.blocks import Block, heading, paragraphs, picture, table
from pacsmooth.reports.claims import CLAIMS, checks_table
from pacsmooth.reports.run import Report, format_kl
from pacsmooth.reports.verdicts import AttackResult, Result
from pacsmooth.runs.folder import read_run_certificate
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.fields import format_setting
from pacsmooth.settings.stages import CUSTOM_PRESET, FigureSettings
from pacsmooth.steps.counts import attack_errors
from pacsmooth.store.artifacts import ancestor_diverged as has_diverged
from pacsmooth.store.run import runs_of

SCALE_CAVEAT = (
    "The verdicts are about these runs alone. A claim that fails with smaller networks, shorter schedules or "
    "other data does not refute the paper, and one that holds does not confirm its numbers."
)


class FigureReport(Report[FigureSettings]):
    """The report on one figure: its picture, its numbers, its runs and the paper's claims about it."""

    @cached_property
    def certificates(self) -> list[Certificate]:
        """Each shown run's own certificate, without the loosening that makes several hold at once."""
        return [read_run_certificate(self.store, run) for run in runs_of(self.stage)]

    @cached_property
    def results(self) -> list[Result]:
        """The certificates of the figure's runs, followed by the results of the attacks that it shows."""
        return [*self.certificates, *self._attack_results()]

    @cached_property
    def points(self) -> pd.DataFrame:
        """The figure's numbers, with a row for each point under each seed."""
        return display_points(self.store, self.stage)

    def frame(self) -> pd.DataFrame:
        """Return a DataFrame with a row for each point under each seed, as in the figure's CSV file."""
        return self.points.copy()

    def plot(self) -> Drawing:
        """Return the figure as a matplotlib figure."""
        return draw_figure(self.store, self.stage)[0]

    def figure(self, level: int = 1) -> Block:
        """Show the figure under a heading of this level, with its caption and a note on any diverged runs."""
        drawing, points = draw_figure(self.store, self.stage)
        name, caption = self.stage.settings.name, figure_caption(self.store, self.stage, drawing, points)
        diverged = ", ".join(points.loc[points["diverged"].astype(bool), "run"].unique())
        note = f"Training diverged in {diverged}. A diverged run has a bound of 1. Lower its learning rate."
        return (
            heading(re.sub(r"^fig(\d+)$", r"Figure \1", name), level)
            + paragraphs(caption, style="lead" if level == 1 else "")
            + picture(drawing, caption or name)
            + paragraphs(note if diverged else "", style="note")
        )

    def numbers(self) -> Block:
        """Show the figure's numbers as a table for each panel and curve, with a column for each series.

        A panel with a single series gets one table, with a column for each curve.
        """
        shown, x = Block(), self.stage.settings.x
        x_label = label_for(x or "radius", self.stage.settings.labels)
        for number, title in enumerate(panel_titles(self.stage.settings, self.points), 1):
            points = self.points[self.points["panel"] == number]
            points = points.assign(position=points[x or "radius"].map(format_setting))
            shown += heading(title, 3) if title else Block()
            if points["series"].nunique() == 1:
                shown += _numbers_table(x_label, points, points["curve"].map(self._curve_title))
                continue
            for curve, rows in points.groupby("curve", sort=False):
                shown += heading(self._curve_title(str(curve)), 4) + _numbers_table(
                    x_label, rows, rows["series"]
                )
        return shown

    def claims(self) -> Block:
        """Return HTML with the checks of the paper's claims that this figure's runs suffice for.

        It is empty if a run has the preset for a user's own study, whose figures are not the paper's.
        """
        settings, shown = self.stage.settings, Block()
        if any(repeat.preset == CUSTOM_PRESET for repeat in settings.repeats):
            return shown  # A study of one's own has a fig1 too.
        for claim in CLAIMS:
            if checks := [each for each in claim.checks({settings.name: self.results}) if each.estimate]:
                shown += heading(claim.statement, 3) + table(checks_table(checks), "words")
        title = heading("The paper's claims") + paragraphs(SCALE_CAVEAT, style="note")
        return title + shown if shown.markup else shown

    def runs(self) -> Block:
        """Return an HTML table of the figure's runs, followed by their certificates' notes.

        A row has the preset of settings, data, seed, number of examples in the bound, KL and forward passes.
        """
        certificates = {each.run: each for each in self.certificates}
        rows = []
        for repeat in self.stage.settings.repeats:
            row = {"Run": repeat.run, "Preset": repeat.preset, "Data": repeat.data, "Seed": repeat.seed}
            if each := certificates.get(repeat.run):  # A run that is only attacked has no certificate.
                row |= {"n": f"{each.n:,}", "KL": format_kl(each), "Passes": f"{each.forward_passes:,}"}
            rows.append(row)
        notes = dict.fromkeys(note for each in self.certificates for note in each.notes)
        listed = pd.DataFrame(rows).drop_duplicates().fillna("–")
        return table(listed, "words") + paragraphs(*notes, style="note")

    def _attack_results(self) -> Iterator[AttackResult]:
        """Yield the result of the unsmoothed PGD attack on each run whose `pgd` curve the figure shows."""
        lines = self.stage.settings.lines
        for repeat in (repeat for line in lines if line.curve == "pgd" for repeat in line.seeds):
            shards = [self.store.stage(each) for each in repeat.stages]
            if errors := attack_errors(self.store, shards):
                trained = shards[0].weights.stored | {"seed": repeat.seed}
                yield AttackResult(repeat.run, trained, has_diverged(self.store, shards[0]), **errors)

    def _curve_title(self, curve: str) -> str:
        """Return the heading for a curve's numbers, which says if they are differences or published."""
        if curve not in CURVES:
            return "Published estimates"
        return CURVES[curve].label + (", less the baseline's" if self.stage.settings.baseline else "")


def _numbers_table(x_label: str, points: pd.DataFrame, columns: "pd.Series[str]") -> Block:
    """Return an HTML table of the points, with a row for each x value in their column `position`.

    `columns` gives, for each point, the title of the table's column that it goes in. `x_label` is the title
    of the first column.
    """
    cells = points.assign(column=columns).groupby(["position", "column"]).apply(_format_points)
    wide = cells.unstack().loc[points["position"].unique(), columns.unique()].fillna("–")
    wide.insert(0, x_label, list(wide.index), allow_duplicates=True)
    return table(wide)


def _format_points(points: pd.DataFrame) -> str:
    """Return a table cell's text for these points, one a seed: their mean value, and its range over seeds.

    A run that was picked as the best is named. A difference from a baseline is shown with its 95% interval
    instead, and another paper's value alone.
    """
    first, values = points.iloc[0], points["value"].tolist()
    if "baseline" in points:
        return f"{first['value']:z.4f} ({first['low']:z.4f} to {first['high']:z.4f})"
    if first["curve"] not in CURVES:
        return format_setting(values[0])
    mean, low, high = (
        format_mean(each, first["curve"], 4) for each in (values, [min(values)], [max(values)])
    )
    text = f"{mean} ({low} to {high})" if len(values) > 1 else mean
    return text if pd.isna(first.get("winner")) else f"{text}, won by {first['winner']}"
