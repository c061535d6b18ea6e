"""The table of estimates in docs/cluster.md is what the code computes."""

from studies import assumed_costs

from pacsmooth.bundle import BUNDLE
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import PAPER_FIGURES, Study

STUDIES = [Study({"preset": preset}) for preset in ("paper", "paper-fast")]


def stages_of(plan, figures):
    """Return all the stages that these figures need, each stage once."""
    return {stage.id: stage for name in figures for stage in plan.figure(name).with_ancestors()}.values()


def markdown_row(title, figures):
    """Return the table's row with the figures' GPU jobs, forward passes and GPU-hours under each preset."""
    cells = [title]
    for study in STUDIES:
        plan = Plan(study, targets=[("figure", name) for name in figures], has_gpu=True)
        total = assumed_costs().total(stages_of(plan, figures))
        jobs = sum(stage.kind_info.is_heavy for stage in stages_of(plan, figures))
        hours = total.gpu_seconds / 3600
        cells += [f"{jobs:,}", f"{total.passes:.1e}".replace("e+0", "e").replace("e+", "e")]
        cells += [f"{hours:,.{int(hours < 10)}f}"]
    return f"| {' | '.join(cells)} |"


def expected_table():
    """Return the Markdown rows that the table of estimates in docs/cluster.md should have."""
    rows = [markdown_row(name.removeprefix("fig"), [name]) for name in PAPER_FIGURES]
    return "\n".join([*rows, markdown_row("all nine", PAPER_FIGURES)])


def test_the_documented_estimates_are_current():
    expected = expected_table()
    assert expected in (BUNDLE / "docs/cluster.md").read_text(), f"The rows should be:\n{expected}"
