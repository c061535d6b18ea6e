"""Turn raw counts and the KL into bounds. `pacsmooth verify` repeats the same computation."""

from pacsmooth.jobs.job import build_stage
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.console import log
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import BoundSettings
from pacsmooth.steps.bound import compute_certificate
from pacsmooth.store import artifacts
from pacsmooth.store.run import certification_of
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def bound(store: Store, stage: Stage[BoundSettings], checkpoint: Checkpoint) -> Json:
    """Compute a bound stage's certificate, save it as bounds.json, and return {} as the facts to record."""
    certificate = compute_certificate(store, certification_of(stage))
    if certificate.withheld:
        log.warning(f"Warning: the bound is withheld. {certificate.withheld}")
    certificate.save(store.folder(stage) / artifacts.BOUNDS)
    return {}


if __name__ == "__main__":
    build_stage(BoundSettings, bound)
