# The simulator's sequences share one time axis, and are recorded until this time.
data: {observed_until: 200}
