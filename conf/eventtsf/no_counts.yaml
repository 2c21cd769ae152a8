# The same model without the mass at zero and integer samples.
variant: no_counts
model: {counts: false}
