#!/bin/bash
# One fit on several GPU nodes. From the repository's root, after `make install FAISS=gpu`:
#   sbatch scripts/slurm.sh reditt taxi --out runs/taxi
# All nodes must share the run directory. Before its time limit the job requeues itself, and resumes from its checkpoint.
#SBATCH --job-name=reditt-eventtsf
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=02:00:00
#SBATCH --requeue
#SBATCH --signal=SIGUSR1@90
set -euo pipefail

srun .venv/bin/python -m "$1" fit "${@:2}" --config cluster --resume --evaluate
