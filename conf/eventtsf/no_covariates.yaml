# The same model without the covariates that the data options name.
variant: no_covariates
model: {covariates: false}
