"""When a preflight job is due, and what it is asked to try."""

import os

from pacsmooth.fingerprints.digests import CACHE_FOLDER
from pacsmooth.planning.cost.estimates import LONGEST_JOB_MINUTES, Costs, megabytes
from pacsmooth.planning.cost.rates import activity_of, network_of
from pacsmooth.planning.cost.work import runs_on_gpu
from pacsmooth.runtime.files import read_json, write_json
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store

# These belong to one working folder. The rates are shared, like the store.
REQUEST, PASSED = CACHE_FOLDER / "preflight.json", CACHE_FOLDER / "preflight-passed"
# Nearly all of it is for loading, tracing and converting a large network. The timing itself takes seconds.
START_MINUTES, MINUTES_A_NETWORK, MINUTES_AN_ACTIVITY = 10, 5, 2


class Preflight:
    def __init__(self, costs: Costs, heavy: list[AnyStage], on_cluster: bool) -> None:
        """It tries the longest of the heavy stages of each activity, for each network."""
        by_length = sorted(heavy, key=lambda stage: costs.of(stage).passes)
        self.stages = list({(network_of(stage), activity_of(stage)): stage for stage in by_length}.values())
        self._environment, self._on_cluster = costs.measured.environment, on_cluster
        # Small work may have passed without a GPU. That does not clear large work.
        wants_gpu = on_cluster and os.environ.get("PACSMOOTH_DEVICE") != "cpu"

        def is_cleared(stage: AnyStage) -> bool:
            needs_gpu = wants_gpu and runs_on_gpu(stage) and costs.needs_gpu(stage)
            devices = ["gpu"] if needs_gpu else ["gpu", "cpu"]
            return any(costs.measured.covers([stage], device) for device in devices)

        self.is_due = not all(map(is_cleared, self.stages))

    def write_request(self) -> None:
        stages = [stage.id for stage in self.stages]
        write_json(
            REQUEST, {"environment": self._environment, "on_cluster": self._on_cluster, "stages": stages}
        )


def requested_stages(store: Store) -> list[AnyStage]:
    return [store.stage(each) for each in read_json(REQUEST)["stages"]]


def resources(stages: list[AnyStage], attempt: int) -> dict[str, int]:
    """What a preflight job for these stages asks for."""
    networks = set(map(network_of, stages))
    minutes = START_MINUTES + MINUTES_A_NETWORK * len(networks) + MINUTES_AN_ACTIVITY * len(stages)
    return {
        "gpu": int(any(map(runs_on_gpu, stages))),
        "mem_mb": max([10_000, *map(megabytes, stages)]),
        "runtime": min(LONGEST_JOB_MINUTES, attempt * minutes),
    }
