"""Turning files and arrays into the pixels that get the noise."""
