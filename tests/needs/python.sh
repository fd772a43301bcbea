#!/usr/bin/env bash
# Every supported CPython. Tests skip the versions that are missing.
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

for version in 3.8 3.9 3.10 3.12; do
    compgen -G "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version.*/bin/python" >/dev/null ||
        provide "$version" "python=$version"
done
provide 3.15 'python=3.15=*_cp315'
provide 3.13.0 'python=3.13.0=*_cp313'
for version in 3.13 3.14; do
    provide "$version" "python=$version=*_cp${version/./}"
    provide "${version}t" "python-freethreading=$version"
done
