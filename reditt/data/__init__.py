"""Event sequences: reading, splitting and preprocessing."""
