#!/usr/bin/env bash
# Runs the GPU tests, examples and benchmark. Every step runs, and any failure fails the whole.
# Usage: run.sh [STEP...], with steps from: examples kit clients pipeline decode check hip opencl bench
# On an AMD GPU, run the step `hip` alone.
set -uo pipefail
cd "$(dirname "$0")" || exit
export DEVICE_SYNC_REQUIRE=cuda,hip
[ -e libamdhip64.so.5 ] && export DEVICE_SYNC_HIP_LIBRARY=$PWD/libamdhip64.so.5

examples() {
    timeout 60 ./devices &&
        DEVICE_SYNC_DEVICE=cuda timeout 60 ./server &&
        DEVICE_SYNC_DEVICE=cuda timeout 60 ./buffer_pool
}

bench() {
    local c10=(--c10 libpeer.so) cuda_async=()
    [ -e libpeer.so ] || timeout 180 ./build.sh libpeer.so || c10=()
    [ -e libcuda_async_peer.so ] && cuda_async=(--cuda-async libcuda_async_peer.so)
    timeout 300 ./bench "${c10[@]}" "${cuda_async[@]}" --json bench.json
}

clients() {
    if timeout 60 python3 -c 'import importlib.util as u; assert u.find_spec("torch") and u.find_spec("cupy")' 2>/dev/null; then
        timeout 180 python3 test_clients.py
    else
        echo "SKIPPED: needs python3 with PyTorch and CuPy"
    fi
}

kit() {
    timeout 60 ./kit cpu --quiet
    local cpu=$?
    timeout 300 ./kit cuda && return $cpu
}

count_a_gibibyte_on() (
    file=$(mktemp) || exit
    trap 'rm -f "$file"' EXIT
    head -c 1G /dev/urandom >"$file" &&
        timeout 60 ./pipeline --device "$1" "$file" &&
        gpu=$(timeout 60 ./pipeline --device "$1" --counts "$file") &&
        cpu=$(timeout 60 ./pipeline --device cpu --counts "$file") &&
        [ "$gpu" = "$cpu" ] && echo "$1 and the CPU give the same 256 counts"
)

pipeline() { count_a_gibibyte_on cuda; }

decode() { timeout 60 ./decode --device cuda --steps 1000; }

check() {
    local report
    timeout 60 ./pipeline --device cuda --check --trace trace.json || return
    report=$(timeout 60 ./pipeline --device cuda --check --drop-a-wait 2>&1)
    echo "$report"
    [[ $report == *'compute.wait_stream(&upload)'* ]]
}

hip() {
    timeout 300 ./kit hip
    local kit=$?
    count_a_gibibyte_on hip && return $kit
}

# A machine can have NVIDIA's OpenCL driver and no ICD file for it, or list another platform first.
# The ocl-icd loader reads only the folder. Khronos's takes the file name first, and some of its
# versions need the folder's last slash.
opencl() (
    driver=libnvidia-opencl.so.1 vendors=$(mktemp -d) || exit
    trap 'rm -rf "$vendors"' EXIT
    echo $driver >"$vendors/nvidia.icd" &&
        OCL_ICD_VENDORS=$vendors/ OCL_ICD_FILENAMES=$driver timeout 300 ./kit nvidia-opencl
)

if [ $# -eq 0 ]; then
    set -- examples kit clients pipeline decode check opencl bench
    if [ -e libamdhip64.so.5 ]; then
        set -- "$@" hip
    else
        echo "SKIPPED: hip needs the layer from 'cargo xtask hip-on-nvidia'"
    fi
fi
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
