# The same model without the values of earlier years.
variant: no_last_year
model: {last_year: false}
