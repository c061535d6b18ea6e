"""Pausing the cycle collector leaves it as it was."""

import gc

import pytest

from pacsmooth.runtime.garbage import gc_frozen_after_imports, gc_paused


def test_the_collector_runs_again_after_an_error():
    with pytest.raises(ZeroDivisionError), gc_paused():
        1 / gc.isenabled()
    assert gc.isenabled()


def test_a_collector_that_was_off_stays_off():
    with gc_paused():
        with gc_paused():
            pass
        assert not gc.isenabled()


def test_a_command_that_imports_nothing_keeps_no_garbage():
    frozen = gc.get_freeze_count()
    with gc_frozen_after_imports():
        pass
    assert gc.get_freeze_count() <= frozen
