#!/usr/bin/env bash
# Every GPU figure in docs/performance.md. Results go to results/gpu/. It goes on after a failure, and says so.
# For an 80 GB card, 128 GB of RAM and 64 GB of disk.
cd "$(dirname "$0")/.." || exit
failed=0
measure() {
  local name=$1 script=$2
  shift 2
  echo "== $name"
  "${PYTHON:-python}" "benchmarks/$script.py" "$@" --device cuda --out "results/gpu/$name.json" || failed=1
}

measure products speed synthetic:products --width 1024 --methods ggd,grade
measure products-recipe speed synthetic:products --recipe --methods ggd,grade --baselines '' --hop-columns 0
measure arxiv-recipe speed synthetic:arxiv --recipe --methods ggd,grade --baselines '' --hop-columns 0
measure ray workers synthetic:products --workers "$(seq -s, "$(nvidia-smi -L | wc -l)")"
# Store and export do not both fit that disk, so the store goes to RAM, beside the 57 GB of tiles.
measure papers100M-job scale synthetic:papers100M --store-in /dev/shm --memory 75GB
measure papers100M speed synthetic:papers100M --hop-columns 64
measure papers100M-16GB speed synthetic:papers100M --steps 300 --baselines '' --hop-columns 0 \
  --set resources.gpu_memory=16GB
exit $failed
