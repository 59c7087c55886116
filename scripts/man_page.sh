#!/bin/sh
# Usage: man_page.sh OUT VERSION [EMULATOR...] EADEM
# Writes the man page: apps/cli/eadem.1.in, with the commands and options that the program's help lists.
set -eu
here=$(dirname "$0")
out=$1
version=$2
shift 2

commands=$("$@" --help | sed -n 's/^  eadem \([a-z][a-z-]*\).*/\1/p')
help=$(for command in $commands; do "$@" "$command" --help || exit; done)
printf '%s\n' "$help" | awk -v version="$version" -f "$here/man_page.awk" - "$here/../apps/cli/eadem.1.in" >"$out.new"
mv "$out.new" "$out"
