"""Forecasts that are derived from sampled trajectories."""
