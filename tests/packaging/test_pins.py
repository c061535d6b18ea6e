"""pyproject.toml's ranges, pip's pins and conda's environment agree."""

import tomllib

import yaml
from packaging.requirements import Requirement
from packaging.version import Version

from pacsmooth.bundle import BUNDLE
from pacsmooth.runtime.provenance import VERSION

PROJECT = tomllib.loads((BUNDLE / "pyproject.toml").read_text())["project"]
RANGES = [Requirement(each) for each in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["demo"]]
CONDA_NAMES = {
    "jupyter-client": "jupyter_client",
    "matplotlib": "matplotlib-base",
    "nbconvert": "nbconvert-core",
    "seaborn": "seaborn-base",
    "torch": "pytorch",
}


def pins(file):
    lines = [line.partition("#")[0].strip() for line in (BUNDLE / "envs" / file).read_text().splitlines()]
    requirements = [Requirement(line) for line in lines if line and not line.startswith("-r ")]
    assert all([clause.operator for clause in each.specifier] == ["=="] for each in requirements)
    return {each.name: (str(each.specifier).removeprefix("=="), each.extras) for each in requirements}


def test_every_dependency_is_pinned_within_its_range():
    pinned = pins("requirements.txt")
    assert set(pinned) == {each.name for each in RANGES}
    for each in RANGES:
        version, extras = pinned[each.name]
        assert version in each.specifier
        assert extras == each.extras


def test_snakemake_and_its_plugins_are_promised_only_in_the_tested_minor_release():
    pinned, ranges = pins("requirements.txt"), [each for each in RANGES if each.name.startswith("snakemake")]
    assert len(ranges) == 3
    for each in ranges:
        tested = Version(pinned[each.name][0])
        assert f"{tested.major}.{tested.minor + 1}" not in each.specifier
        assert f"{tested.major}.{tested.minor - 1}.99" not in each.specifier


def test_the_dev_pins_only_add():
    assert not set(pins("requirements-dev.txt")) & set(pins("requirements.txt"))


def test_conda_has_all_that_the_scripts_need():
    environment = yaml.safe_load((BUNDLE / "envs/environment.yaml").read_text())
    assert environment["channels"] == ["conda-forge"]
    *from_conda, _, from_pip = environment["dependencies"]
    pinned = dict(each.replace("==", "=").split("=") for each in from_conda + from_pip["pip"])
    for each in RANGES:
        if not each.name.startswith("snakemake"):
            assert pinned[CONDA_NAMES.get(each.name, each.name)] in each.specifier


def test_certificates_name_the_package_version():
    assert PROJECT["version"] == VERSION
