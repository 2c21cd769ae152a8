# The same model without the removal of strong trends.
variant: no_trend
model: {trend: false}
