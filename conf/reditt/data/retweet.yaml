# The benchmarks' convention: a missed or spurious event costs one unit of the files' time.
data: {otd_cost: 1}
