"""Which stages a GPU can serve."""

from pacsmooth.nets.loading.forms import form_named
from pacsmooth.store.stage import AnyStage


def runs_on_gpu(stage: AnyStage) -> bool:
    """Whether the stage takes a GPU where there is one."""
    return stage.row.is_heavy and form_named(stage.prior.settings.model).runs_on_gpu


def gpus(stage: AnyStage) -> int:
    return int(runs_on_gpu(stage))
