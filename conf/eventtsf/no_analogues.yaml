# The same model without event analogues.
variant: no_analogues
model: {analogues: false}
