#!/usr/bin/env bash
# What only these tests need. They have no network, so `./dev installs` fetches it first.
set -euo pipefail
cd "$(dirname "$0")/../.."
pip=$PWD/.venv/bin/pip

[[ -x .cache/installers/bin/uv ]] || "$pip" install --quiet --no-compile --target .cache/installers pipx uv

stamp=.cache/wheels/all-pythons-$(cksum <pyproject.toml | cut -d' ' -f1)
if [[ ! -e $stamp ]]; then
    "$pip" wheel --quiet --no-deps --wheel-dir .cache/installers .
    for version in 3.13 3.10 3.12 3.14 3.15; do
        "$pip" download --quiet --dest .cache/wheels --only-binary :all: --python-version $version \
            .cache/installers/futextrace-*.whl
    done
    "$pip" download --quiet --dest .cache/wheels --only-binary :all: --python-version 3.13 pip pystack
    rm .cache/{installers,wheels}/futextrace-*.whl
    touch "$stamp"
fi

[[ -d .cache/libcs/2.28 ]] || tests/support/fetch-libc 2.28 .cache/libcs/2.28
for suite in bullseye trixie; do
    [[ -d .cache/bcc/$suite ]] || tests/probes/fetch-bcc $suite .cache/bcc/$suite
done
[[ -x .cache/apptainer/bin/apptainer ]] ||
    micromamba create --quiet --yes --root-prefix "$PWD/.cache/mamba" \
        --prefix "$PWD/.cache/apptainer" --override-channels --channel conda-forge apptainer
