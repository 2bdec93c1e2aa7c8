//! What the guard does when it cannot see or reach a part of the node.

use holdfast_testkit::guest::{KUBECONFIG, wait_until};
use holdfast_testkit::leak::{self, Leak};

use crate::guard::{Checkup, Guard, Signs};
use crate::leaks;
use crate::node::Node;

const LEAK: Leak = Leak { stuck_pods: 3, mounts_each: 2, unreadable_pods: 2, units: 3 };

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn it_repairs_only_when_it_sees_both_the_runtime_and_the_api() {
    let mut node = Node::start();
    leak::make_volume(&node.guest);
    let clean = node.inventory();
    leaks::spring(&node, &LEAK);
    let leaky = node.inventory();
    assert_eq!((leaky.mounts.len() - clean.mounts.len(), leaky.slices()), (LEAK.mounts(), LEAK.slices()));

    node.guest.exec("systemctl stop containerd");
    repairs_nothing(&node, "containerd.sock");
    node.guest.exec("systemctl start containerd");
    node.plane.kill_api_server();
    repairs_nothing(&node, "cannot repair");
    node.plane.start_api_server();
    assert_eq!(node.inventory(), leaky);

    repairs_as_from_a_privileged_pod(&node);
    // The kubelet throttles the slices that it listed a moment ago, which makes systemd create their
    // cgroups again. So it may take a guard that stays, and tries again.
    let _guard = Guard::start(&node, "--repair");
    node.wait_until_back_at(&clean);
    leak::assert_volume_is_intact(&node.guest);
}

fn repairs_nothing(node: &Node, complaint: &str) {
    Checkup::of(node, &format!("--repair --kubeconfig {KUBECONFIG}")).assert_gave_up_saying(complaint);
    let guard = Guard::start(node, "--repair");
    guard.wait_for_looks(8);
    guard.assert_has_removed_nothing();
}

/// Like a container, it has private mounts, and sees the node's only through PID 1.
fn repairs_as_from_a_privileged_pod(node: &Node) {
    let hide = "for path in /run /sys/fs/cgroup /var/lib/kubelet; do mount -t tmpfs hidden $path; done";
    let flags = format!("--repair --host-root /proc/1/root --kubeconfig {KUBECONFIG}");
    let checkup = Checkup::in_namespace(node, hide, &flags);
    let repairs = checkup.json["repairs"].as_array().unwrap_or_else(|| panic!("{checkup:#?}"));
    let mounts: u64 = repairs.iter().map(|repair| repair["mounts"].as_u64().unwrap()).sum();
    assert_eq!((checkup.code, mounts), (Some(0), LEAK.mounts() as u64), "{checkup:#?}");
}

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn what_is_missing_or_silent_is_named() {
    let node = Node::start();
    no_systemd_is_named(&node);
    a_missing_bus_is_named(&node);
    a_missing_runtime_socket_is_named(&node);
    a_frozen_systemd_is_a_finding_until_it_thaws(&node);
}

fn no_systemd_is_named(node: &Node) {
    Checkup::in_namespace(node, "mount -t tmpfs hidden /run/systemd", "").assert_gave_up_saying("systemd");
}

fn a_missing_bus_is_named(node: &Node) {
    let checkup = Checkup::in_namespace(node, "mount -t tmpfs hidden /run/dbus", "");
    let message = checkup.finding("systemd-unreachable")["message"].as_str().unwrap();
    assert!(checkup.code == Some(2) && message.contains("no system bus"), "{checkup:#?}");
}

fn a_missing_runtime_socket_is_named(node: &Node) {
    let checkup = Checkup::of(node, "--container-runtime-endpoint unix:///run/crio/crio.sock");
    let message = checkup.finding("runtime-unreachable")["message"].as_str().unwrap();
    assert!(checkup.code == Some(2) && message.contains("/run/crio/crio.sock"), "{checkup:#?}");
}

fn a_frozen_systemd_is_a_finding_until_it_thaws(node: &Node) {
    let _guard = Guard::start(node, "--interval 2s --recovery-time 5s");
    node.freeze_systemd(true);
    let checkup = Checkup::of(node, "");
    assert_eq!(checkup.code, Some(1), "{checkup:#?}");
    assert_eq!(checkup.finding("systemd-silent")["severity"], "error");
    Signs::wait_for(node, "SystemdSilent", "has not answered");
    node.freeze_systemd(false);
    wait_until("the condition, the taint and the Lease are gone", || Signs::of(node) == Signs::default());
}

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn cgroup_v1_is_named() {
    let node = Node::without_kubelet(&["systemd.unified_cgroup_hierarchy=0"]);
    Checkup::of(&node, "").assert_gave_up_saying("cgroup v1");
}
