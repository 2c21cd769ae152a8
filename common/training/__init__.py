"""The parts of training and evaluation that depend on Lightning."""
