# shellcheck shell=bash
# Installs programs from PyPI into the user's cache.

# pypi_bin NAME REQUIREMENT...: prints the folder with the packages' programs, installing them once.
pypi_bin() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/holdfast/$1
    shift
    if [[ ! -e $prefix/.complete ]]; then
        if ! command -v python3 >/dev/null; then
            echo "python3 is not on the PATH; it is needed to install $*." >&2
            return 1
        fi
        python3 -m venv --clear "$prefix" >&2 || return 1
        "$prefix/bin/pip" install --quiet --disable-pip-version-check "$@" >&2 || return 1
        touch "$prefix/.complete"
    fi
    echo "$prefix/bin"
}
