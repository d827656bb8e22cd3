#!/usr/bin/env bash
# Runs distreg as a Slurm job. Options before the script's name override those below.
#
#   sbatch --ntasks=4 launch/slurm.sh fit site-*.csv --response y --out results
#
#SBATCH --job-name=distreg
#SBATCH --output=distreg-%j.log
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
set -euo pipefail

if [[ $# -eq 0 || -z ${SLURM_JOB_ID:-} ]]; then
    echo "usage: sbatch --ntasks=RANKS [OPTION...] slurm.sh COMMAND [ARGUMENT...]" >&2
    exit 2
fi

threads=${SLURM_CPUS_PER_TASK:-1}
export OMP_NUM_THREADS=$threads OPENBLAS_NUM_THREADS=$threads MKL_NUM_THREADS=$threads

# srun reads SLURM_MPI_TYPE as its --mpi option. Other libraries get the cluster's default.
case $(mpiexec --version 2>/dev/null) in
    *"Open MPI"* | *OpenRTE*) export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix} ;;
    *HYDRA*) export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2} ;;
esac

# srun does not inherit --cpus-per-task in Slurm 22.05, and by default it leaves the other ranks
# waiting when one dies.
exec srun --cpus-per-task="$threads" --cpu-bind=cores --kill-on-bad-exit=1 distreg "$@"
