# shellcheck shell=bash
# Installs programs from Debian's packages.

# apt_program NAME: succeeds if the program is on the PATH, installing the package of that name if that needs no password.
apt_program() {
    command -v "$1" >/dev/null && return
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet=2)
    [[ $EUID == 0 ]] || apt=(sudo --non-interactive "${apt[@]}")
    "${apt[@]}" update >&2 && "${apt[@]}" install --yes --no-install-recommends "$1" >&2 && command -v "$1" >/dev/null
}
