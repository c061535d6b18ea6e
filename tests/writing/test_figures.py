"""What figures draw, how they fit the page, and which configs of a figure are refused."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex, to_rgb
from PIL import Image
from scipy.spatial.distance import pdist
from scipy.stats import binomtest
from studies import build, certificate, plan_of, small_print, still_to_run

from pacsmooth.figures.drawing import FigureText, draw_curves
from pacsmooth.figures.figure import draw_figure, figure_caption
from pacsmooth.reports.figure import FigureReport
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.displays import Appearance


@pytest.fixture
def draw(sweep, configure):
    """Return a function that changes the sweep's figure by its keyword arguments, and returns the drawing."""

    def drawn(**figure):
        configure(figures={"grid": figure})
        return draw_figure(*build(sweep, "grid", "figure", plot=False))[0]

    return drawn


def mean_bound(folder, sigma, delta, index):
    """Return the mean over both seeds of a swept run's bound, at the radius with this index."""
    names = (f"own-sigma-{sigma}-bound_delta-{delta}-seed-{seed}" for seed in (0, 1))
    return np.mean([certificate(folder, name)["bound"][index] for name in names])


def legend_of(figure):
    """Return the sample line of each entry in the figure's legend, by the entry's text."""
    (legend,) = figure.subfigs[0].legends
    return {text.get_text(): line for text, line in zip(legend.texts, legend.legend_handles, strict=True)}


def pen(line):
    """Return a matplotlib line's (colour, dashes, marker)."""
    return to_hex(line.get_color()), line._unscaled_dash_pattern, line.get_marker()


def assert_apart(figure, parts):
    """Assert that each of these artists lies within the figure, and that no two overlap."""
    boxes = [part.get_tightbbox() for part in parts]
    for index, box in enumerate(boxes):
        assert figure.bbox.padded(1).contains(*box.min)
        assert figure.bbox.padded(1).contains(*box.max)
        assert not box.padded(-1).count_overlaps(boxes[:index])


def test_a_setting_on_x_and_another_over_panels(sweep, draw):
    figure = draw(x="bound.delta", radii=[0, 0.25], panels_by="sigma", curves=["bound"], xscale="log")
    assert [panel.get_title() for panel in figure.axes] == ["σ = 0.25", "σ = 0.5"]
    assert list(legend_of(figure)) == ["R = 0", "R = 0.25"]
    for panel, sigma in zip(figure.axes, (0.25, 0.5), strict=True):
        for index, line in enumerate(panel.lines):
            expected = [[delta, mean_bound(sweep, sigma, delta, index)] for delta in (0.001, 0.01)]
            assert line.get_xydata() == pytest.approx(np.array(expected))


@pytest.mark.parametrize("as_steps", [True, False])
def test_lines_join_the_points_but_in_steps_a_bound_is_that_of_the_larger_radius(as_steps):
    starts = {"test": 0.0, "holdout": 0.2, "empirical": 0.1, "bound": 0.3}
    points = pd.DataFrame(
        {"curve": curve, "radius": at, "sigma": at, "value": start + at / 4 + seed / 50}
        for curve, start in starts.items()
        for at in (1, 0, 2)
        for seed in (-1, 1)
    )
    points = points.assign(low=points["value"], high=points["value"], panel=1, series="", diverged=False)
    (panel,) = draw_curves(points, FigureText(), as_steps=as_steps).axes
    for (curve, start), line, band in zip(starts.items(), panel.lines, panel.collections, strict=True):
        line.recache_always()  # Drawing the markers leaves their path in place of the line's.
        for between, larger in ((0.25, 1), (1.5, 2)):
            expected = start + (larger if curve in ("bound", "holdout") and as_steps else between) / 4
            assert np.interp(between, *line.get_path().vertices.T) == pytest.approx(expected)
            heights = [(between, expected + shift) for shift in (-0.021, -0.019, 0.019, 0.021)]
            assert band.get_paths()[0].contains_points(heights).tolist() == [False, True, True, False]
        assert to_hex(band.get_facecolor()[0]) == to_hex(line.get_color())


def test_the_legend_gives_each_line_its_colour_and_its_dashes(draw):
    figure = draw(panels_by="sigma", curves=["bound", "test"])
    legend = {name: pen(line) for name, line in legend_of(figure).items()}
    assert len(set(map(str, legend.values()))) == 4
    for panel in figure.axes:
        drawn = iter(panel.lines)
        for colour, _, marker in (legend[f"bound.delta = {delta}"] for delta in (0.001, 0.01)):
            for curve in ("Risk bound", "Test set"):
                line = next(drawn)
                assert (pen(line), line.get_drawstyle()) == ((colour, legend[curve][1], marker), "default")


