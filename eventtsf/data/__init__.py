"""Series and events: reading, splitting, scaling and windowing."""
