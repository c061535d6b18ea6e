"""What pdflatex makes of tables and of text."""

import re

import pytest
from studies import build

from pacsmooth.figures.latex import latex_file_text, to_latex
from pacsmooth.figures.markup import latex_table
from pacsmooth.figures.tables import Cell, TextTable
from pacsmooth.settings.stages import TableSettings


def twelve_runs(radii, spread, size):
    """Return the LaTeX lines of a table of twelve runs and a published row, with `radii` number columns."""
    columns = [("", "σ"), ("", "training radius")]
    columns += [("Certified accuracy", f"R = {index / 4:g}") for index in range(radii)]
    rows = [
        [Cell("0.25"), Cell(f"{run / 8:g}"), *[Cell("0.888", spread, is_bold=run == 3)] * radii]
        for run in range(12)
    ]
    published = [[Cell("Another method"), Cell(""), *[Cell("0.88")] * radii]]
    cells = TextTable("Twelve runs.", columns, rows, published, name_columns=2, fact_columns=0)
    return latex_table(cells, TableSettings(name="t", caption="", panels=(), columns=(), digits=3, size=size))


@pytest.mark.parametrize(
    ("radii", "spread", "size"),
    [(8, "", "column"), (8, "0.008", "column"), (8, "0.008", "page"), (16, "", "column")],
)
def test_twelve_runs_fit_their_width_in_type_that_can_be_read(tmp_path, pdflatex, radii, spread, size):
    table = "\n".join(twelve_runs(radii, spread, size))
    measured = r"\let\resize\resizebox\def\resizebox#1#2#3{\sbox0{#3}\typeout{WIDTHS \the\wd0 \the\linewidth}"
    log = pdflatex(tmp_path, measured + r"\resize{#1}{#2}{#3}}" + f"\n{table}\n")
    assert not re.search("Overfull|Float too large", log)
    natural, given = map(float, re.search(r"WIDTHS ([\d.]+)pt ?([\d.]+)pt", log).groups())
    assert given / natural > 0.65
    assert (given > 400) == (size == "page")
    assert table.count("0.888") == 12 * radii


def test_each_letter_compiles_or_its_file_says_what_it_needs(tmp_path, pdflatex, caplog):
    written = {letter: to_latex(letter, {}) for letter in map(chr, range(0x3100)) if not letter.isspace()}
    is_plain = {
        letter: not latex_file_text([text], "t.tex").startswith("% Needs") for letter, text in written.items()
    }
    text = " ".join(written[letter] for letter in written if is_plain[letter])
    assert "Missing character" not in pdflatex(
        tmp_path, rf"\tracinglostchars=2 \begin{{table}}\caption{{{text}}}\end{{table}}{text}"
    )
    assert all(is_plain[letter] for letter in "ßéąłőșİþσ€₀≤")
    assert not any(is_plain[letter] for letter in "шいשعक\0")
    assert "t.tex needs LuaLaTeX or XeLaTeX, with fontspec and a font that has ш." in caplog.text
    assert to_latex("e\u0301", {}) == to_latex("é", {})


def test_a_caption_and_a_table_name_the_letters_that_need_more(sweep, configure, caplog):
    table = {"figure": "grid", "labels": {"sigma": "шум"}, "caption": "At $σ_0$."}
    configure(tables={"t": table}, figures={"grid": {"caption": "猫"}})
    build(sweep, "t", "table")
    build(sweep, "grid", "figure")
    for path, letters in (("results/tables/t.tex", "ш у м"), ("figures/grid.caption.tex", "猫")):
        assert f"{path} needs LuaLaTeX" in caplog.text
        assert f"a font that has {letters}." in (sweep / path).read_text().partition("\n")[0]
    assert r"At $\ensuremath{\sigma}_0$." in (sweep / "results/tables/t.tex").read_text()