def fanned_points(runs, spread):
    """Return the bounds and estimates of some runs, which rise from 0.1 by `spread` over 16 radii."""
    points = pd.DataFrame(
        {"series": f"run {run}", "curve": curve, "radius": at, "value": 0.1 + at * spread / 15}
        for run in range(runs)
        for curve in ("bound", "empirical")
        for at in range(16)
    )
    return points.assign(low=points["value"] - 0.01, high=points["value"], panel=1, diverged=False)


@pytest.mark.parametrize(
    ("runs", "asked", "bands"), [(2, None, 4), (3, None, 0), (3, True, 6), (1, False, 0)]
)
def test_more_than_two_runs_get_bands_only_if_asked(runs, asked, bands):
    (panel,) = draw_curves(fanned_points(runs, 0.5), FigureText(), look=Appearance(bands=asked)).axes
    assert len(panel.collections) == bands
    assert all(line.get_markevery() is None for line in panel.lines[::2])  # A bound has all its marks.


@pytest.mark.parametrize(("spread", "top"), [(0.2, 0.31), (0.8, 1)])
def test_the_y_axis_fits_curves_that_use_little_of_it(spread, top):
    (panel,) = draw_curves(fanned_points(3, spread), FigureText()).axes
    assert panel.get_ylim()[1] == pytest.approx(top)


def test_a_picture_without_a_caption_keeps_its_whole_footer():
    footer = "  ·  ".join(f"part {number}: {'word ' * 9}" for number in range(5))
    assert draw_curves(fanned_points(1, 0.5), FigureText(footer=footer)).get_supxlabel().count("part") == 5


def test_a_footer_has_two_lines_and_the_caption_has_the_rest(sweep, configure):
    def texts(**figure):
        configure(figures={"grid": figure})
        store, stage = build(sweep, "grid", "figure", plot=False)
        drawing, points = draw_figure(store, stage)
        return drawing._supxlabel.get_text(), figure_caption(store, stage, drawing, points), drawing

    footer, caption, drawing = texts(size="column", panels_by="curve")
    assert [panel.get_title() for panel in drawing.axes] == ["Risk bound", "Empirical (on S)"]
    assert footer.count("\n") == 1
    assert "preset: custom" in footer
    assert "confidence" in footer
    assert caption.startswith("A bound holds at its marked radii")
    assert "Lines: means over seeds." in caption

    footer, caption, _ = texts(curves=["empirical"])
    assert "confidence" not in footer
    assert not caption


@pytest.mark.parametrize(("count", "curves"), [(5, ["bound", "empirical"]), (10, ["bound"])])
def test_ten_curves_in_a_column_have_a_legend_beside_them_in_the_sweeps_order(count, curves):
    widths = [round(0.005 * (count - index), 3) for index in range(count)]
    points = pd.DataFrame(
        {
            "series": f"s₀ = {width}",
            "curve": curve,
            "prior.std": width,
            "radius": at,
            "value": 9 * width + at / 2,
        }
        for width in widths
        for curve in curves
        for at in (0, 0.5, 1)
    )
    points = points.assign(low=points["value"], high=points["value"], panel=1, diverged=False)
    figure = draw_curves(
        points, FigureText(footer="preset: demo"), look=Appearance(size="column", ylim="auto")
    )
    samples = list(legend_of(figure).items())[:count]
    assert [name for name, _ in samples] == [f"s₀ = {width}" for width in widths]
    colours = np.array([to_rgb(line.get_color()) for _, line in samples])
    if count > 7:
        assert min(np.diff(colours @ [0.3, 0.59, 0.11])) > 0.02
    else:  # These stay apart for an eye that cannot tell red from green.
        assert min(pdist(colours @ [[0.5, 0], [0.5, 0], [0, 1]])) > 0.15
    (panel,), (legend,) = figure.axes, figure.subfigs[0].legends
    assert_apart(figure, [panel, legend, figure._supxlabel])
    assert legend.texts[0].get_fontsize() >= 7
    assert panel.bbox.height / figure.dpi > 1.5
    assert panel.get_ylim()[1] < points["value"].max() + 0.05


