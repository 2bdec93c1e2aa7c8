# shellcheck shell=bash
# Installs programs from conda-forge into the user's cache.

# conda_bin NAME PACKAGE...: prints the folder with the packages' programs, installing them once.
conda_bin() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/holdfast/$1
    shift
    if [[ ! -e $prefix/.complete ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "micromamba is not on the PATH; it is needed to install $*." >&2
            return 1
        fi
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 || return 1
        touch "$prefix/.complete"
    fi
    echo "$prefix/bin"
}

kubernetes=1.34.3

# Exports HOLDFAST_TEST_BIN, the folder with etcd and the Kubernetes binaries.
control_plane() {
    HOLDFAST_TEST_BIN=${HOLDFAST_TEST_BIN:-$(conda_bin "control-plane-$kubernetes" kubernetes-{server,client}="$kubernetes" etcd)} &&
        export HOLDFAST_TEST_BIN
}
