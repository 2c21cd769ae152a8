# The dev split only stops training and calibrates.
variant: no_dev_training
model: {final_fraction: 0}
