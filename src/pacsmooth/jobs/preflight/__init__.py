"""The preflight is a short job that checks and times a device before the heavy jobs."""
