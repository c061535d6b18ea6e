"""Loading, verifying, comparing, exporting and archiving runs, and the work of `pacsmooth certify`."""
