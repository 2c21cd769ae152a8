# The paper's similarity, on the default network.
variant: position
model: {matcher: position}
