#!/usr/bin/env bash
# What only tests/programs/cases needs. It is large, and judging the traces needs none of it, so
# `./dev corpus` installs it and `./dev test` does not.
set -uo pipefail
folder=$PWD/.cache/cases
mkdir -p "$folder"

if [[ ! -e $folder/packages-installed ]]; then
    echo "dev: installing Ray, Dask and the web frameworks" >&2
    .venv/bin/pip install --quiet --upgrade --target "$folder/site-packages" \
        aiohttp fastapi httpx uvicorn uvloop \
        diskcache distributed filelock joblib ray redis sqlalchemy tqdm urllib3 &&
        touch "$folder/packages-installed" ||
        echo "dev: could not install the cases' Python packages" >&2
fi

if [[ ! -d $folder/polars ]]; then
    .venv/bin/pip install --quiet --target "$folder/polars/site-packages" polars ||
        echo "dev: could not install polars" >&2
fi

# Debian's sources of rayon, unpacked only: installing them would bring a second Rust.
if [[ ! -d $folder/crates/usr ]]; then
    mkdir -p "$folder/crates"
    (cd "$folder/crates" &&
        apt-get -qq download librust-{rayon{,-core},crossbeam-{deque,utils,channel,epoch}}-dev \
            librust-{either,num-cpus,libc,cfg-if,memoffset,scopeguard,autocfg}-dev \
            librust-{lazy-static,once-cell}-dev &&
        for package in *.deb; do dpkg -x "$package" .; done) ||
        echo "dev: could not download rayon" >&2
fi

provide() {
    [[ -d $folder/$1/lib ]] && return
    echo "dev: installing $2" >&2
    micromamba create --quiet --yes --root-prefix "$PWD/.cache/mamba" --prefix "$folder/$1" \
        --override-channels --channel conda-forge "$2" >/dev/null ||
        echo "dev: could not install $2, which takes micromamba" >&2
}

provide mpich 'mpich=5'
provide openmpi 'openmpi=5'
provide llvm-openmp llvm-openmp

for program in javac:default-jdk-headless node:nodejs; do
    command -v "${program%:*}" >/dev/null ||
        echo "dev: the ${program%:*} scenarios need Debian's ${program#*:}" >&2
done
