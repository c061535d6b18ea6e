import os
import shutil
from pathlib import Path

import pytest
import studies

# Tests run side by side, and results are bit for bit the same only at one thread count.
os.environ["OMP_NUM_THREADS"] = "1"

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def skip_unless(available, reason):
    """CI supplies everything, so there a missing prerequisite is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared_data():
    skip_unless(SHARED_DATA.is_dir(), "needs the real data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def built_study(tmp_path_factory):
    """A tiny study with the run `mnist` built. Leave it as it is, and change `study` instead."""
    folder = studies.new_study(tmp_path_factory.mktemp("built"))
    studies.build(folder, "mnist")
    return folder


@pytest.fixture
def study(built_study, tmp_path):
    return shutil.copytree(built_study, tmp_path / "study")
