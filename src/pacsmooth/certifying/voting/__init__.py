"""Casting noisy votes, as fast as the device allows."""
