import graphlib
import re
import runpy
import subprocess
import sys

import pytest

import pacsmooth
from pacsmooth.bundle import BUNDLE, PACKAGE
from pacsmooth.fingerprints.syntax import imports_in
from pacsmooth.fingerprints.user_code import library_file

REFERENCES = str(BUNDLE / "docs/make_references.py")
PAGES = [BUNDLE / "README.md", BUNDLE / "CHANGELOG.md", *sorted((BUNDLE / "docs").glob("*.md"))]


def test_the_config_reference_is_the_schemas():
    reference = runpy.run_path(REFERENCES)["reference"]()
    assert (BUNDLE / "docs/config.md").read_text() == reference, "run docs/make_references.py"
    assert "| None" not in reference


def test_the_python_reference_is_the_docstrings_and_has_every_public_name():
    api = runpy.run_path(REFERENCES)["api"]()
    assert (BUNDLE / "docs/api.md").read_text() == api, "run docs/make_references.py"
    assert [name for name in pacsmooth.__all__ if f"`{name}`" not in api] == ["__version__"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                file
            )


def test_statistics_planning_and_verifying_need_no_torch():
    modules = [
        "stats.design",
        "stats.bounds",
        "jobs.snakemake.bridge",
        "figures.curves",
        "cli.verify",
        "cli.plan",
    ]
    imports = "; ".join(f"import pacsmooth.{module}" for module in modules)
    program = f"import sys; {imports}; pacsmooth.kl_inverse(0, 1); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_the_json_schema_is_current():
    schema = runpy.run_path(REFERENCES)["json_schema"]()
    assert (BUNDLE / "workflow/schemas/config.schema.json").read_text() == schema


def test_imports_run_the_way_that_the_architecture_page_says():
    table = (BUNDLE / "docs/architecture.md").read_text().partition("## Layers")[2].partition("\n## ")[0]
    order = ["bundle", *re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", table, re.M)))]
    for path in PACKAGE.glob("[a-z]*/**/*.py"):
        imported = set(re.findall(r"^ *from pacsmooth\.(\w+)", path.read_text(), re.M))
        assert imported <= set(order[: order.index(path.relative_to(PACKAGE).parts[0]) + 1]), path


def test_the_method_knows_nothing_of_the_store_the_configs_files_or_snakemake():
    """Through any chain of imports, also those inside functions."""
    method = [
        path for package in ("stats", "training", "certifying") for path in (PACKAGE / package).rglob("*.py")
    ]
    waiting = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in method]
    reached = set()
    while waiting:
        module = waiting.pop()
        if module not in reached and (file := library_file(module)):
            waiting += [
                f"{origin}{end}"
                for origin, name in imports_in(module, file, file.parse())
                for end in ("", f".{name}")
                if name
            ]
        reached.add(module)
    assert "pacsmooth.nets.posterior" in reached
    config = r"settings\.(config|stages|stored|layers)"
    foreign = rf"snakemake|yaml|pacsmooth\.(store|steps|planning|jobs|{config})\b"
    assert not [module for module in reached if re.match(foreign, module)]


def test_one_file_of_the_library_edits_snakemakes_objects():
    edit = re.compile(
        r"\b(workflow|dag|job|rule)\.[\w.]+(\[.*\])?( [|+-]?= |\.(add|append|update)\()|setattr\("
    )
    files = [path.name for path in (PACKAGE / "jobs").rglob("*.py") if edit.search(path.read_text())]
    assert files == ["internals.py"]


def test_only_the_store_and_the_planner_search_the_graph_of_stages():
    """Other code takes a `Run`."""
    search = re.compile(r"\.ancestors\b|\.parents_with\(|(stage|run|bound|shard|display|export)\.parents\[")
    files = [
        *PACKAGE.rglob("*.py"),
        *BUNDLE.glob("workflow/scripts/*.py"),
        *BUNDLE.glob("benchmarks/**/*.py"),
    ]
    searching = {path.parent.name for path in files if search.search(path.read_text())}
    assert searching <= {"store", "planning"}
    assert "store" in searching


def test_no_modules_import_each_other():
    """Imports inside functions and for type checking count too."""
    modules = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in PACKAGE.rglob("*.py")
    }
    imports = {}
    for module in (each for each in modules if not each.endswith("__init__")):
        found = imports_in(module, file := library_file(module), file.parse())
        imports[module] = {each for origin, name in found for each in (origin, f"{origin}.{name}")} & modules
    assert imports["pacsmooth.certifying.certificate"] >= {"pacsmooth.certifying.wording"}
    graphlib.TopologicalSorter(imports).prepare()
