#!/bin/sh
# Usage: arm_sysroot.sh FOLDER
# Unpacks this system's arm64 packages of Eadem's libraries into FOLDER, for cmake/aarch64.cmake.
# Apt works on a state of its own, so this needs no root and leaves the machine's packages alone.
set -eu
exec >&2

packages="libc6-dev libjansson-dev libxxhash-dev libcurl4-openssl-dev libssl-dev \
libedit-dev libcmocka-dev"

mkdir -p "$1"
root=$(cd "$1" && pwd)
[ "$(cat "$root/packages" 2>/dev/null)" != "$packages" ] || exit 0
if ! command -v apt-get >/dev/null; then
    echo "Without apt, unpack your system's arm64 equivalents of these into $root: $packages"
    echo "Then write that list to $root/packages."
    exit 1
fi

state=$root/apt
mkdir -p "$state/lists/partial" "$state/cache/archives/partial"
: >"$state/status"
cat >"$state/config" <<END
#clear APT::Architectures;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
APT::Architecture "arm64";
APT::Architectures { "arm64"; };
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Dir::State "$state";
Dir::State::status "$state/status";
Dir::Cache "$state/cache";
END

apt-get -qq -c "$state/config" update || echo "apt-get update failed; trying the package lists that arrived."
# shellcheck disable=SC2086 # a list of words
if ! apt-get -qq -c "$state/config" install --download-only --no-install-recommends $packages; then
    echo "Apt's sources must serve arm64, as Debian's do. On Ubuntu, add its ports archive."
    exit 1
fi

mkdir -p "$root/usr/lib"
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
for package in "$state"/cache/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
done
# An absolute link would lead out of the folder.
find "$root/usr/lib" -type l -lname '/*' | while read -r link; do
    ln -sfn "$root$(readlink "$link")" "$link"
done
rm -r "$state"
echo "$packages" >"$root/packages"
