"""Experiment files, and the comparison of their runs."""
