"""What is about to run and what it costs, in words."""

from collections.abc import Mapping
from typing import Any

from pacsmooth.planning.cost.estimates import Costs
from pacsmooth.planning.cost.guard import cpu_cores
from pacsmooth.planning.cost.placement import runs_on_gpu
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.state import Completion
from pacsmooth.planning.study import Study
from pacsmooth.runtime.progress import duration
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage

SLOW_PRESETS = ("paper", "paper-text")


def summary(
    config: Mapping[str, Any], status: Completion, costs: Costs, stages: list[AnyStage], cores: int | None
) -> str:
    """`stages` are those still to run. `cores` is None on a cluster."""

    def work(stages: list[AnyStage]) -> str:
        total, heavy = costs.total(stages), sum(map(runs_on_gpu, stages))
        on_cpu = f"{duration(costs.cpu_seconds(stages, cores))} on {cpu_cores(cores)}, or " if cores else ""
        return (
            f"{len(stages):,} jobs, {heavy:,} of them for a GPU, and {total.passes:.2g} forward passes; "
            f"about {on_cpu}{_gpu_time(total.gpu_seconds)}."
        )

    lines = [f"In all: {work(stages)}"]
    if config.get("preset", "paper") in SLOW_PRESETS:
        plan, named = Plan(Study({**config, "preset": "paper-fast"})), filter(outputs.is_named, stages)
        fast = status.still_to_run([plan.named(stage.kind, outputs.name_of(stage)) for stage in named])
        if fast and costs.total(fast).passes < costs.total(stages).passes:
            lines.append(f"With preset=paper-fast: {work(fast)}")
    if heavy := list(filter(runs_on_gpu, stages)):
        timed = costs.measured.covers(heavy, "gpu")
        lines.append(
            f"These are estimates, from {'rates that a preflight measured' if timed else 'an assumed GPU'}."
        )
    return "\n".join(lines)


def _gpu_time(seconds: float) -> str:
    hours = seconds / 3600
    return f"{hours:,.1f} GPU-hours" if hours >= 0.1 else f"{duration(seconds)} on a GPU"
