"""What both forecasters use: layers, flows, metrics, tables, run directories and training."""
