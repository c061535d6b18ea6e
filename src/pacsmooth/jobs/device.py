"""No job holds a GPU that it cannot use while it does long work on the CPU."""

import os

from pacsmooth.nets.cuda import gpu_problem
from pacsmooth.planning.cost import Costs, threads
from pacsmooth.planning.rates import Measured
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.progress import duration
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store


def refuse_long_work_on_cpu(store: Store, stage: AnyStage) -> None:
    costs = Costs(store, Measured())
    if os.environ.get("PACSMOOTH_DEVICE") != "cpu" and costs.needs_gpu(stage) and (problem := gpu_problem()):
        seconds = costs.of(stage).core_seconds / threads(stage)
        raise InputError(
            f"{stage.id} would take about {duration(seconds)} without a GPU. {problem} "
            "To run it on the CPU anyway, set PACSMOOTH_DEVICE=cpu."
        )
