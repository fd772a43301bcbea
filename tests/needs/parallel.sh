#!/usr/bin/env bash
# NVIDIA's own libnccl and libcuda, which load without a GPU. Their licences forbid committing
# them. The tests that need one skip if it could not be fetched.
set -uo pipefail
folder=$PWD/.cache/nvidia

# The last release whose wheel has DWARF. The build for CUDA 12 is larger, but runs on more drivers.
if [[ ! -e $folder/nccl-2.31.2/nvidia/nccl/lib/libnccl.so.2 ]]; then
    cuda=$(command -v nvidia-smi >/dev/null && echo 12 || echo 13)
    .venv/bin/pip install --quiet --no-deps --upgrade --target "$folder/nccl-2.31.2" \
        "nvidia-nccl-cu$cuda==2.31.2" || echo "dev: could not fetch libnccl" >&2
fi

if [[ ! -e $folder/compat/cuda-compat/libcuda.so.1 ]]; then
    conda=$(command -v micromamba mamba conda | head -n 1)
    [[ -n $conda ]] && "$conda" create --quiet --yes --prefix "$folder/compat" \
        --override-channels --channel conda-forge --no-deps cuda-compat-impl >/dev/null ||
        echo "dev: could not fetch libcuda, which takes micromamba or conda" >&2
fi

# Drivers 470, 535 and 550 from Debian's non-free packages, unpacked only.
debian_drivers() {
    local work=$1 mirror suite
    local apt=(-o "APT::Sandbox::User=$(id -un)" -o "Dir::Etc::SourceList=$work/sources.list"
        -o Dir::Etc::SourceParts=/dev/null -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work"
        -o Dir::State::Status=/dev/null -o Acquire::Languages=none)
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
    [[ -n $mirror ]] && mkdir -p "$work/lists/partial" && cd "$work" || return
    for suite in bullseye bookworm trixie; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite non-free"
    done >sources.list
    apt-get "${apt[@]}" update -qq || return
    for suite in bullseye bookworm trixie; do
        apt-get "${apt[@]}" download -qq "libcuda1/$suite" || return
    done
    printf '%s\n' ./*.deb | xargs -I{} dpkg-deb --extract {} root &&
        mv -T root/usr/lib/*/nvidia/current "$folder/debian"
}

if [[ ! -d $folder/debian ]]; then
    mkdir -p "$folder" && work=$(mktemp -d "$folder/debian.XXXXXX")
    (debian_drivers "$work") || echo "dev: could not fetch Debian's libcuda1" >&2
    rm -rf "$work"
fi
