#!/usr/bin/env bash
# NVIDIA's own libnccl and libcuda, which load without a GPU. Their licences forbid committing
# them. The tests that need one skip if it could not be fetched.
set -uo pipefail
folder=$PWD/.cache/nvidia

if [[ ! -e $folder/nccl/nvidia/nccl/lib/libnccl.so.2 ]]; then
    .venv/bin/pip install --quiet --no-deps --upgrade --target "$folder/nccl" nvidia-nccl-cu13 ||
        echo "dev: could not fetch libnccl" >&2
fi

if [[ ! -e $folder/compat/cuda-compat/libcuda.so.1 ]]; then
    conda=$(command -v micromamba mamba conda | head -n 1)
    [[ -n $conda ]] && "$conda" create --quiet --yes --prefix "$folder/compat" \
        --override-channels --channel conda-forge --no-deps cuda-compat-impl >/dev/null ||
        echo "dev: could not fetch libcuda, which takes micromamba or conda" >&2
fi
