# The network sees only the references' types.
variant: type_only
model: {condition_on: type}
