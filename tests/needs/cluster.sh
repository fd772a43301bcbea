#!/usr/bin/env bash
# Debian's sshd, unpacked only: installing it would open this machine to logins at its next boot.
set -uo pipefail
folder=$PWD/.cache/sshd
[[ ! -x $folder/usr/sbin/sshd ]] || exit 0
mkdir -p "$folder"
(cd "$folder" && apt-get -qq download openssh-server libwrap0 2>/dev/null &&
    for package in *.deb; do dpkg -x "$package" .; done) ||
    echo "dev: could not download sshd; its tests will be skipped" >&2
