# shellcheck shell=bash
# Installs programs from Debian's packages.

# apt_get ARGUMENT...: as root, if that needs no password.
apt_get() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet=2)
    [[ $EUID == 0 ]] || apt=(sudo --non-interactive "${apt[@]}")
    "${apt[@]}" "$@" >&2
}

# apt_program NAME [PACKAGE]: succeeds if the program is on the PATH, installing its package if that needs no password
# and removes no other package.
apt_program() {
    command -v "$1" >/dev/null && return
    apt_get update && apt_get install --yes --no-remove --no-install-recommends "${2:-$1}" && command -v "$1" >/dev/null
}

# apt_unpacked PACKAGE: prints a folder in the user's cache with the files of the package and of the dependencies that
# this machine lacks, unpacking them once. It is for a package that conflicts with an installed one, or would start a service.
apt_unpacked() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/holdfast/$1 missing archive
    if [[ ! -e $prefix/.complete ]]; then
        apt-cache show "$1" &>/dev/null || apt_get update || return 1
        mapfile -t missing < <(apt-get --simulate install --no-install-recommends "$1" | awk '$1 == "Inst" { print $2 }')
        ((${#missing[@]})) || return 1
        rm -rf "$prefix"
        mkdir -p "$prefix"
        (cd "$prefix" && apt-get --quiet=2 download "${missing[@]}") >&2 || return 1
        for archive in "$prefix"/*.deb; do
            dpkg --extract "$archive" "$prefix" && rm "$archive" || return 1
        done
        touch "$prefix/.complete"
    fi
    echo "$prefix"
}
