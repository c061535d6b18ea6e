"""Text as LaTeX, and what a document needs for the letters that plain pdfLaTeX lacks."""

import logging
import re
import unicodedata
from collections.abc import Collection

from pylatexenc.latexencode import unicode_to_latex

from pacsmooth.figures.curves import citation
from pacsmooth.settings.displays import split_keeping_separators
from pacsmooth.settings.stages import DisplaySettings

log = logging.getLogger(__name__)

# The letters whose commands need no package. Those of the others do, so they are written as they are.
KNOWN = re.compile("[ -~¡-¥§©«®°-³µ-·¹»-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-žΑ-ΡΣ-Ωα-ωϑϕϵ–—‘’‚“”„†‡•…‹›€ℓ←→−∞≈≠≤≥]")
# These are missing from LaTeX's default font encoding.
IN_T1 = "«»‹›‚„ÐðÞþĐđŊŋĄąĘęĮįŲų"
OWN_COMMANDS = {chr(ord("₀") + digit): rf"\ensuremath{{_{digit}}}" for digit in range(10)} | {
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row, these two would belong to the line break before them.
    "*": "{*}",
    "±": r"\ensuremath{\pm}",
    **{letter: rf"\textcommabelow{{{base}}}" for letter, base in zip("ȘșȚț", "SsTt", strict=True)},
}


def commands_of(display: DisplaySettings) -> dict[str, str]:
    """The parts of a display's text that are not escaped, each as LaTeX: its maths and its citations."""
    maths = {each: "".join(c if c.isascii() else _letter(c) for c in each) for each in display.formulas}
    return maths | {citation(row): rf"\cite{{{row.cite}}}" for row in display.published}


def latex(text: str, commands: dict[str, str]) -> str:
    parts = split_keeping_separators(" ".join(text.split()), commands)
    parts[1::2] = [commands[part] for part in parts[1::2]]
    parts[::2] = ["".join(map(_letter, unicodedata.normalize("NFC", part))) for part in parts[::2]]
    return "".join(parts)


def latex_file(lines: Collection[str], name: str) -> str:
    """The file of these lines. If plain pdfLaTeX would stop at it, a comment and a warning say why."""
    text = "".join(f"{line}\n" for line in lines)
    lacking = list(
        dict.fromkeys(letter for letter in text if not (letter.isascii() and letter.isprintable()))
    )
    lacking.remove("\n")
    if not lacking:
        return text
    listed = " ".join(letter if letter.isprintable() else f"U+{ord(letter):04X}" for letter in lacking[:20])
    need = (
        f"LuaLaTeX or XeLaTeX, with fontspec and a font that has {listed}. For pdfLaTeX, load a package for "
        "that script, or give other names under `labels` and in a source's `title`."
    )
    log.warning(f"Warning: {name} needs {need}")
    return f"% Needs {need}\n{text}"


def _letter(letter: str) -> str:
    if letter in OWN_COMMANDS:
        return OWN_COMMANDS[letter]
    if not KNOWN.match(letter):
        return letter
    command = str(unicode_to_latex(letter))
    return rf"{{\fontencoding{{T1}}\selectfont{command}}}" if letter in IN_T1 else command