@pytest.mark.parametrize(("curve", "sign"), [("bound", 1), ("accuracy", -1)])
def test_differences_along_a_setting_are_from_each_runs_own_baseline(sweep, configure, curve, sign):
    shown = {"x": "sigma", "radii": [0.25], "panels_by": "bound.delta", "curves": [curve]}
    configure(figures={"grid": shown | {"baseline": {"sigma": 0.25}}})
    store, stage = build(sweep, "grid", "figure", plot=False)
    figure, points = draw_figure(store, stage)
    for panel, delta in zip(figure.axes, (0.001, 0.01), strict=True):
        change = sign * (mean_bound(sweep, 0.5, delta, 1) - mean_bound(sweep, 0.25, delta, 1))
        assert panel.lines[0].get_xydata() == pytest.approx(np.array([[0.25, 0], [0.5, change]]))
        assert panel.get_ylim()[0] < min(0, change)
        assert len(panel.collections) == 1
    assert ((points["low"] < points["value"]) & (points["value"] < points["high"])).tolist() == [
        False,
        True,
    ] * 2
    said = small_print(figure)
    for part in ("from σ = 0.25, and no certificate", "mean over seeds, from paired trials"):
        assert part in said
    assert "97%" not in said
    assert f"{change:z.4f} (" in FigureReport(store, stage).numbers()._repr_html_()


def test_a_baseline_that_nothing_else_names_is_built_and_kept_and_may_be_unpaired(sweep, configure, command):
    baseline = {"certify.trial_seed": 1, "seed": 1}
    figure = {"sweep": {"sigma": [0.5], "bound.delta": [0.01]}, "baseline": baseline}
    configure(figures={"grid": figure | {"curves": ["empirical"]}})
    drawn, points = draw_figure(*build(sweep, "grid", "figure"))
    assert "trials that are not paired" in small_print(drawn)
    assert drawn.axes[0].lines[0].get_drawstyle() == "default"
    assert set(points["baseline"][0].split()) < set(plan_of(sweep).study.wanted_runs())
    command("clean", "--delete")
    assert not still_to_run(sweep, "grid")


def test_formulas_of_the_config_are_maths_and_names_are_text(sweep, configure):
    configure(
        sources={"bars": {"path": "bars.npz", "title": r"$\nothing$"}},
        figures={
            "grid": {
                "caption": r"At $\ell_2$, for $5 or $10_a.",
                "labels": {"sigma": r"$\sigma_0$"},
                "best_of": "sigma",
                "size": "page",
            }
        },
    )
    figure, _ = draw_figure(*build(sweep, "grid", "figure"))
    assert figure._supxlabel.get_parse_math()
    assert r"data: \$\nothing\$" in figure.get_supxlabel()
    assert r"over $\sigma_0$" in small_print(figure)
    assert (
        (sweep / "figures/grid.caption.tex")
        .read_text()
        .startswith(r"\caption{At $\ell_2$, for \$5 or \$10\_a. A bound holds")
    )


def test_words_on_x_stand_in_the_sweeps_order_and_a_panel_may_be_empty():
    points = pd.DataFrame(
        {"way": ["kl", "catoni", None], "value": [0.3, 0.2, 0.1], "radius": 0.5, "panel": 1}
    )
    points = points.assign(
        low=points["value"], high=points["value"], series="", curve="bound", diverged=False
    )
    panel, empty = draw_curves(points, FigureText(titles=["", ""]), "way").axes
    assert [label.get_text() for label in panel.get_xticklabels()] == ["kl", "catoni", "unset"]
    assert (panel.lines[0].get_ydata().tolist(), len(empty.lines)) == ([0.3, 0.2, 0.1], 0)
    assert not draw_curves(points[:0], FigureText()).axes[0].lines


def test_one_run_of_a_sweep_is_named_or_described(sweep, configure):
    name = "own-sigma-0.25-bound_delta-0.01-seed-1"
    described = {"run": "own", "settings": {"sigma": 0.25, "bound.delta": 0.01, "seed": 1}, "label": "Ours"}
    configure(figures={"a": {"runs": [name]}, "b": {"runs": [described]}})
    named, labelled = (draw_figure(*build(sweep, each, "figure", plot=False))[1] for each in "ab")
    assert set(named["run"]) == set(labelled["run"]) == {name}
    assert set(labelled["series"]) == {"Ours"}


