"""Tables and captions as LaTeX and as Markdown, with all text escaped."""

import logging
import re
from itertools import groupby

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from pacsmooth.figures.tables import Cells

log = logging.getLogger(__name__)

# What the library lacks, or writes in a way that needs a package or another font encoding.
_OWN_RULES = {chr(ord("₀") + digit): f"$_{digit}$" for digit in range(10)} | {
    "|": r"\textbar{}",
    '"': "''",
    "[": "{[}",  # At the start of a row, these two would belong to the line break before them.
    "*": "{*}",
}


def latex(text: str) -> str:
    def kept(letter: str) -> str:
        log.warning(f"Warning: LaTeX has no command for {letter}. It needs LuaLaTeX or XeLaTeX, and a font.")
        return letter

    own = UnicodeToLatexConversionRule(RULE_DICT, {ord(key): value for key, value in _OWN_RULES.items()})
    encoder = UnicodeToLatexEncoder(
        conversion_rules=[own, "defaults"], unknown_char_policy=kept, unknown_char_warning=False
    )
    return str(encoder.unicode_to_latex(" ".join(text.split())))


def latex_table(table: Cells, maths: list[str]) -> str:
    """`maths` are the user's labels that hold some between dollar signs, and stay as they are."""

    def cell(text: str) -> str:
        parts = re.split(r"(\$[^$]+\$)", text) if text in maths else [text]
        return "".join(part if index % 2 else _spaced(part) for index, part in enumerate(parts))

    def row(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    shared, rules, start = [], [], 1
    for heading, group in groupby(table.columns, key=lambda column: column[0]):
        span = len(list(group))
        shared.append(rf"\multicolumn{{{span}}}{{c}}{{{cell(heading)}}}")
        if heading:
            rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
        start += span
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{latex(table.caption)}}}",
        rf"\label{{tab:{re.sub(r'[^A-Za-z0-9_.+-]', '-', table.name)}}}",
        rf"\begin{{tabular}}{{{'l' * table.words}{'r' * (len(table.columns) - table.words)}}}",
        r"\toprule",
        row(shared),
        *rules,
        row([cell(name) for _, name in table.columns]),
        r"\midrule",
        *(row(list(map(cell, cells))) for cells in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def markdown_table(table: Cells, maths: list[str]) -> str:
    def row(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def cell(text: str) -> str:
        return text.replace("|", r"\|") if text in maths else _markdown(text)

    head = [", ".join(map(cell, filter(None, column))) for column in table.columns]
    rule = ["---" if index < table.words else "---:" for index in range(len(head))]
    body = [row(list(map(cell, cells))) for cells in table.rows]
    return "\n".join([row(head), row(rule), *body, "", _markdown(table.caption)]) + "\n"


def _spaced(text: str) -> str:
    """As LaTeX, with any space at its ends kept."""
    return latex(f"x{text}x")[1:-1] if text != text.strip() else latex(text)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", " ".join(text.split()))
