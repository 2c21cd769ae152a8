# The number of references.
variant: k1
model: {neighbours: 1}
