"""`make bench`: each measurement beside its baseline, in one run."""
