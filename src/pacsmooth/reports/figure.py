"""The report on one figure."""

import re
from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.figures.curves import word_for
from pacsmooth.figures.figure import caption_of, draw_figure, panel_titles
from pacsmooth.figures.points import display_points
from pacsmooth.figures.style import Drawing
from pacsmooth.figures.tables import printed
from pacsmooth.reports.blocks import Block, heading, paragraphs, picture, table
from pacsmooth.reports.claims import CLAIMS, checks_table
from pacsmooth.reports.run import Report, show_kl
from pacsmooth.reports.verdicts import Attacked, Result
from pacsmooth.runs.folder import run_certificate
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.fields import format_setting
from pacsmooth.settings.stages import CUSTOM, FigureSettings
from pacsmooth.steps.counts import attack_errors
from pacsmooth.store.artifacts import diverged as has_diverged
from pacsmooth.store.run import runs_of

SCALE = (
    "The verdicts are about these runs alone. A claim that fails with smaller networks, shorter schedules or "
    "other data does not refute the paper, and one that holds does not confirm its numbers."
)


class FigureReport(Report[FigureSettings]):
    @cached_property
    def certificates(self) -> list[Certificate]:
        return [run_certificate(self.store, run) for run in runs_of(self.stage)]

    @cached_property
    def results(self) -> list[Result]:
        return [*self.certificates, *self._attacked()]

    @cached_property
    def points(self) -> pd.DataFrame:
        return display_points(self.store, self.stage)

    def frame(self) -> pd.DataFrame:
        """A row for each point under each seed, as in the figure's CSV file."""
        return self.points.copy()

    def plot(self) -> Drawing:
        return draw_figure(self.store, self.stage)[0]

    def figure(self, level: int = 1) -> Block:
        drawn, points = draw_figure(self.store, self.stage)
        name, caption = self.stage.settings.name, caption_of(self.store, self.stage, points)
        diverged = ", ".join(points.loc[points["diverged"].astype(bool), "run"].unique())
        note = f"Training diverged in {diverged}. A diverged run has a bound of 1. Lower its learning rate."
        return (
            heading(re.sub(r"^fig(\d+)$", r"Figure \1", name), level)
            + paragraphs(caption, style="lead" if level == 1 else "")
            + picture(drawn, caption or name)
            + paragraphs(note if diverged else "", style="note")
        )

    def numbers(self) -> Block:
        """A table for each panel and curve, with a column for each series."""
        shown, x = Block(), self.stage.settings.x
        along = word_for(x or "radius", self.stage.settings.labels)
        for number, title in enumerate(panel_titles(self.stage.settings, self.points), 1):
            points = self.points[self.points["panel"] == number]
            points = points.assign(position=points[x or "radius"].map(format_setting))
            shown += heading(title, 3) if title else Block()
            if points["series"].nunique() == 1:
                shown += _along(along, points, points["curve"].map(self._title))
                continue
            for curve, rows in points.groupby("curve", sort=False):
                shown += heading(self._title(str(curve)), 4) + _along(along, rows, rows["series"])
        return shown

    def claims(self) -> Block:
        """The checks of the paper's claims that this figure answers alone."""
        settings, shown = self.stage.settings, Block()
        if any(repeat.preset == CUSTOM for repeat in settings.repeats):
            return shown  # A study of one's own has a fig1 too.
        for claim in CLAIMS:
            if checks := [each for each in claim.checks({settings.name: self.results}) if each.estimate]:
                shown += heading(claim.statement, 3) + table(checks_table(checks), "words")
        title = heading("The paper's claims") + paragraphs(SCALE, style="note")
        return title + shown if shown.markup else shown

    def runs(self) -> Block:
        certificates = {each.run: each for each in self.certificates}
        rows = []
        for repeat in self.stage.settings.repeats:
            row = {"Run": repeat.run, "Preset": repeat.preset, "Data": repeat.data, "Seed": repeat.seed}
            each = certificates.get(repeat.run)
            if each:  # A run that is only attacked has no certificate.
                row |= {"n": f"{each.n:,}", "KL": show_kl(each), "Passes": f"{each.forward_passes:,}"}
            rows.append(row)
        notes = dict.fromkeys(note for each in self.certificates for note in each.notes)
        listed = pd.DataFrame(rows).drop_duplicates().fillna("–")
        return table(listed, "words") + paragraphs(*notes, style="note")

    def _attacked(self) -> Iterator[Attacked]:
        lines = self.stage.settings.lines
        for repeat in (repeat for line in lines if line.curve == "pgd" for repeat in line.seeds):
            shards = [self.store.stage(each) for each in repeat.stages]
            if errors := attack_errors(self.store, shards):
                trained = shards[0].weights.stored | {"seed": repeat.seed}
                yield Attacked(repeat.run, trained, has_diverged(self.store, shards[0]), **errors)

    def _title(self, curve: str) -> str:
        if curve not in CURVES:
            return "Published estimates"
        return (
            f"{CURVES[curve].label}, less the baseline's"
            if self.stage.settings.baseline
            else CURVES[curve].label
        )


def _along(name: str, points: pd.DataFrame, columns: "pd.Series[str]") -> Block:
    cells = points.assign(column=columns).groupby(["position", "column"]).apply(_cell)
    wide = cells.unstack().loc[points["position"].unique(), columns.unique()].fillna("–")
    wide.insert(0, name, list(wide.index), allow_duplicates=True)
    return table(wide)


def _cell(points: pd.DataFrame) -> str:
    """A difference with its interval, or else the mean over the seeds with their range and any winner."""
    first, values = points.iloc[0], points["value"].tolist()
    if "baseline" in points:
        return f"{first['value']:z.4f} ({first['low']:z.4f} to {first['high']:z.4f})"
    if first["curve"] not in CURVES:
        return format_setting(values[0])
    mean, low, high = (printed(each, first["curve"], 4) for each in (values, [min(values)], [max(values)]))
    text = f"{mean} ({low} to {high})" if len(values) > 1 else mean
    return text if pd.isna(first.get("winner")) else f"{text}, won by {first['winner']}"
