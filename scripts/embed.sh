#!/bin/sh
# Usage: embed.sh OUT FILE NAME
# Writes C that defines NAME, a pointer to the file's bytes with a NUL after them, and NAME_size.
set -eu
{
    echo 'static _Alignas(16) const unsigned char bytes[] = {'
    od -An -v -tu1 "$2" | sed 's/[0-9][0-9]*/&,/g'
    echo '0};'
    echo "const unsigned char *$3 = bytes;"
    echo "const unsigned long $3_size = sizeof bytes - 1;"
} >"$1"
