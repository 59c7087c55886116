#!/bin/sh
# Usage: venv.sh [full]
# Keeps build/venv equal to tests/requirements*.txt. It holds a copy of each list that was installed whole.
set -eu
cd "$(dirname "$0")/.."
venv=build/venv

for list in tests/requirements*.txt; do
    copy=$venv/${list#tests/}
    if [ -f "$copy" ] && ! cmp -s "$list" "$copy"; then
        rm -rf "$venv"
    fi
done
if [ ! -f "$venv/requirements.txt" ] || [ ! -x "$venv/bin/python" ]; then
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "The tests need Python 3.11 or later as python3." >&2
        exit 1
    fi
    python3 -m venv --clear "$venv"
fi

install_list() {
    list=$1
    shift
    [ ! -f "$venv/$list" ] || return 0
    echo "Installing tests/$list into $venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@" -r "tests/$list"
    cp "tests/$list" "$venv/$list"
}

install_list requirements.txt
install_list requirements-data.txt --no-deps
if [ "${1:-}" = full ]; then
    install_list requirements-full.txt
    install_list requirements-full-data.txt --no-deps
fi
