"""The certifiers and the certificate."""
