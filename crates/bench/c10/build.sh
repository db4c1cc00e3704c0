#!/usr/bin/env bash
# Builds peer.cpp against the libtorch that PyTorch installed. Usage: build.sh OUTPUT
set -euo pipefail
torch=${TORCH_DIR:-$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')}
g++ -O2 -std=c++20 -shared -fPIC -s "$(dirname "$0")/peer.cpp" -o "${1:?usage: build.sh OUTPUT}" \
    -isystem "$torch/include" -isystem "${CUDA_HOME:-/usr/local/cuda}/include" \
    -L"$torch/lib" -Wl,-rpath,"$torch/lib",--no-as-needed -lc10 -lc10_cuda -ltorch_cpu -ltorch_cuda
