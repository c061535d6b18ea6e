"""From a figure or a table in the config to the settings of its stage."""

from collections.abc import Callable
from pathlib import Path

from pacsmooth.planning.study import Study
from pacsmooth.runtime.errors import InputError, suggest
from pacsmooth.runtime.files import Json
from pacsmooth.settings import stages
from pacsmooth.settings.displays import Display, Figure, Look, Table
from pacsmooth.settings.fields import as_text

RADIUS = "radius"
# A run's name and a curve, to where that curve is stored.
Locate = Callable[[str, str], stages.Repeat]


def figure_settings(study: Study, name: str, figure: Figure, locate: Locate) -> stages.FigureSettings:
    panels = _panels(study, figure, locate)
    lines = [line for panel in panels for line in panel.series]
    for key in ("x", "panels_by"):
        _check_swept(key, dict(figure)[key], lines)
    x = None if figure.x == RADIUS else figure.x
    if (x or figure.panels_by == RADIUS) and not (x and figure.radii):
        raise InputError("a setting on `x` needs `radii`, such as [0, 0.5], and panels by radius need both.")
    for label in (figure.xlabel, figure.ylabel, *figure.labels.values(), *(line.base for line in lines)):
        _check_maths(label or "")
    if figure.panels_by:
        if figure.panels_by == x:
            raise InputError("`x` and `panels_by` must be different settings.")
        panels = [part for panel in panels for part in _split(panel, figure.panels_by)]
    return stages.FigureSettings(
        name=name,
        caption=figure.caption,
        panels=tuple(panels),
        labels=figure.labels,
        x=x,
        look=Look(**{key: value for key, value in figure if key in Look.model_fields}),
        style_sheet=_style_sheet(figure.style) if figure.style else "",
    )


def table_settings(study: Study, name: str, table: Table, locate: Locate) -> stages.TableSettings:
    return stages.TableSettings(
        name=name,
        caption=table.caption,
        panels=tuple(_panels(study, table, locate)),
        labels=table.labels,
        columns=table.columns,
        digits=table.digits,
    )


def _panels(study: Study, display: Display, locate: Locate) -> list[stages.Axes]:
    drawn = []
    for panel in display.all_panels:
        lines = tuple(
            stages.Line(
                base=series.label or variant.base,
                swept={k: v for k, v in variant.swept.items() if k in display.sweep or not series.label},
                curve=curve,
                seeds=tuple(locate(run, curve) for run in variant.names),
                is_labelled=bool(series.label),
            )
            for series in panel.runs
            for variant in study.variants(display, series)
            for curve in series.curves or display.curves
        )
        for run in {repeat.run for line in lines for repeat in line.seeds}:
            certified = study.runs[run].certify.radii
            if lacking := [radius for radius in display.radii if radius not in certified]:
                raise InputError(
                    f"{lacking[0]:g} is not among the radii of run '{run}': "
                    f"{', '.join(map(as_text, certified))}. Choose from those, or add it to certify.radii."
                )
        named = {(line.base, line.curve, repr(line.swept)): line.seeds for line in lines}
        if isinstance(display, Figure) and len(named) < len(
            {(line.base, line.curve, line.seeds) for line in lines}
        ):
            raise InputError("two different runs in a panel have the same label. Give each its own.")
        drawn.append(stages.Axes(title=panel.title, series=lines, radii=display.radii))
    return drawn


def _check_swept(key: str, setting: str | None, lines: list[stages.Line]) -> None:
    shared = [each for each in lines[0].swept if all(each in line.swept for line in lines)]
    if setting not in (None, RADIUS, *shared):
        raise InputError(f"`{key}` must be in the `sweep`. {suggest(str(setting), [*shared, RADIUS])}")


def _check_maths(label: str) -> None:
    """As matplotlib reads it: only an even number of dollar signs makes maths."""
    if (signs := label.count("$") - label.count(r"\$")) and signs % 2 == 0:
        from matplotlib.mathtext import MathTextParser

        try:
            MathTextParser("path").parse(label)
        except ValueError:
            raise InputError(
                f"matplotlib cannot read the maths in {label}. For a dollar sign, write \\$."
            ) from None


def _split(panel: stages.Axes, key: str) -> list[stages.Axes]:
    changes: list[Json]
    if key == RADIUS:
        changes = [{"split_by": key, "radii": (radius,)} for radius in panel.radii]
    else:
        changes = [
            {"split_by": key, "series": tuple(line for line in panel.series if line.swept[key] == value)}
            for value in dict.fromkeys(line.swept[key] for line in panel.series)
        ]
    return [panel.model_copy(update=change) for change in changes]


def _style_sheet(path: str) -> str:
    """Its text goes into the stage, so that an edit draws the figure again."""
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError):
        raise InputError(
            f"`style` must be a matplotlib style file, and {path} cannot be read as one."
        ) from None
