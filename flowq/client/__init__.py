"""Submitting runs, and reading and steering them from any process."""
