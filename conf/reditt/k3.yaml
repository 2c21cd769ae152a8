# The number of references.
variant: k3
model: {neighbours: 3}
