"""Keep a job from holding a GPU that it cannot use, while it does long work on the CPU."""

import os

from pacsmooth.jobs.bad_card import BadCardError, retry_gets_another_card
from pacsmooth.nets.cuda import gpu_problem, has_bad_card
from pacsmooth.planning.cost.estimates import CostEstimator, threads
from pacsmooth.planning.cost.rates import MeasuredRates
from pacsmooth.planning.cost.work import runs_on_gpu
from pacsmooth.runtime.console import format_duration
from pacsmooth.runtime.errors import InputError
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store


def refuse_unusable_gpu(store: Store, stage: AnyStage) -> None:
    """Raise InputError if the stage should run on a GPU that does not work, and would take long on the CPU.

    Short work goes on with the CPU, unless the card has failed and a retry can get another card.
    """
    if os.environ.get("PACSMOOTH_DEVICE") == "cpu" or not runs_on_gpu(stage) or not gpu_problem():
        return
    costs = CostEstimator(store, MeasuredRates())
    if has_bad_card() and (retry_gets_another_card() or costs.needs_gpu(stage)):
        raise BadCardError(f"{gpu_problem()} To run on the CPU anyway, set PACSMOOTH_DEVICE=cpu.")
    if costs.needs_gpu(stage):
        seconds = costs.of(stage).core_seconds / threads(stage)
        raise InputError(
            f"{stage.id} would take about {format_duration(seconds)} without a GPU. {gpu_problem()} "
            "To run it on the CPU anyway, set PACSMOOTH_DEVICE=cpu."
        )
