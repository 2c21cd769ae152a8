# The number of references.
variant: k5
model: {neighbours: 5}