def test_estimates_carry_their_sampling_interval_and_bounds_none(sweep):
    points = pd.read_csv(sweep / "figures/grid.csv")
    bounds, estimates = (points[points["curve"] == curve] for curve in ("bound", "empirical"))
    assert (bounds["low"] == bounds["high"]).all()
    point = estimates.iloc[0]
    counts = certificate(sweep, point["run"])["counts"]
    truth = binomtest(counts["losses"][0], counts["trials"][0]).proportion_ci()
    assert (point["low"], point["high"]) == pytest.approx(truth, abs=0.04)
    assert point["high"] > point["value"] + 0.05


@pytest.mark.parametrize(
    "look",
    [
        {"size": "column"},
        {"size": "column", "panels_by": "sigma", "font": "serif", "font_size": 9},
        {"size": [6, 3], "legend": "right"},
        {"size": "page", "legend": "below", "panels_by": "sigma"},
    ],
)
def test_nothing_overlaps_or_leaves_the_page(draw, look):
    figure = draw(**look)
    assert figure.get_figwidth() == {"column": 3.25, "page": 6.75}.get(str(look["size"]), 6)
    assert_apart(figure, [*figure.axes, *figure.subfigs[0].legends, figure._supxlabel])


def test_a_style_file_applies_and_an_edit_to_it_draws_again(sweep, configure):
    look = {"style": "paper.mplstyle", "size": [4, 3], "footer": "caption", "caption": "50% of it."}
    configure(figures={"grid": look | {"xlabel": r"$\epsilon$", "ylim": [0.1, None], "legend": "none"}})
    (sweep / "paper.mplstyle").write_text("lines.linewidth: 3\nsavefig.dpi: 50\n")
    figure, _ = draw_figure(*(built := build(sweep, "grid", "figure")))
    panel = figure.axes[0]
    assert (panel.lines[0].get_linewidth(), panel.get_ylim(), figure.subfigs[0].legends) == (3, (0.1, 1), [])
    assert Image.open(sweep / "figures/grid.png").size == (200, 150)
    assert not figure.get_supxlabel()
    caption = (sweep / "figures/grid.caption.tex").read_text()
    assert caption.startswith(r"\caption{50\% of it. ")
    assert "Preset: custom." in caption
    (sweep / "paper.mplstyle").write_text("lines.linewidth: 2\n")
    assert plan_of(sweep).figure("grid").id != built[1].id


def test_letters_that_the_font_lacks_get_another_or_a_warning(draw, caplog):
    figure = draw(font="cmss10", labels={"sigma": "шум"})
    assert figure.subfigs[0].legends[0].texts[0].get_fontfamily() == ["cmss10", "DejaVu Sans"]
    assert "no installed font" not in caplog.text
    draw(font="No Such Font", labels={"sigma": "\U0010fffd"})
    assert "'No Such Font' is not installed" in caplog.text
    assert "no installed font has \U0010fffd" in caplog.text


@pytest.mark.parametrize(
    ("figure", "message"),
    [
        ({"x": "sigma"}, "needs `radii`"),
        ({"x": "sgima", "radii": [0]}, "Did you mean 'sigma'"),
        ({"x": "sigma", "panels_by": "sigma", "radii": [0]}, "different settings"),
        ({"radii": [0.3]}, "0.3 is not among the radii"),
        ({"style": "nowhere.mplstyle"}, "cannot be read"),
        ({"size": "colum"}, "column or page"),
        ({"runs": ["own-sigma-3"]}, "there is no run"),
        ({"xlabel": r"$\sgima$"}, "maths"),
        ({"curves": ["accuracy", "test"]}, "cannot share an axis"),
        ({"curves": ["acr"]}, "needs a setting on `x`"),
        ({"best_of": "sgima"}, "Did you mean 'sigma'"),
        ({"best_of": "sigma", "panels_by": "sigma"}, "'sigma' is none"),
        ({"best_of": "all", "curves": ["pgd"]}, "pgd has none"),
        ({"baseline": "onw"}, "Did you mean 'own'"),
        ({"baseline": {"sgima": 1}}, "Did you mean 'sigma'"),
        ({"baseline": {"run": "own"}}, "its own `baseline`"),
        ({"baseline": "own", "best_of": "all"}, "goes with neither"),
        ({"baseline": "own", "curves": ["pgd"]}, "no interval"),
    ],
)
def test_a_bad_figure_is_refused_before_any_work(sweep, configure, figure, message):
    configure(figures={"grid": figure})
    with pytest.raises(InputError, match=message):
        plan_of(sweep).figure("grid")
