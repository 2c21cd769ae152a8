# The k references are concatenated, not pooled.
variant: concat
model: {aggregation: concat}
