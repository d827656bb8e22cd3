#!/usr/bin/env bash
# Submits distreg to OpenPBS or PBS Professional. Untested under a real PBS.
# qsub gives a job script no arguments, so run this script itself; it calls qsub.
#
#   launch/pbs.sh 4 -q short -l walltime=00:10:00 -- fit site-*.csv --response y --out results
set -euo pipefail

usage() {
    echo "usage: $0 RANKS [QSUB-OPTION...] -- COMMAND [ARGUMENT...]" >&2
    exit 2
}

[[ ${1:-} =~ ^[1-9][0-9]*$ ]] || usage
ranks=$1
shift
qsub=(qsub)
while [[ $# -gt 0 && $1 != -- ]]; do
    qsub+=("$1")
    shift
done
[[ $# -ge 2 ]] || usage
shift

# Full paths and `env`, because Open MPI does not pass the environment on to other nodes.
threads=${DISTREG_THREADS:-1}
mpiexec=$(command -v mpiexec) || { echo "$0: mpiexec is not on PATH" >&2; exit 2; }
distreg=$(command -v distreg) || { echo "$0: distreg is not on PATH" >&2; exit 2; }
rank=(env {OMP,OPENBLAS,MKL}_NUM_THREADS="$threads" "$distreg" "$@")

# Ranks stay unbound: on a shared node, mpiexec may not know which cores are this job's.
case $("$mpiexec" --help 2>&1) in
    *--cpu-bind*) unbound="--cpu-bind none" ;; # Cray PALS
    *) unbound="--bind-to none" ;;
esac

# mpiexec ends every rank when one dies.
"${qsub[@]}" <<JOB
#!/bin/bash
#PBS -N distreg
#PBS -S /bin/bash
#PBS -V
#PBS -j oe
#PBS -l select=$ranks:ncpus=$threads:mpiprocs=1:ompthreads=$threads
#PBS -l walltime=01:00:00
cd "\$PBS_O_WORKDIR" || exit
exec $(printf %q "$mpiexec") -n $ranks --hostfile "\$PBS_NODEFILE" $unbound $(printf '%q ' "${rank[@]}")
JOB
