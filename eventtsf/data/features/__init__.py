"""The inputs of the seasonal head. Each source reads a window's past, and describes its future steps."""
