"""What a report is about, read from the store by the id of the report's stage."""

from pathlib import Path
from typing import Generic, Self

from pacsmooth.settings.stages import ReportSettings
from pacsmooth.store.stage import S, Stage
from pacsmooth.store.store import Store
from pacsmooth.store.studies import find_study


class Report(Generic[S]):
    """A method that returns a `Block` is one cell of a notebook."""

    def __init__(self, store: Store, stage: Stage[S]) -> None:
        self.store, self.stage = store, stage

    @classmethod
    def open(cls, root: str | Path, stage_id: str) -> Self:
        """On the run or the figure that a report's stage descends from, or on such a stage itself.

        A `root` that is not there is sought in the study above, so a notebook runs from where it lies.
        """
        store = Store(Path(root) if Path(root).exists() else find_study(Path()) / root)
        stage = store.stage(stage_id)
        has_one_subject = stage.has(ReportSettings) and stage.settings.subject != "paper"
        return cls(store, stage.parents[0] if has_one_subject else stage)
