"""Forecasts from a trained model, as arrays."""
