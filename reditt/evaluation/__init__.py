"""The evaluators behind `trainer.test` and `evaluate`."""
