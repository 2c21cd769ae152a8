# Uniform timesteps in training, and even steps in the solver.
variant: uniform_timestep
model: {timestep: uniform}
