#!/usr/bin/env bash
# The tests have no network, so fetch what installing futextrace on the system's Python needs.
set -euo pipefail
cd "$(dirname "$0")/../.."
stamp=.cache/wheels/fetched-$({ /usr/bin/python3 -V && cat pyproject.toml; } | cksum | cut -d' ' -f1)
[[ ! -e $stamp ]] || exit 0
mkdir -p .cache/wheels
.venv/bin/pip --python /usr/bin/python3 download --quiet --dest .cache/wheels . hatchling
touch "$stamp"
