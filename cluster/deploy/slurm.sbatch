#!/usr/bin/env bash
# A Ray cluster for the length of one Slurm job. Near the time limit the study stops and the job is queued again.
# With ordinal-study's environment active, and the workspace on a file system that every node sees:
#   sbatch cluster/deploy/slurm.sbatch colitis.yaml --workspace /scratch/$USER/workspace
#SBATCH --job-name=ordinal-study
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# A new token for each job. It travels in the environment, which other users cannot read.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS=${nodes[0]}:$port
trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT

start_node() {
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
    ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" "${@:2}" &
}

wait_for_nodes() {
  for _ in $(seq 120); do
    python -c 'import ray, sys; ray.init(logging_level=40); sys.exit(sum(n["Alive"] for n in ray.nodes()) < int(sys.argv[1]))' \
      "$1" 2>/dev/null && return
    sleep 5
  done
  echo "Fewer than $1 Ray nodes came up." >&2
  exit 1
}

start_node "${nodes[0]}" --head --port="$port" --include-dashboard=false
wait_for_nodes 1
for node in "${nodes[@]:1}"; do
  start_node "$node" --address="$RAY_ADDRESS"
done
wait_for_nodes "${#nodes[@]}"

study run "$@" &
driver=$!
requeue() {
  kill -TERM "$driver"
  wait "$driver" || scontrol requeue "$SLURM_JOB_ID"
  exit 0
}
trap requeue USR1
wait "$driver"
