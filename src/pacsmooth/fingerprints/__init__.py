"""Hashes of code and of files, which tell when a result is out of date."""
