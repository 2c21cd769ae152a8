# The paper's Tables 3 to 5, on the default network. The default has cross-attention, pooling and k = 7.
datasets:
  taxi: {}
  multithumos: {}  # needs --data_root, or data: {root: DIRECTORY}
variants:
  default: {}
  no_retrieval: no_retrieval
  adaln: adaln
  concat: concat
  k1: k1
  k3: k3
  k5: k5
  time_only: time_only
  type_only: type_only
  position: position
seeds: [0, 1, 2]
settings: {data: {otd_cost: 1}}
