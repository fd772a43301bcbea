#!/usr/bin/env bash
# The oldest, the newest and a free-threaded CPython. Tests skip the versions that are missing.
set -uo pipefail
folder=.cache/pythons

if ! command -v micromamba >/dev/null; then
    echo "dev: no micromamba, so only the Pythons that are already installed will be tested" >&2
    exit 0
fi

provide() {
    [[ -x $folder/$1/bin/python ]] && return
    echo "dev: installing Python $1" >&2
    micromamba create --quiet --yes --root-prefix "$PWD/.cache/mamba" --prefix "$PWD/$folder/$1" \
        --override-channels --channel conda-forge "$2" >/dev/null ||
        echo "dev: could not install Python $1; its tests will be skipped" >&2
}

compgen -G "${PYENV_ROOT:-$HOME/.pyenv}/versions/3.8.*/bin/python" >/dev/null ||
    provide 3.8 'python=3.8'
provide 3.14 'python=3.14=*_cp314'
provide 3.14t 'python-freethreading=3.14'
