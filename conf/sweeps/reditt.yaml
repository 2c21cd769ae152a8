# A wandb sweep that minimizes the dev loss: `wandb sweep conf/sweeps/reditt.yaml`, then `wandb agent ID`.
# The agent appends each parameter as --NAME=VALUE. The shell names each run directory by its wandb id.
method: bayes
metric: {name: model/best_dev_loss, goal: minimize}
parameters:
  model.width: {values: [32, 64, 128]}
  model.dropout: {values: [0.0, 0.1, 0.2]}
  trainer.learning_rate: {distribution: log_uniform_values, min: 0.0005, max: 0.02}
command:
  - sh
  - -c
  - exec python -m reditt fit "${DATA:-simulator}" --out "runs/sweep/$WANDB_RUN_ID" --trainer.progress false "$@"
  - sh
  - ${args}
