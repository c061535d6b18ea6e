"""When a preflight job is due, and what it is asked to try."""

import os

from pacsmooth.planning.cost import Costs
from pacsmooth.planning.rates import network_of
from pacsmooth.planning.status import CACHE
from pacsmooth.runtime.files import write_json
from pacsmooth.store.stage import AnyStage

# These belong to one working folder. The rates are shared, like the store.
REQUEST, PASSED = CACHE / "preflight.json", CACHE / "preflight-passed"


class Preflight:
    def __init__(self, costs: Costs, heavy: list[AnyStage], on_cluster: bool) -> None:
        """It tries the longest of the heavy stages of each kind, for each network."""
        by_length = sorted(heavy, key=lambda stage: costs.of(stage).passes)
        self.stages = list({(network_of(stage), stage.kind): stage for stage in by_length}.values())
        self._environment, self._on_cluster = costs.measured.environment, on_cluster
        # Small work may have passed without a GPU. That does not clear large work.
        wants_gpu = on_cluster and os.environ.get("PACSMOOTH_DEVICE") != "cpu"
        self.is_due = not all(
            costs.measured.covers([stage], "gpu" if wants_gpu and costs.needs_gpu(stage) else "cpu")
            for stage in self.stages
        )

    def write_request(self) -> None:
        stages = [stage.id for stage in self.stages]
        write_json(
            REQUEST, {"environment": self._environment, "on_cluster": self._on_cluster, "stages": stages}
        )
