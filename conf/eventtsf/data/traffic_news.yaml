# The paper's window for this set, in steps.
data: {segment: 48, history: 192, horizon: 192}
