"""How drawings look: sizes, colours, fonts and formulas, under a user's style sheet if there is one."""

import io
import logging
import textwrap
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from pacsmooth.runtime.files import atomic_path
from pacsmooth.settings.curves import BLUE, GREEN, ORANGE, PURPLE, RED, SKY
from pacsmooth.settings.displays import ESCAPED_DOLLAR, Appearance, split_keeping_separators

log = logging.getLogger(__name__)

# The colours that are most alike under colour blindness come last.
PALETTE = (BLUE, ORANGE, GREEN, "#000000", SKY, RED, PURPLE)
STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": "medium",
    "axes.titlepad": 8,
    "axes.prop_cycle": f"cycler(color={[colour[1:] for colour in PALETTE]})",
    "legend.fontsize": "small",
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0.8,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    # Names are text, whatever dollar signs they hold.
    "text.parse_math": False,
    "text.usetex": False,
}
_BUNDLED_FONT = "DejaVu Sans"
# While text is wrapped, this character stands for a space within a formula.
_HARD_SPACE = "\0"


class Drawing(Figure):
    """A matplotlib figure that keeps its style when it is saved, or shown in a notebook."""

    style: Any = STYLE
    # These parts of the footer had no room in it, and belong in the caption.
    footer_overflow: tuple[str, ...] = ()

    def savefig(self, fname: Any, **options: Any) -> None:
        """Save the figure as matplotlib does, but under the figure's own style."""
        with using_style(self.style):
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        """Return the figure as PNG bytes, for a notebook to show."""
        self.savefig(png := io.BytesIO(), format="png", dpi=130)
        return png.getvalue()


def save_figure(figure: Drawing, *paths: Path) -> None:
    """Write the figure to each path atomically, in the format of the path's suffix."""
    for path in paths:
        with atomic_path(path) as scratch:
            # Without a date, equal figures are equal files.
            figure.savefig(scratch, metadata={"CreationDate": None} if path.suffix == ".pdf" else None)


@contextmanager
def using_style(style: Any) -> Iterator[None]:
    """Apply these matplotlib settings within the block, and silence warnings of missing glyphs.

    `style_for` gives its own warning of those glyphs.
    """
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|.* does not support")
        yield


def style_for(look: Appearance, sheet: str, text: str) -> Any:
    """Return matplotlib's settings: ours, then the style sheet's and `look`'s, with fonts for all of `text`.

    `sheet` is the content of a style file, or empty.
    """
    style = STYLE | _parse_style_sheet(sheet) | {"text.parse_math": False}
    if style["text.usetex"]:
        log.warning("Warning: the style's text.usetex is ignored, since names are not LaTeX. Set `font`.")
    style |= {"text.usetex": False} | ({"font.size": look.font_size} if look.font_size else {})
    with mpl.rc_context(style):
        return style | {"font.family": _fonts_for(text, [look.font] if look.font else None)}


def typeset_formulas(text: Text, formulas: Collection[str]) -> Text:
    """Make a text artist show these formulas as maths, and any other dollar sign as itself. Return it."""
    parts = split_keeping_separators(text.get_text(), formulas)
    if len(parts) > 1:
        parts[::2] = [part.replace("$", ESCAPED_DOLLAR) for part in parts[::2]]
        text.set(text="".join(parts), parse_math=True)
    return text


def wrap_text(text: str, width: int, formulas: Collection[str]) -> str:
    """Return the text wrapped into lines of at most `width` characters, without breaking any formula."""
    parts = split_keeping_separators(" ".join(text.split()), formulas)
    parts[1::2] = [part.replace(" ", _HARD_SPACE) for part in parts[1::2]]
    is_plain = len(parts) == 1
    lines = textwrap.fill("".join(parts), width, break_long_words=is_plain, break_on_hyphens=is_plain)
    return lines.replace(_HARD_SPACE, " ")


def _parse_style_sheet(sheet: str) -> dict[str, Any]:
    """Return the settings in the content of a matplotlib style file."""
    if not sheet:
        return {}
    with TemporaryDirectory() as folder:
        (path := Path(folder, "style.mplstyle")).write_text(sheet, encoding="utf-8")
        return dict(mpl.rc_params_from_file(path, use_default_template=False))  # type: ignore[arg-type]


def _fonts_for(text: str, wanted: list[str] | None) -> list[str]:
    """Return the names of the wanted font and of fallbacks for the characters of `text` that it lacks.

    Warn if the wanted font is not installed, or if no font has some character.
    """
    if not (first := _installed_family(wanted)):
        _rescan_fonts()
        first = _installed_family(wanted)
    if not first:
        name = ", ".join(wanted or mpl.rcParams["font.family"])
        log.warning(f"Warning: the font '{name}' is not installed, so {_BUNDLED_FONT} is used.")
    fonts, lacking = list[str](), {letter for letter in text if not letter.isspace()}
    for name in _candidate_fonts(first or _BUNDLED_FONT):
        with suppress(RuntimeError, OSError, ValueError):  # A font of bitmaps, for one, cannot be loaded.
            face = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[name])))
            if (held := {letter for letter in lacking if face.get_char_index(ord(letter))}) or not fonts:
                fonts.append(name)
                lacking -= held
        if fonts and not lacking:
            return fonts
    log.warning(
        f"Warning: no installed font has {' '.join(sorted(lacking)[:20])}, so the figure shows boxes there. "
        "Install one that has, such as Noto Sans, and draw it again with -R plot."
    )
    return fonts


def _installed_family(family: list[str] | None) -> str | None:
    """Return the installed font's name for `family`, which defaults to the style's, or None if absent."""
    try:
        path = font_manager.findfont(font_manager.FontProperties(family=family), fallback_to_default=False)
    except ValueError:
        return None
    return font_manager.get_font(path).family_name


def _candidate_fonts(first: str) -> Iterator[str]:
    """Yield the names of fonts to try: `first`, then matplotlib's bundled font, then all installed fonts."""
    yield from (first, _BUNDLED_FONT)
    _rescan_fonts()
    # The font Last Resort is left out, since it has a box for every character.
    yield from sorted(
        {each.name for each in font_manager.fontManager.ttflist if "Last Resort" not in each.name}
    )


def _rescan_fonts() -> None:
    """Add to matplotlib's cached list of fonts those that were installed after the list was made."""
    listed = {each.fname for each in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - listed):
        with suppress(RuntimeError, OSError, NotImplementedError):
            font_manager.fontManager.addfont(path)
