"""Check a figure or a table of the config, and turn it into the settings of its stage."""

from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path

from pacsmooth.planning.published import read_published
from pacsmooth.planning.study import RUN_KEY, Study
from pacsmooth.runtime.errors import InputError, did_you_mean
from pacsmooth.runtime.files import Json, decode_text
from pacsmooth.settings import stages
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.displays import Appearance, Display, Figure, Table, formulas_in
from pacsmooth.settings.fields import format_setting

RADIUS, CURVE, ALL = "radius", "curve", "all"
# Given a run's name and a curve's name, such a function says which stages hold that curve.
Locate = Callable[[str, str], stages.Repeat]


def figure_settings(study: Study, name: str, figure: Figure, locate: Locate) -> stages.FigureSettings:
    """Check the config's entry `figure`, and return the settings of the stage that draws it as `name`.

    `locate(run, curve)` says which stages hold a curve's data. Raise InputError if the options do not agree.
    """
    panels = _panels(study, figure, locate)
    lines = [line for panel in panels for line in panel.series]
    _check_axes(figure, lines)
    if figure.baseline:
        _check_baseline(study, figure, lines)
    x = None if figure.x == RADIUS else figure.x
    if figure.panels_by:
        panels = [part for panel in panels for part in _split_panel(panel, figure.panels_by)]
    settings = stages.FigureSettings(
        name=name,
        caption=figure.caption,
        panels=tuple(panels),
        labels=figure.labels,
        x=x,
        best_of=_best_of_keys(figure, lines, x, figure.panels_by),
        published=_published_rows(study, figure, lines),
        published_file=figure.published,
        look=Appearance(**{key: value for key, value in figure if key in Appearance.model_fields}),
        style_sheet=_read_style_sheet(figure.style) if figure.style else "",
        baseline=figure.baseline or None,
    )
    for formula in formulas_in(*settings.user_texts):
        _check_maths(formula)
    return settings


def table_settings(study: Study, name: str, table: Table, locate: Locate) -> stages.TableSettings:
    """Check the config's entry `table`, and return the settings of the stage that writes it as `name`.

    `locate(run, curve)` says which stages hold a curve's data. Raise InputError if the options do not agree.
    """
    (panel,) = _panels(study, table, locate)
    if table.best_of and table.columns:
        raise InputError("`columns` describe one run, and under `best_of` a row has several. Leave one out.")
    if table.bold and not any(CURVES[line.curve].is_proven for line in panel.series):
        raise InputError("`bold` marks the best proof. Add bound, accuracy or acr to `curves`.")
    return stages.TableSettings(
        name=name,
        caption=table.caption,
        panels=(panel,),
        labels=table.labels,
        best_of=_best_of_keys(table, panel.series),
        published=_published_rows(study, table, panel.series),
        published_file=table.published,
        columns=table.columns,
        digits=table.digits,
        bold=table.bold,
        size=table.size,
    )


def _panels(study: Study, display: Display, locate: Locate) -> list[stages.Axes]:
    """Return the panels of a figure or a table, each with a line for every swept run and curve.

    `locate(run, curve)` says which stages hold a curve's data. Raise InputError if a run lacks a radius that
    is to be shown, or if two runs would share a label.
    """
    drawn = []
    for panel in display.all_panels:
        lines = tuple(
            stages.Line(
                base=series.label or variant.base,
                swept={k: v for k, v in variant.swept.items() if k in display.sweep or not series.label},
                curve=curve,
                seeds=tuple(locate(run, curve) for run in variant.names),
                is_labelled=bool(series.label),
                baseline=tuple(locate(run, curve) for run in study.baseline(display, variant)),
            )
            for series in panel.runs
            for variant in study.variants(display, series)
            for curve in series.curves or display.curves
        )
        for run in {repeat.run for line in lines for repeat in (*line.seeds, *line.baseline)}:
            certified = study.runs[run].certify.radii
            if lacking := [radius for radius in display.radii if radius not in certified]:
                raise InputError(
                    f"{lacking[0]:g} is not among the radii of run '{run}': "
                    f"{', '.join(map(format_setting, certified))}. Choose from those, or add it to "
                    "certify.radii."
                )
        named = {(line.base, line.curve, repr(line.swept)): line.seeds for line in lines}
        is_ambiguous = len(named) < len({(line.base, line.curve, line.seeds) for line in lines})
        if is_ambiguous and (isinstance(display, Figure) or display.best_of):
            raise InputError("two different runs in a panel have the same label. Give each its own.")
        drawn.append(stages.Axes(title=panel.title, series=lines, radii=display.radii))
    return drawn


def _check_axes(figure: Figure, lines: list[stages.Line]) -> None:
    """Raise InputError if the figure's `x`, `panels_by`, curves and published rows cannot share its axes."""
    _check_swept("x", figure.x, lines, RADIUS)
    _check_swept("panels_by", figure.panels_by, lines, RADIUS, CURVE)
    has_setting_on_x = figure.x not in (None, RADIUS)
    quantities = {CURVES[line.curve].quantity for line in lines}
    if len(quantities) > 1:
        raise InputError("accuracy, acr and the losses cannot share an axis. Give each a figure of its own.")
    if "radius" in quantities:
        if not has_setting_on_x or figure.panels_by == RADIUS:
            raise InputError("acr sums up all radii, so it needs a setting on `x`, and no panels by radius.")
    elif (has_setting_on_x or figure.panels_by == RADIUS) and not (has_setting_on_x and figure.radii):
        raise InputError("a setting on `x` needs `radii`, such as [0, 0.5], and panels by radius need both.")
    if figure.panels_by and figure.panels_by == figure.x:
        raise InputError("`x` and `panels_by` must be different settings.")
    if figure.published and has_setting_on_x:
        raise InputError("`published` rows have no place along a setting. Leave out `x`, or use a table.")


