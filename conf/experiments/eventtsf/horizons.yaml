# Accuracy against the horizon. `python -m benchmarks.horizons` gives training and sampling time against it.
datasets:
  simulator_48: {source: simulator, data: {horizon: 48}}
  simulator_192: {source: simulator, data: {horizon: 192}}
  simulator_768: {source: simulator, data: {horizon: 768}}
variants: {default: {}, no_events: no_events}
seeds: [0, 1, 2]
