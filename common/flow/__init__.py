"""Flow matching: the probability path, its schedule, the ODE solver and the sampling noise."""
