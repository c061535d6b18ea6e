"""What figures and tables call their settings, curves and lines."""

from pacsmooth.runtime.files import Json
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.fields import as_text
from pacsmooth.settings.stages import PublishedRow

SEPARATOR = "  ·  "
SYMBOLS = {
    "radius": "R",
    "sigma": "σ",
    "train.sigma": "training σ",
    "train.radius": "training radius",
    "prior.dropout": "dropout",
    "prior.std": "s₀",
    "posterior.kl_weight": "KL weight",
}


def word_for(name: str, labels: dict[str, str]) -> str:
    """What a setting or a curve is called in print."""
    return labels.get(name) or (CURVES[name].label if name in CURVES else SYMBOLS.get(name, name))


def described(run: str | None, settings: Json, labels: dict[str, str]) -> str:
    """A run's name, if it needs one, and these of its settings."""
    parts = [f"{word_for(key, labels)} = {as_text(value)}" for key, value in settings.items()]
    return ", ".join([labels.get(run, run), *parts] if run else parts)


def citation(row: PublishedRow) -> str:
    """As Pandoc's Markdown writes it."""
    return f"[@{row.cite}]"
