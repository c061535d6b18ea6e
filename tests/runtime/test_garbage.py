"""Pausing the cycle collector leaves it as it was."""

import gc

import pytest

from pacsmooth.runtime.garbage import lasting_imports, without_collecting


def test_the_collector_runs_again_after_an_error():
    with pytest.raises(ZeroDivisionError), without_collecting():
        1 / gc.isenabled()
    assert gc.isenabled()


def test_a_collector_that_was_off_stays_off():
    with without_collecting():
        with without_collecting():
            pass
        assert not gc.isenabled()


def test_a_command_that_imports_nothing_keeps_no_garbage():
    frozen = gc.get_freeze_count()
    with lasting_imports():
        pass
    assert gc.get_freeze_count() <= frozen
