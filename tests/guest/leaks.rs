//! What pods that are gone leave behind, in forms that the kubelet never clears away.

use holdfast_testkit::leak::Leak;

use crate::node::Node;

pub(crate) fn spring(node: &Node, leak: &Leak) {
    behind_the_kubelets_back(node, &leak.command(&node.guest));
}

/// Three that the API and the runtime do not know either, and that a repair must leave: one whose slice
/// holds a process, one with a static pod's form of UID, and one with a recursive bind of a shared mount,
/// whose submount would be unmounted at the source too.
pub(crate) fn make_lookalikes(node: &Node) {
    behind_the_kubelets_back(
        node,
        r#"
        volume() { echo "/var/lib/kubelet/pods/$1/volumes/kubernetes.io~nfs/data"; }
        slice() { echo "kubepods-besteffort-pod$(echo "$1" | tr - _).slice"; }

        occupied=00000001-cafe-4000-8000-000000000000
        mount --mkdir --bind /srv/volume "$(volume $occupied)"
        systemd-run --unit straggler --slice "$(slice $occupied)" sleep infinity

        static=0123456789abcdef0123456789abcdef
        mount --mkdir --bind /srv/volume "$(volume $static)"
        systemctl start "$(slice $static)"

        entangled=00000002-cafe-4000-8000-000000000000
        mount --mkdir -t tmpfs shared /srv/shared
        mount --mkdir -t tmpfs disk /srv/shared/disk
        mount --mkdir --rbind /srv/shared "$(volume $entangled)"
        "#,
    );
}

fn behind_the_kubelets_back(node: &Node, script: &str) {
    node.guest.exec_behind_the_back_of(node.guest.kubelet_pid(), script);
}
