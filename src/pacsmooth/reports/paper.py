"""The report on the whole paper."""

from functools import cached_property

import pandas as pd

from pacsmooth.reports.blocks import Block, facts, folded, heading, paragraphs, table
from pacsmooth.reports.claims import CLAIMS, checks_table, claims_table
from pacsmooth.reports.figure import SCALE, FigureReport
from pacsmooth.reports.run import Report
from pacsmooth.reports.verdicts import FAILS, HOLDS, INCONCLUSIVE, Figures, deciding
from pacsmooth.settings.stages import ReportSettings
from pacsmooth.store.run import figures_of

FEW_DRAWS = (
    "The trials of algorithm1 share their weight draws, so its intervals count only the draws and are wide. "
    "The preset paper-fast reuses the trained models, and settles closer comparisons."
)
ONE_SEED = "Runs with one seed show the error of sampling trials, but not the luck of training."


class PaperReport(Report[ReportSettings]):
    @cached_property
    def parts(self) -> list[FigureReport]:
        return [FigureReport(self.store, figure) for figure in figures_of(self.stage)]

    @cached_property
    def results(self) -> Figures:
        return {part.stage.settings.name: part.results for part in self.parts}

    def claims_table(self) -> pd.DataFrame:
        return claims_table(self.results)

    def summary(self) -> Block:
        verdicts = list(self.claims_table()["Verdict"])
        counts = ", ".join(f"{name}: {verdicts.count(name)}" for name in (HOLDS, FAILS, INCONCLUSIVE))
        runs = [each for part in self.parts for each in part.certificates]
        about = {
            "Preset": [each.preset for each in runs],
            "Data": [each.data for each in runs],
            "Networks": [each.settings["model"] for each in runs],
            "Certifier": [each.certifier for each in runs],
            "Seeds": [str(each.settings["seed"]) for each in runs],
        }
        notes = [FEW_DRAWS] if any("weight_draws" in each.counts for each in runs) else []
        if len({*about["Seeds"]}) == 1:
            notes.append(ONE_SEED)
        return (
            paragraphs(
                f"Verdicts on the paper's {len(verdicts)} claims. {counts.capitalize()}.", style="lead"
            )
            + facts({name: ", ".join(dict.fromkeys(values)) or "none" for name, values in about.items()})
            + paragraphs(SCALE, *notes, style="note")
        )

    def claims(self) -> Block:
        return table(self.claims_table().drop(columns="Rule"), "words")

    def rules(self) -> Block:
        shown = Block()
        for claim in CLAIMS:
            checks = claim.checks(self.results)
            shown += heading(f"{claim.statement}: {deciding(checks).verdict}", 3) + paragraphs(claim.rule)
            shown += folded("Checks", table(checks_table(checks), "words"))
        return shown

    def figures(self) -> Block:
        if not self.parts:
            return paragraphs("The config has none of the figures fig1 to fig9.")
        drawn = (part.figure(3) + folded("Runs", part.runs()) for part in self.parts)
        return sum(drawn, Block())
