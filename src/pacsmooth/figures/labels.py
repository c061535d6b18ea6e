"""The words that figures and tables print for their settings, curves and lines."""

from pacsmooth.runtime.files import Json
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.fields import format_setting
from pacsmooth.settings.stages import PublishedRow

FOOTER_SEPARATOR = "  ·  "
# This stands before the name of a curve whose values come from the user's file of published results.
PUBLISHED_PREFIX = "published "
_SYMBOLS = {
    "radius": "R",
    "sigma": "σ",
    "train.sigma": "training σ",
    "train.radius": "training radius",
    "prior.dropout": "dropout",
    "prior.std": "s₀",
    "posterior.kl_weight": "KL weight",
}


def label_for(name: str, labels: dict[str, str]) -> str:
    """Return the printed name of a setting or a curve: the user's from `labels`, or ours, or `name`."""
    return labels.get(name) or (CURVES[name].label if name in CURVES else _SYMBOLS.get(name, name))


def describe_run(run: str | None, settings: Json, labels: dict[str, str]) -> str:
    """Return the run's label, if `run` is given, and then each of `settings`, as in "mnist, σ = 0.5"."""
    parts = [f"{label_for(key, labels)} = {format_setting(value)}" for key, value in settings.items()]
    return ", ".join([labels.get(run, run), *parts] if run else parts)


def citation(row: PublishedRow) -> str:
    """Return the citation of a published row in Pandoc's Markdown, as "[@key]"."""
    return f"[@{row.cite}]"
