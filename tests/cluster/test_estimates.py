"""The table of estimates in docs/cluster.md is what the code computes."""

from studies import assumed_costs

from pacsmooth.bundle import BUNDLE
from pacsmooth.planning.plan import PAPER_FIGURES, Plan
from pacsmooth.planning.study import Study


def stages(plan, figures):
    return {stage.id: stage for name in figures for stage in plan.figure(name).line()}.values()


def row(title, figures, plans):
    cells = [title]
    for plan in plans:
        total = assumed_costs().total(stages(plan, figures))
        jobs = sum(stage.row.is_heavy for stage in stages(plan, figures))
        hours = total.gpu_seconds / 3600
        cells += [f"{jobs:,}", f"{total.passes:.1e}".replace("e+0", "e").replace("e+", "e")]
        cells += [f"{hours:,.{int(hours < 10)}f}"]
    return f"| {' | '.join(cells)} |"


def table():
    plans = [Plan(Study({"preset": preset})) for preset in ("paper", "paper-fast")]
    rows = [row(name.removeprefix("fig"), [name], plans) for name in PAPER_FIGURES]
    return "\n".join([*rows, row("all nine", PAPER_FIGURES, plans)])


def test_the_documented_estimates_are_current():
    expected = table()
    assert expected in (BUNDLE / "docs/cluster.md").read_text(), f"The rows should be:\n{expected}"
