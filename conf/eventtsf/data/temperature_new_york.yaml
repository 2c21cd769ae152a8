# The paper's window for this set, in steps.
data: {segment: 24, history: 168, horizon: 192}
