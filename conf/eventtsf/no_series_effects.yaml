# The same model without each series' own regression on events and covariates.
variant: no_series_effects
model: {series_effects: false}
