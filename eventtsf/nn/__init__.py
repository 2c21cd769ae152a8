"""The layers of EventTSF. They take sizes and tensors, and import neither pandas nor Lightning."""