def _check_baseline(study: Study, figure: Figure, lines: list[stages.Line]) -> None:
    """Raise InputError if the figure cannot show its curves as differences from its `baseline`."""
    if figure.best_of or figure.published:
        raise InputError("`baseline` goes with neither `best_of` nor `published`. Give it its own figure.")
    if all(line.seeds == line.baseline for line in lines):
        raise InputError("each run is its own `baseline`. Name another run, or change a swept setting.")
    for line in lines:
        if line.curve in ("pgd", "acr"):
            raise InputError(f"the curve {line.curve} has no interval for a difference. Take it out.")
        run, baseline = (study.runs[seeds[0].run].certify for seeds in (line.seeds, line.baseline))
        if run.norm != baseline.norm or not {*run.radii} & {*baseline.radii}:
            raise InputError(
                f"'{line.seeds[0].run}' and its baseline share no radius. Give both the same certify.radii."
            )


def _best_of_keys(display: Display, lines: Sequence[stages.Line], *axes: str | None) -> tuple[str, ...]:
    """Return the swept settings over which a figure or table shows only the best run, from `best_of`.

    `axes` name the settings on the x axis and across the panels, which keep all their values. `all` stands
    for every other swept setting. Raise InputError if `best_of` names one that is not swept, or is in `axes`.
    """
    if not display.best_of:
        return ()
    free = [key for key in dict.fromkeys(key for line in lines for key in line.swept) if key not in axes]
    for key in display.best_of:
        if key not in (*free, RUN_KEY, ALL):
            raise InputError(
                f"`best_of` takes settings of the `sweep` that are not on `x` or in `panels_by`, and "
                f"'{key}' is none. {did_you_mean(key, [*free, RUN_KEY, ALL])}"
            )
    if any(line.curve == "pgd" for line in lines):
        raise InputError("`best_of` compares certificates, and the curve pgd has none. Take it out.")
    if ALL in display.best_of:
        return (RUN_KEY, *free) if len({line.base for line in lines}) > 1 or not free else tuple(free)
    # What a listed run changes is a part of that run.
    own = [key for key in free if key not in display.sweep] if RUN_KEY in display.best_of else []
    return tuple(dict.fromkeys([*display.best_of, *own]))


def _published_rows(
    study: Study, display: Display, lines: Sequence[stages.Line]
) -> tuple[stages.PublishedRow, ...]:
    """Return the rows of the display's `published` file, cut down to the radii and curves that it shows.

    The rows go into the stage, so that an edit to them makes the display again.
    """
    if not display.published:
        return ()
    has_acr = any(line.curve == "acr" for line in lines)
    runs = [study.runs[line.seeds[0].run] for line in lines if line.curve == "accuracy"]
    if not (runs or has_acr):
        raise InputError("`published` holds certified accuracies. Add accuracy or acr to `curves`.")
    radii = {radius for run in runs for radius in display.radii or run.certify.radii}
    rows = []
    for row in read_published(display.published):
        accuracy = tuple((radius, value) for radius, value in row.accuracy if radius in radii)
        rows.append(row.model_copy(update={"accuracy": accuracy, "acr": row.acr if has_acr else None}))
        if not (accuracy or rows[-1].acr):
            places = ", ".join([*map(format_setting, sorted(radii)), *["acr"] * has_acr])
            raise InputError(f"{display.published}: '{row.name}' needs a value under one of {places}.")
    return tuple(rows)


def _check_swept(key: str, setting: str | None, lines: list[stages.Line], *others: str) -> None:
    """Raise InputError unless `setting` is None, one of `others`, or a setting that is swept in every line.

    `key` is the figure's option that names the setting, `x` or `panels_by`, for the message.
    """
    shared = [each for each in lines[0].swept if all(each in line.swept for line in lines)]
    if setting not in (None, *others, *shared):
        raise InputError(f"`{key}` must be in the `sweep`. {did_you_mean(str(setting), [*shared, *others])}")


def _check_maths(formula: str) -> None:
    """Raise InputError if matplotlib cannot parse a formula that is written between dollar signs."""
    from matplotlib.mathtext import MathTextParser

    try:
        MathTextParser("path").parse(formula)
    except ValueError:
        raise InputError(
            f"matplotlib cannot read the maths in {formula}. For a dollar sign, write \\$."
        ) from None


def _split_panel(panel: stages.Axes, key: str) -> list[stages.Axes]:
    """Return one panel for each value of `key` in this panel. `key` is a swept setting, radius or curve."""
    changes: list[Json]
    if key == RADIUS:
        changes = [{"split_by": key, "radii": (radius,)} for radius in panel.radii]
    else:
        values = [line.curve if key == CURVE else line.swept[key] for line in panel.series]
        changes = [
            {"split_by": key, "series": tuple(compress(panel.series, (each == value for each in values)))}
            for value in dict.fromkeys(values)
        ]
    return [panel.model_copy(update=change) for change in changes]


def _read_style_sheet(path: str) -> str:
    """Return the text of a matplotlib style file. It goes into the stage, so an edit redraws the figure."""
    try:
        return decode_text(Path(path).expanduser().read_bytes())
    except OSError:
        raise InputError(
            f"`style` must be a matplotlib style file, and {path} cannot be read as one."
        ) from None
