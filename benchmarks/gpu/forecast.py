"""The hours that the paper's figures would take at the measured rates, by the planner's own count."""

from collections.abc import Iterable

from benchmarks.gpu import CHECKOUT
from benchmarks.gpu.findings import Findings
from benchmarks.gpu.report import FORECAST, TRAINING, VOTING
from benchmarks.gpu.sizes import Json, Size
from benchmarks.gpu.stand_ins import PRECISIONS
from benchmarks.gpu.timing import work_of
from pacsmooth.planning.cost.estimates import Costs
from pacsmooth.planning.cost.rates import Measured
from pacsmooth.planning.plan import PAPER_FIGURES, Plan
from pacsmooth.planning.study import Study
from pacsmooth.settings.layers import read_shipped_yaml
from pacsmooth.settings.stages import TrialSettings
from pacsmooth.store.outputs import STORE
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store

PRESETS = {"algorithm1": "paper", "sequential": "paper-fast"}


def forecast(findings: Findings, size: Size) -> None:
    costs = Costs(Store(STORE), Measured())
    paper_study = read_shipped_yaml(CHECKOUT / "config.yaml")
    plans = {method: Plan(Study(paper_study | {"preset": preset})) for method, preset in PRESETS.items()}
    rates = {(r["network"], r["work"], r["precision"]): r["passes a second"] for r in findings.rows(TRAINING)}
    rates |= {
        (r["network"], r["certifier"], r["precision"]): r["votes a second"] for r in findings.rows(VOTING)
    }

    def hours(stages: Iterable[AnyStage], precision: str = "default") -> float | None:
        """None if one of the rates was not measured."""
        total = 0.0
        for stage in stages:
            network, is_voting = size.networks[stage.data.context["name"]], stage.has(TrialSettings)
            work = stage.settings.method if is_voting else work_of(stage)
            rate = rates.get((network, work, precision if is_voting else "default"))
            if rate is None:
                return None
            total += costs.of(stage).passes / rate / 3600
        return total

    for name, figures in [*((figure, [figure]) for figure in PAPER_FIGURES), ("all", PAPER_FIGURES)]:
        jobs = {method: _heavy_stages(plan, figures) for method, plan in plans.items()}
        paper = jobs["algorithm1"]
        planned = costs.total(paper)
        row: Json = {"figure": name, "GPU jobs": len(paper), "passes": planned.passes}
        row["`plan` assumes"] = planned.gpu_seconds / 3600
        row["training and PGD"] = hours(stage for stage in paper if not stage.has(TrialSettings))
        row |= {f"{method}, {each}": hours(jobs[method], each) for method in jobs for each in PRECISIONS}
        findings.add(FORECAST, row)


def _heavy_stages(plan: Plan, figures: Iterable[str]) -> list[AnyStage]:
    stages = {stage.id: stage for figure in figures for stage in plan.figure(figure).line()}
    return [stage for stage in stages.values() if stage.row.is_heavy]
