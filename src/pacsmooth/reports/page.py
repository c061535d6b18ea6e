"""The self-contained HTML page around a report."""

import html
from pathlib import Path

# The policy keeps the page self-contained even if an edited notebook refers to the web.
PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{style}</style>
</head>
<body><main>{body}</main></body>
</html>
"""


def page(title: str, body: str) -> str:
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    return PAGE.format(title=html.escape(title), style=style, body=body)
