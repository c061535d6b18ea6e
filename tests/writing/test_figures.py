import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from PIL import Image
from scipy.stats import binomtest
from studies import build, certificate, plan_of

from pacsmooth.figures.figure import draw_figure
from pacsmooth.runtime.errors import InputError


@pytest.fixture
def draw(sweep, configure):
    def drawn(**figure):
        configure(figures={"grid": figure})
        return draw_figure(*build(sweep, "grid", "figure", plot=False))[0]

    return drawn


def mean_bound(folder, sigma, delta, index):
    names = (f"own-sigma-{sigma}-bound_delta-{delta}-seed-{seed}" for seed in (0, 1))
    return np.mean([certificate(folder, name)["bound"][index] for name in names])


def legend_of(figure):
    (legend,) = figure.legends
    return {text.get_text(): line for text, line in zip(legend.texts, legend.legend_handles, strict=True)}


def pen(line):
    return to_hex(line.get_color()), line._unscaled_dash_pattern, line.get_marker()


def test_a_setting_on_x_and_another_over_panels(sweep, draw):
    figure = draw(x="bound.delta", radii=[0, 0.25], panels_by="sigma", curves=["bound"], xscale="log")
    assert [panel.get_title() for panel in figure.axes] == ["σ = 0.25", "σ = 0.5"]
    assert list(legend_of(figure)) == ["R = 0", "R = 0.25"]
    for panel, sigma in zip(figure.axes, (0.25, 0.5), strict=True):
        for index, line in enumerate(panel.lines):
            expected = [[delta, mean_bound(sweep, sigma, delta, index)] for delta in (0.001, 0.01)]
            assert line.get_xydata() == pytest.approx(np.array(expected))


def test_each_line_is_in_the_legend_as_it_is_drawn(draw):
    figure = draw(panels_by="sigma", curves=["bound", "test"])
    legend = legend_of(figure)
    assert len({str(pen(line)) for line in legend.values()}) == 4
    for panel in figure.axes:
        assert set(map(pen, panel.lines)) == set(map(pen, legend.values()))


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
    parts = [*figure.axes, *figure.legends, figure._supxlabel]
    boxes = [part.get_tightbbox() for part in parts]
    assert figure.get_figwidth() == {"column": 3.25, "page": 6.75}.get(str(look["size"]), 6)
    for index, box in enumerate(boxes):
        assert figure.bbox.padded(1).contains(*box.min)
        assert figure.bbox.padded(1).contains(*box.max)
        assert not box.padded(-1).count_overlaps(boxes[:index])


def test_a_style_file_applies_and_an_edit_to_it_draws_again(sweep, configure):
    look = {"style": "paper.mplstyle", "size": [4, 3], "footer": "caption", "caption": "50% of it."}
    configure(figures={"grid": look | {"xlabel": r"$\epsilon$", "ylim": [0.1, None], "legend": "none"}})
    (sweep / "paper.mplstyle").write_text("lines.linewidth: 3\nsavefig.dpi: 50\n")
    figure, _ = draw_figure(*(built := build(sweep, "grid", "figure")))
    panel = figure.axes[0]
    assert (panel.lines[0].get_linewidth(), panel.get_ylim(), figure.legends) == (3, (0.1, 1), [])
    assert Image.open(sweep / "figures/grid.png").size == (200, 150)
    assert not figure.get_supxlabel()
    assert (
        (sweep / "figures/grid.caption.tex").read_text().startswith(r"\caption{50\% of it. Preset: demo (mod")
    )
    (sweep / "paper.mplstyle").write_text("lines.linewidth: 2\n")
    assert plan_of(sweep).figure("grid").id != built[1].id


def test_letters_that_the_font_lacks_get_another_or_a_warning(draw, caplog):
    figure = draw(font="cmss10", labels={"sigma": "шум"})
    assert figure.legends[0].texts[0].get_fontfamily() == ["cmss10", "DejaVu Sans"]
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
    ],
)
def test_a_bad_figure_is_refused_before_any_work(sweep, configure, figure, message):
    configure(figures={"grid": figure})
    with pytest.raises(InputError, match=message):
        plan_of(sweep).figure("grid")
