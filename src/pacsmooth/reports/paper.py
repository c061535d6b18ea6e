"""The report on the whole paper."""

from functools import cached_property

import pandas as pd

from pacsmooth.reports.blocks import Block, facts, folded, heading, paragraphs, table
from pacsmooth.reports.claims import CLAIMS, checks_table, claims_table
from pacsmooth.reports.figure import SCALE_CAVEAT, FigureReport
from pacsmooth.reports.run import Report
from pacsmooth.reports.verdicts import FAILS, HOLDS, INCONCLUSIVE, ResultsByFigure, deciding_check
from pacsmooth.settings.stages import ReportSettings
from pacsmooth.store.run import figures_of

_FEW_DRAWS_NOTE = (
    "The trials of algorithm1 share their weight draws, so its intervals count only the draws and are wide. "
    "The preset paper-fast reuses the trained models, and settles closer comparisons."
)
_ONE_SEED_NOTE = "Runs with one seed show the error of sampling trials, but not the luck of training."


class PaperReport(Report[ReportSettings]):
    """The report that judges the paper's claims on those of the figures fig1 to fig9 that the config has."""

    @cached_property
    def figure_reports(self) -> list[FigureReport]:
        """The report on each of the paper's figures that the config has."""
        return [FigureReport(self.store, figure) for figure in figures_of(self.stage)]

    @cached_property
    def results(self) -> ResultsByFigure:
        """The certificates and attack results of each figure's runs, by the figure's name."""
        return {report.stage.settings.name: report.results for report in self.figure_reports}

    def claims_table(self) -> pd.DataFrame:
        """Return a DataFrame with a row for each claim: its verdict, its deciding check and its rule."""
        return claims_table(self.results)

    def summary(self) -> Block:
        """Show how many claims got each verdict, what runs they were judged on, and the caveats."""
        verdicts = list(self.claims_table()["Verdict"])
        counts = ", ".join(f"{name}: {verdicts.count(name)}" for name in (HOLDS, FAILS, INCONCLUSIVE))
        certificates = [each for report in self.figure_reports for each in report.certificates]
        about = {
            "Preset": [each.preset for each in certificates],
            "Data": [each.data for each in certificates],
            "Networks": [each.settings["model"] for each in certificates],
            "Certifier": [each.certifier for each in certificates],
            "Seeds": [str(each.settings["seed"]) for each in certificates],
        }
        notes = [_FEW_DRAWS_NOTE] if any("weight_draws" in each.counts for each in certificates) else []
        if len({*about["Seeds"]}) == 1:
            notes.append(_ONE_SEED_NOTE)
        return (
            paragraphs(
                f"Verdicts on the paper's {len(verdicts)} claims. {counts.capitalize()}.", style="lead"
            )
            + facts({name: ", ".join(dict.fromkeys(values)) or "none" for name, values in about.items()})
            + paragraphs(SCALE_CAVEAT, *notes, style="note")
        )

    def claims(self) -> Block:
        """Show a table of the verdict on each claim, with the check that decides it."""
        return table(self.claims_table().drop(columns="Rule"), "words")

    def rules(self) -> Block:
        """Show each claim with its verdict, its rule and all its checks."""
        shown = Block()
        for claim in CLAIMS:
            checks = claim.checks(self.results)
            shown += heading(f"{claim.statement}: {deciding_check(checks).verdict}", 3)
            shown += paragraphs(claim.rule) + folded("Checks", table(checks_table(checks), "words"))
        return shown

    def figures(self) -> Block:
        """Show each figure with its caption and its runs."""
        if not self.figure_reports:
            return paragraphs("The config has none of the figures fig1 to fig9.")
        drawn = (report.figure(3) + folded("Runs", report.runs()) for report in self.figure_reports)
        return sum(drawn, Block())
