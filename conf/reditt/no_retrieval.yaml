# The same network with no references.
variant: no_retrieval
model: {neighbours: 0}
