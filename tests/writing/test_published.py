"""Published rows, from a user's CSV file to a table and a figure."""

from pathlib import Path

import pytest
from studies import build, plan_of

from pacsmooth.figures.figure import draw_figure
from pacsmooth.planning.published import read_published
from pacsmooth.reports.figure import FigureReport
from pacsmooth.runtime.errors import InputError

ROWS = "name,cite,0,0.5,9,acr\nSample $a_b$,key:1,99.9,0.4,0.1,0.45\n"


@pytest.mark.parametrize(
    "content",
    [
        "name,cite,0,0.5,acr\nSample é,k_1,0.710,0.004,0.45\n".encode(),
        "\ufeffMethod,Citation,R = 0,R = 0.5,ACR,,\r\nSample é,k_1,71.0%,0.4%,0.45,,\r\n,,,,,,\r\n".encode(),
        "sep=;\r\nName;BibTeX key;0;0,5;1;ACR\r\nSample é;\\cite{k_1};71,0;0,4;–;0,45\r\n".encode("cp1252"),
        "Results\t\t\r\nkey\t\tε=1/2 (%)\tε=0 (%)\tacr\r\n@k_1\tSample é\t0.4\t71.0\t.45\r\n".encode(
            "utf-16"
        ),
        '"name","cite","0","0,5","acr"\r"Sample é","k_1","0,710","0,004","0,45"\r'.encode(),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(content):
    Path("rows.csv").write_bytes(content)
    (row,) = read_published("rows.csv")
    assert (row.name, row.cite, row.acr) == ("Sample é", "k_1", "0.45")
    assert row.accuracy == ((0, "0.710"), (0.5, "0.004"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "needs a line of titles"),
        ("name,0,0.5\na,0.7,0.5", "needs a line of titles"),
        ("name,cite,0", "no rows"),
        ("name,cite,0\na,,0.7", "one BibTeX key"),
        ("name,cite,0\na,k} \\input{x,0.7", "one BibTeX key"),
        ("name,cite,0\na,k,71\nb,k,0.7", "'b' may be in fractions"),
        ("name,cite,0\na,k,710", "above 100%"),
        ("name,cite,0\na,k,0,7", "a title of its own"),
        ("name,cite,0,0.0\na,k,0.7,0.6", "the same radius"),
        ("name,cite,0\na,k,0.7\na,l,0.6", "two rows are called 'a'"),
        ("name,cite,0\na,k,0.7 ± 0.1", "not one number"),
        ("name,cite,sigma\na,k,0.5", "'sigma' is no radius"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(content, cause):
    Path("rows.csv").write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=f"rows.csv: .*{cause}"):
        read_published("rows.csv")


def test_a_table_sets_them_apart_and_never_makes_them_bold(sweep, configure):
    table = {"figure": "grid", "curves": ["accuracy", "acr"], "published": "rows.csv", "bold": True}
    configure(tables={"t": table | {"columns": ["n"]}})
    (sweep / "rows.csv").write_text(ROWS)
    _, stage = build(sweep, "t", "table")
    heading, row = (sweep / "results/tables/t.md").read_text().splitlines()[-4:-2]
    assert heading.startswith("| *Published estimates, which are no proofs* |")
    assert row == r"| Sample \$a\_b\$ [@key:1] |  | 0.999 | – | 0.004 | 0.45 | – |"
    assert r"{Sample \$a\_b\$ \cite{key:1}} & 0.999 &" in (sweep / "results/tables/t.tex").read_text()
    (sweep / "rows.csv").write_text(ROWS.replace("99.9", "99.8"))
    assert plan_of(sweep).named("table", "t").id != stage.id


def test_a_figure_draws_them_as_estimates_and_cites_them(sweep, configure):
    configure(figures={"grid": {"curves": ["accuracy"], "published": "rows.csv"}})
    (sweep / "rows.csv").write_text(ROWS)
    store, stage = build(sweep, "grid", "figure")
    figure, _ = draw_figure(store, stage)
    *proofs, published = figure.axes[0].lines
    assert published.get_xydata().tolist() == [[0, 0.999], [0.5, 0.004]]
    assert published.get_color() not in [line.get_color() for line in proofs]
    assert figure.subfigs[0].legends[0].texts[-1].get_text() == "Sample $a_b$ (published estimate)"
    assert r"no proofs: Sample \$a\_b\$ \cite{key:1}." in (sweep / "figures/grid.caption.tex").read_text()
    assert "Published estimates" in FigureReport(store, stage).numbers()._repr_html_()


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"published": "rows.csv"}, "Add accuracy or acr"),
        ({"published": "nowhere.csv", "curves": ["acr"]}, "cannot be read"),
        (
            {"published": "rows.csv", "curves": ["accuracy"], "radii": [0.25]},
            "needs a value under one of 0.25",
        ),
        ({"bold": True, "curves": ["test"]}, "marks the best proof"),
        ({"best_of": "all", "columns": ["kl"]}, "a row has several"),
    ],
)
def test_a_bad_table_is_refused_before_any_work(sweep, configure, table, cause):
    (sweep / "rows.csv").write_text(ROWS)
    configure(tables={"t": {"figure": "grid"} | table})
    with pytest.raises(InputError, match=cause):
        plan_of(sweep).named("table", "t")
