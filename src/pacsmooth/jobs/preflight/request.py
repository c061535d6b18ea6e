"""Decide when a preflight job is due, which stages it tries, and which resources it asks for."""

import os

from pacsmooth.fingerprints.digests import CACHE_FOLDER
from pacsmooth.planning.cost.estimates import LONGEST_JOB_MINUTES, CostEstimator, megabytes
from pacsmooth.planning.cost.rates import activity_of, network_key
from pacsmooth.planning.cost.work import runs_on_gpu
from pacsmooth.runtime.files import read_json, write_json
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store

# These files belong to one working folder. The rates are shared, like the store.
REQUEST_FILE, PASSED_MARKER = CACHE_FOLDER / "preflight.json", CACHE_FOLDER / "preflight-passed"
# Nearly all this time is for loading, tracing and converting a large network. The timing takes seconds.
_START_MINUTES, _MINUTES_PER_NETWORK, _MINUTES_PER_ACTIVITY = 10, 5, 2


class PreflightRequest:
    """A request names the `stages` that a preflight tries: the longest for each network and activity.

    The preflight `is_due` if one of those stages has no measured rate on a device that will do for it.
    """

    def __init__(self, costs: CostEstimator, heavy: list[AnyStage], on_cluster: bool) -> None:
        """Choose the `stages` for a short job to try and time before the long jobs, and whether it `is_due`.

        Of `heavy`, the stages that train, certify or attack, it takes the longest for each network and kind
        of work. It is due if `costs` lacks a timing for one. If `on_cluster`, work that needs a GPU needs a
        GPU's timing.
        """
        by_length = sorted(heavy, key=lambda stage: costs.of(stage).passes)
        self.stages = list({(network_key(stage), activity_of(stage)): stage for stage in by_length}.values())
        self._environment, self._on_cluster = costs.measured.environment, on_cluster
        # Small work may have passed without a GPU. That does not clear large work.
        wants_gpu = on_cluster and os.environ.get("PACSMOOTH_DEVICE") != "cpu"

        def is_measured(stage: AnyStage) -> bool:
            """Return whether the stage has been timed: on a GPU if it needs one, and else on any device."""
            needs_gpu = wants_gpu and runs_on_gpu(stage) and costs.needs_gpu(stage)
            devices = ["gpu"] if needs_gpu else ["gpu", "cpu"]
            return any(costs.measured.covers([stage], device) for device in devices)

        self.is_due = not all(map(is_measured, self.stages))

    def write(self) -> None:
        """Write the JSON file that tells a short job, which checks and times a device, what stages to try."""
        stages = [stage.id for stage in self.stages]
        write_json(
            REQUEST_FILE, {"environment": self._environment, "on_cluster": self._on_cluster, "stages": stages}
        )


def requested_stages(store: Store) -> list[AnyStage]:
    """Return the stages that the preflight's request file names."""
    return [store.stage(each) for each in read_json(REQUEST_FILE)["stages"]]


def resources(stages: list[AnyStage], attempt: int) -> dict[str, int]:
    """Return the `gpu`, `mem_mb` and `runtime` in minutes that a preflight job for these stages asks for."""
    networks = set(map(network_key, stages))
    minutes = _START_MINUTES + _MINUTES_PER_NETWORK * len(networks) + _MINUTES_PER_ACTIVITY * len(stages)
    return {
        "gpu": int(any(map(runs_on_gpu, stages))),
        "mem_mb": max([10_000, *map(megabytes, stages)]),
        "runtime": min(LONGEST_JOB_MINUTES, attempt * minutes),
    }
