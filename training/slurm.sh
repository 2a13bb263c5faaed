#!/usr/bin/env bash
# sbatch training/slurm.sh configs/cvss.yaml [key=value ...]
# Submit it from the repository's folder, with the environment active. Submit it again to resume.
#SBATCH --job-name=speechlm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@300
set -euo pipefail

first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# Single quotes, since each machine has its own SLURM_NODEID.
srun --kill-on-bad-exit=0 bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' launch \
    --config_file configs/accelerate/nodes.yaml \
    --zero_stage "${ZERO_STAGE:-2}" \
    --num_machines "$SLURM_NNODES" \
    --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
    --main_process_ip "$first" \
    --main_process_port "${PORT:-29500}" \
    training/train.py "$@"
