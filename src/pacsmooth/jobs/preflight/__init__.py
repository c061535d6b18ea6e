"""The short job that checks and times a device before the heavy ones."""
