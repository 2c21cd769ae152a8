#!/bin/bash
# An experiment, shared between the tasks of an array, with one GPU each:
#   sbatch scripts/slurm_array.sh reditt ablations --out runs/ablations
#SBATCH --job-name=reditt-eventtsf
#SBATCH --array=0-7
#SBATCH --gpus=1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
set -euo pipefail

.venv/bin/python -m "$1" experiment "${@:2}"
