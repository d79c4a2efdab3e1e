#!/bin/sh
# Verifies one shard. From the project's folder, on a file system that the nodes share:
#
#     sbatch --wait slurm.sh "$evidence"
#     sealrun merge --out "$evidence/merged" "$evidence"/shard-*
#
# $evidence is a folder outside the checkout. Slurm's own logs go to your home for the same reason:
# a new file in the checkout would have `verify` refuse.

#SBATCH --job-name=sealrun
#SBATCH --array=0-2
#SBATCH --gres=gpu:1
#SBATCH --time=30
#SBATCH --output=/home/%u/sealrun-%A-%a.log

set -eu
# An overlay needs a local disk. The store stays where it is.
export XDG_STATE_HOME="${TMPDIR:-/tmp}/sealrun-$(id -u)"
exec sealrun verify --profile "${PROFILE:-gpu}" --shard auto --out "$1/shard-$SLURM_ARRAY_TASK_ID"
