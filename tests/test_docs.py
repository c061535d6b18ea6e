import re
import runpy
import subprocess
import sys

import pytest

from pacsmooth.bundle import BUNDLE

PAGES = [BUNDLE / "README.md", *sorted((BUNDLE / "docs").glob("*.md"))]


def test_the_config_reference_is_the_schemas():
    reference = runpy.run_path(BUNDLE / "docs/make_config_reference.py")["reference"]()
    assert (BUNDLE / "docs/config.md").read_text() == reference, "run docs/make_config_reference.py"
    assert "| None" not in reference


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_statistics_planning_and_verifying_need_no_torch():
    modules = [
        "stats.design",
        "stats.bounds",
        "planning.snakemake_bridge",
        "figures.curves",
        "cli.verify",
        "cli.plan",
    ]
    imports = "; ".join(f"import pacsmooth.{module}" for module in modules)
    program = f"import sys; {imports}; pacsmooth.kl_inverse(0, 1); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
