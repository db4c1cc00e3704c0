#!/usr/bin/env bash
# Runs the GPU tests, examples and benchmark. Every step runs, and any failure fails the whole.
# Usage: run.sh [STEP...], with steps from: examples kit clients pipeline bench
set -uo pipefail
cd "$(dirname "$0")" || exit
export DEVICE_SYNC_REQUIRE=cuda

examples() {
    timeout 60 ./devices &&
        DEVICE_SYNC_DEVICE=cuda timeout 60 ./server &&
        DEVICE_SYNC_DEVICE=cuda timeout 60 ./buffer_pool
}

bench() { timeout 120 ./bench; }

clients() {
    if timeout 60 python3 -c 'import importlib.util as u; assert u.find_spec("torch") and u.find_spec("cupy")' 2>/dev/null; then
        timeout 180 python3 test_clients.py
    else
        echo "SKIPPED: needs python3 with PyTorch and CuPy"
    fi
}

kit() {
    timeout 60 ./kit-cpu --quiet
    local cpu=$?
    timeout 300 ./kit-cuda && return $cpu
}

pipeline() (
    file=$(mktemp) || exit
    trap 'rm -f "$file"' EXIT
    head -c 1G /dev/urandom >"$file" &&
        timeout 60 ./pipeline --device cuda "$file" &&
        gpu=$(timeout 60 ./pipeline --device cuda --counts "$file") &&
        cpu=$(timeout 60 ./pipeline --device cpu --counts "$file") &&
        [ "$gpu" = "$cpu" ] && echo "the GPU and the CPU give the same 256 counts"
)

[ $# -gt 0 ] || set -- examples kit clients pipeline bench
failed=()
for step in "$@"; do
    echo "== $step"
    declare -F "$step" >/dev/null && "$step" || failed+=("$step")
done
if [ ${#failed[@]} -gt 0 ]; then
    echo "FAILED: ${failed[*]}"
    exit 1
fi
echo "no step failed"
