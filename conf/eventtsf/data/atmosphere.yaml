# The paper's window for this set, in steps.
data: {segment: 144, history: 288, horizon: 288}
