"""The EventTSF model: its training loss and its sampler."""
