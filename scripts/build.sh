#!/bin/sh
# Usage: build.sh FOLDER TARGET [CMAKE_OPTION...]
# A folder keeps its options, so a plain `make` after `make test` rebuilds nothing.
set -eu
cd "$(dirname "$0")/.."
exec >&2 # the output of `make run` is the reply alone

folder=$1
target=$2
shift 2
if [ $# -gt 0 ] || [ ! -f "$folder/build.ninja" ]; then
    cmake -B "$folder" -G Ninja --log-level=WARNING "$@"
fi
cmake --build "$folder" --target "$target"
