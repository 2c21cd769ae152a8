# The network sees only the references' gaps.
variant: time_only
model: {condition_on: time}
