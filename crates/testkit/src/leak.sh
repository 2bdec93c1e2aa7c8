# shellcheck shell=bash
# leak.sh STUCK MOUNTS UNREADABLE UNITS: makes what pods that are gone can leave behind.
#
# Each pod gets a slice with its container's empty scope, and the first UNITS slices are units of systemd too. The
# kubelet would remove such a slice within seconds, unless the pod may still have a volume. So STUCK pods have MOUNTS
# binds of /srv/volume each. UNREADABLE pods have none, but a folder of volumes that the kubelet cannot list: nobody but
# the guard will ever remove their slices.
set -euo pipefail
stuck=$1 mounts=$2 unreadable=$3 units=$4
slices=() folders=() files=() targets=()

for ((pod = 1; pod <= unreadable + stuck; pod++)); do
    printf -v uid '%08x-dead-4000-8000-000000000000' "$pod"
    printf -v scope 'cri-containerd-%064x.scope' "$pod"
    slices+=("kubepods-besteffort-pod${uid//-/_}.slice")
    home=/var/lib/kubelet/pods/$uid
    folders+=("/sys/fs/cgroup/kubepods.slice/kubepods-besteffort.slice/${slices[-1]}/$scope" "$home/volumes")
    if ((pod <= unreadable)); then
        files+=("$home/volumes/kubernetes.io~nfs")
        continue
    fi
    targets+=("$home/volumes/kubernetes.io~nfs/data")
    for ((path = 2; path <= mounts; path++)); do
        targets+=("$home/volume-subpaths/data/main/$path")
    done
done

# The slices come first, because systemd answers nothing for minutes after the mounts.
systemctl start "${slices[@]:0:units}"
mkdir --parents "${folders[@]}" "${targets[@]}"
touch "${files[@]}"
# One `mount` makes them all, because each would read the whole table.
printf '/srv/volume %s none bind\n' "${targets[@]}" >/tmp/leak.fstab
mount --all --no-mtab --no-canonicalize --fstab /tmp/leak.fstab
