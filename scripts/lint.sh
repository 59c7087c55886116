#!/bin/sh
# Usage: lint.sh [--format]
# Runs every linter, even after one has failed; or rewrites the sources in the project's format.
set -eu
cd "$(dirname "$0")/.."
bin=build/venv/bin

# Runs xargs with these arguments on the project's files that match a pattern.
on_files() {
    pattern=$1
    shift
    find . \( -path './build*' -o -path './.*' \) -prune -o -type f -name "$pattern" -print0 | xargs -0 -r "$@"
}

if [ "${1:-}" = --format ]; then
    for pattern in '*.[ch]' '*.cl' '*.cpp'; do
        on_files "$pattern" clang-format -i
    done
    $bin/ruff check --quiet --select I --fix
    $bin/ruff format --quiet
    exit
fi

failed=
check() {
    name=$1
    shift
    echo "== $name"
    "$@" || failed="$failed $name"
}

for pattern in '*.[ch]' '*.cl' '*.cpp'; do
    check clang-format on_files "$pattern" clang-format --dry-run --Werror
done
check ruff $bin/ruff check --quiet
check ruff-format $bin/ruff format --quiet --check
check mypy $bin/mypy
check tsc tsc --allowJs --checkJs --noEmit --strict --target es2022 --module es2022 apps/server/page/main.js
check shellcheck on_files '*.sh' shellcheck .ci/run
# Carets are turned off only to drop the count of warnings that were suppressed in system headers.
# The analyser's own budget for a function is 225000 nodes, which takes several times as long.
check clang-tidy on_files '*.c' -n 1 -P "$(nproc)" clang-tidy -p build --quiet \
    --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics \
    --extra-arg=-Xclang --extra-arg=-analyzer-config \
    --extra-arg=-Xclang --extra-arg="max-nodes=${EADEM_LINT_NODES:-10000}"

if [ -n "$failed" ]; then
    echo "Failed:$failed" >&2
    exit 1
fi
