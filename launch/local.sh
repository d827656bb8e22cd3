#!/usr/bin/env bash
# Runs distreg on several ranks of this machine, under MPICH or Open MPI.
#
#   launch/local.sh 4 fit site-*.csv --response y --out results
set -euo pipefail

if [[ $# -lt 2 || ! $1 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 RANKS COMMAND [ARGUMENT...]" >&2
    exit 2
fi
ranks=$1
shift

cores=$(getconf _NPROCESSORS_ONLN)
threads=${DISTREG_THREADS:-$((cores > ranks ? cores / ranks : 1))}
export OMP_NUM_THREADS=$threads OPENBLAS_NUM_THREADS=$threads MKL_NUM_THREADS=$threads
export VECLIB_MAXIMUM_THREADS=$threads # Accelerate, on macOS

# Open MPI would tie each rank, and so all its threads, to one core.
case $(mpiexec --help 2>&1) in
    *--cpu-bind*) options=(-n "$ranks" --cpu-bind none) ;; # Cray PALS
    *) options=(-n "$ranks" --bind-to none) ;;
esac
case $(mpiexec --version) in
    *"Open MPI"* | *OpenRTE*) options+=(--oversubscribe) ;;
esac

# Both launchers end every rank when one dies.
exec mpiexec "${options[@]}" distreg "$@"
