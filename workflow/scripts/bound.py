"""Turn raw counts and the KL into bounds. `pacsmooth verify` repeats the same computation."""

from pacsmooth.jobs.job import build_stage
from pacsmooth.runs.bound import compute_certificate
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import BoundSettings
from pacsmooth.store import artifacts
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def bound(store: Store, stage: Stage[BoundSettings], checkpoint: Checkpoint) -> Json:
    certificate = compute_certificate(store, stage)
    certificate.save(store.folder(stage) / artifacts.BOUNDS)
    return {}


if __name__ == "__main__":
    build_stage(BoundSettings, bound)
