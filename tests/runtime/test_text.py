"""Decoding a user's text file, in the encodings that editors and spreadsheets save."""

import pytest

from pacsmooth.bundle import BUNDLE
from pacsmooth.runtime.files import decode_text

# charset_normalizer's own choice misreads each of these texts in some encoding.
MISREAD = ["x: ½\n", "é\nè\n"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", [*MISREAD, "", "title: “Müller’s” – €5\r\n"])
def test_text_comes_back_as_it_was_typed(text, encoding):
    assert decode_text(text.encode(encoding)) == text


def test_the_shipped_config_keeps_its_greek():
    assert "σ = 0.25" in decode_text((BUNDLE / "config.yaml").read_bytes())


def test_another_code_page_keeps_its_paths():
    assert decode_text("1.png,猫。\n2.png,犬".encode("shift_jis")).split("\n")[1].startswith("2.png,")
