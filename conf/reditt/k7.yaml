# The number of references.
variant: k7
model: {neighbours: 7}
