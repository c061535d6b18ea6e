"""Which stages are still to run. Content alone decides, and never a timestamp."""

from pathlib import Path

from pacsmooth.store import outputs
from pacsmooth.store.digests import Digests
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store

CACHE = Path(".snakemake/pacsmooth")


class Status:
    def __init__(self) -> None:
        self.digests = Digests(CACHE / "digests.json")
        self.store = Store(outputs.STORE, self.digests)
        self._finished: dict[str, bool] = {}

    def is_finished(self, stage: AnyStage) -> bool:
        """Whether it and all its ancestors are intact. One that is rebuilt may come out differently."""
        if stage.id not in self._finished:
            self._finished[stage.id] = all(map(self.is_finished, stage.parents)) and (
                outputs.is_current(self.store, stage)
                if outputs.is_named(stage)
                else self.store.is_done(stage) and self.store.is_intact(stage)
            )
        return self._finished[stage.id]

    def still_to_run(self, targets: list[AnyStage]) -> list[AnyStage]:
        stages = {stage.id: stage for target in targets for stage in target.line()}.values()
        unfinished = [stage for stage in stages if not self.is_finished(stage)]
        self.digests.save()
        return unfinished
