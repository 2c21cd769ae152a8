"""The LightningModules and their data module."""
