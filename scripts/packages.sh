#!/bin/sh
# Usage: packages.sh GROUP...    (build, deb, wheel, test, lint, full)
# Installs the system packages that the groups need and this machine lacks. Without apt, it names them.
set -eu
exec >&2

packages_of() {
    case $1 in
    build)
        echo make gcc libc6-dev cmake ninja-build pkg-config libjansson-dev \
            libxxhash-dev libcurl4-openssl-dev libssl-dev libmicrohttpd-dev libedit-dev ca-certificates
        ;;
    deb) echo dpkg-dev file ;;
    wheel) echo python3 python3-venv python3-dev patchelf ;;
    test)
        echo libcmocka-dev clang libclang-rt-dev python3 python3-venv python3-dev json-schema-test-suite \
            libopenmpi-dev openmpi-bin iproute2 pocl-opencl-icd g++ mandoc tmux
        ;;
    lint) echo clang-format clang-tidy shellcheck node-typescript ;;
    full)
        echo qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross libsimde-dev mpich libmpich-dev oclgrind git
        echo chromium curl locales fonts-dejavu-core
        packages_of deb
        packages_of wheel
        ;;
    *) echo "packages.sh: no group is called '$1'" >&2 && exit 2 ;;
    esac
}

any_exists() {
    for path; do
        [ -e "$path" ] && return
    done
    return 1
}

# Looks for what a package provides, so that a copy from anywhere else counts too.
present() {
    # shellcheck disable=SC2086 # CC may hold arguments
    case $1 in
    gcc) ${CC:-cc} --version ;;
    libc6-dev) echo '#include <stdio.h>' | ${CC:-cc} -E - ;;
    dpkg-dev) command -v dpkg-shlibdeps ;;
    ninja-build) command -v ninja ;;
    libjansson-dev) pkg-config --exists jansson ;;
    libxxhash-dev) pkg-config --exists libxxhash ;;
    libssl-dev) pkg-config --exists libcrypto ;;
    libmicrohttpd-dev) pkg-config --exists libmicrohttpd ;;
    libedit-dev) pkg-config --exists libedit ;;
    libcmocka-dev) pkg-config --exists cmocka ;;
    libcurl4-openssl-dev) # installing it would remove another flavour, so look without pkg-config too
        pkg-config --exists libcurl || any_exists /usr/lib/*/pkgconfig/libcurl.pc
        ;;
    ca-certificates)
        any_exists "${SSL_CERT_FILE:-}" /etc/ssl/certs/ca-certificates.crt /etc/ssl/cert.pem \
            /etc/ssl/ca-bundle.pem /etc/pki/tls/certs/ca-bundle.crt
        ;;
    libclang-rt-dev) any_exists "$(clang -print-resource-dir)"/lib/*/libclang_rt.fuzzer* ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    python3-dev) any_exists "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ;;
    json-schema-test-suite) any_exists /usr/share/json-schema-test-suite/tests ;;
    libopenmpi-dev) pkg-config --exists ompi-c ;;
    openmpi-bin) command -v ompi_info ;;
    pocl-opencl-icd) any_exists /etc/OpenCL/vendors/pocl*.icd ;;
    fonts-dejavu-core) any_exists /usr/share/fonts/*/DejaVuSans.ttf /usr/share/fonts/*/*/DejaVuSans.ttf ;;
    locales) any_exists /usr/share/i18n/locales/de_DE ;;
    node-typescript) command -v tsc ;;
    iproute2) command -v ip ;;
    mpich) command -v mpiexec.hydra ;;
    libmpich-dev) pkg-config --exists mpich ;;
    qemu-user) command -v qemu-x86_64 && command -v qemu-aarch64 ;;
    gcc-aarch64-linux-gnu) command -v aarch64-linux-gnu-gcc ;;
    libc6-dev-arm64-cross) echo '#include <stdio.h>' | aarch64-linux-gnu-gcc -E - ;;
    libsimde-dev) any_exists /usr/include/simde ;;
    *) command -v "$1" ;;
    esac
}

find_missing() {
    missing=
    for package in $wanted; do
        present "$package" >/dev/null 2>&1 || missing="$missing $package"
    done
}

wanted=$(for group; do packages_of "$group"; done)
find_missing
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Install your system's equivalents of these Debian packages, then try again:$missing"
    exit 1
fi
sudo=
if [ "$(id -u)" != 0 ]; then
    if ! command -v sudo >/dev/null; then
        echo "Packages are missing, and there is no sudo. As root, run: apt-get install$missing"
        exit 1
    fi
    sudo=sudo
fi

apt_get() {
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@" </dev/null
}

echo "Installing with ${sudo:+sudo }apt-get:$missing"
apt_get update || echo "apt-get update failed; trying the package lists at hand."
# shellcheck disable=SC2086 # a list of words
if ! apt_get install --no-install-recommends --no-remove --no-upgrade $missing; then
    echo "apt-get failed. Install these, then try again:$missing"
    exit 1
fi
find_missing
if [ -n "$missing" ]; then
    echo "Installed, but still not found; check PATH, CC and PKG_CONFIG_PATH:$missing"
    exit 1
fi
