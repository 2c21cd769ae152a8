# The preset paper without retrieval, which is ADiff4TPP.
variant: adiff4tpp
model: {flow: sequence, depth: 2, dropout: 0, solver_steps: 32, samples: 1, batch_events: 2048, neighbours: 0}
