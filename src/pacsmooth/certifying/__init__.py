"""Voting, the certifiers and the certificate."""
