"""What a prior starts from: random weights, a checkpoint, a model in one file, or one from a hub."""

from dataclasses import dataclass
from pathlib import Path

from pacsmooth.nets.model_files import content_of
from pacsmooth.planning.hub import HubModel, find_hub_model
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.choices import MODEL_FILES, model_form
from pacsmooth.settings.config import Settings
from pacsmooth.settings.stages import Start


@dataclass(frozen=True)
class Origin:
    """`model` is its name in a stage. The path stays out of the hash, and its content goes in."""

    model: str
    start: Start | None = None
    path: Path | None = None
    hub: HubModel | None = None


def origin_of(settings: Settings) -> Origin:
    form = model_form(settings.model)
    if form == "hub":
        hub = find_hub_model(settings.model)
        return Origin(
            hub.library, Start(content=content_of(hub.weights), config=hub.config), hub.weights, hub
        )
    if form == "file":
        path = _existing(settings.model)
        name = MODEL_FILES.get(path.suffix.lower(), MODEL_FILES[".pt2"])
        return Origin(name, Start(content=content_of(path)), path)
    if settings.checkpoint:
        path = _existing(settings.checkpoint)
        return Origin(settings.model, Start(content=content_of(path), key=settings.checkpoint_key), path)
    return Origin(settings.model)


def _existing(name: str) -> Path:
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(f"There is no file {name}. Check the model's or the checkpoint's path.")
    return path
