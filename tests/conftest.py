import os
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def skip_unless(available, reason):
    """CI supplies everything, so there a missing prerequisite is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared_data():
    skip_unless(SHARED_DATA.is_dir(), "needs the real data sets in ../shared/data")
    return SHARED_DATA
