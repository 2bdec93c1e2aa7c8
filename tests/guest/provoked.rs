//! Incident E: leaked mounts and slices choke a node, and the guard says so and repairs it.

use std::time::Instant;

use holdfast_testkit::guest::{NODE, wait_until};
use holdfast_testkit::leak::{self, Leak};

use crate::guard::{Checkup, Guard, Signs};
use crate::leaks;
use crate::node::{Node, holdfast, pod_with_volume};

const LEAK: Leak = Leak::CHOKING;

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn a_node_with_leaks_is_named_tainted_and_repaired_and_no_container_is_touched() {
    let node = Node::start();
    start_residents(&node);
    leak::make_volume(&node.guest);
    leaks::make_lookalikes(&node);
    let (inventory, tasks) = (node.inventory(), node.tasks());
    assert_eq!((inventory.slices(), tasks.len()), (4, 4), "{inventory:#?} {tasks:#?}");
    node.print_start_latency("healthy");
    node.wait_until_back_at(&inventory);
    let units = node.units();
    node.print_counts("healthy");

    leaks::spring(&node, &LEAK);
    without_repair_it_names_the_cause_and_removes_nothing(&node);
    let guard = with_repair_the_signs_go(&node);

    node.wait_until_back_at(&inventory);
    drop(guard);
    wait_until("the units are back", || node.units() <= units);
    node.print_counts("repaired");
    assert_eq!(node.tasks(), tasks);
    assert_eq!(node.guest.exec("systemctl is-active straggler"), "active");
    leak::assert_volume_is_intact(&node.guest);
    node.print_start_latency("repaired");
}

/// An ordinary pod and a static one.
fn start_residents(node: &Node) {
    node.plane.api.create(&pod_with_volume("ordinary"));
    node.guest.write("/etc/kubernetes/manifests/static.json", &pod_with_volume("static").to_string());
    node.wait_until_running("ordinary");
    node.wait_until_running(&format!("static-{NODE}"));
}

fn without_repair_it_names_the_cause_and_removes_nothing(node: &Node) {
    let (provoked, began) = (node.inventory(), Instant::now());
    assert!(provoked.mounts.len() > LEAK.mounts() && provoked.slices() > LEAK.slices());
    println!("sick: {} mounts, {} pod slices", provoked.mounts.len(), provoked.slices());
    let guard = Guard::start(node, "");
    let message = Signs::wait_for(node, "TooManyMounts", "pod slices without a pod");
    println!("sick: named and tainted after {:.0?}", began.elapsed());
    assert!(message.contains("in the directories of pods that are gone"), "{message}");

    let checkup = Checkup::of(node, "");
    assert_eq!(checkup.code, Some(1), "{checkup:#?}");
    for rule in ["too-many-mounts", "leaked-slices"] {
        assert_eq!(checkup.finding(rule)["severity"], "error");
    }
    let readings = &checkup.json["readings"];
    println!("sick: {readings}");
    assert_eq!(readings["mounts"], provoked.mounts.len());
    assert_eq!(readings["leakedSlicesWithProcesses"], 1);

    let why = node.plane.output(holdfast(), &format!("why node/{NODE}"));
    assert!(String::from_utf8_lossy(&why.stdout).contains("TooManyMounts"), "{why:?}");

    node.print_start_latency("sick");
    guard.wait_for_looks(2);
    guard.assert_has_removed_nothing();
    provoked.assert_is_within(&node.inventory());
    println!("sick: the guard's peak is {} KiB", guard.process.peak_memory());
}

/// Returns the guard, which may have to remove a slice again that the kubelet has brought back.
fn with_repair_the_signs_go(node: &Node) -> Guard<'_> {
    let began = Instant::now();
    let guard = Guard::start(node, "--repair --recovery-time 30s");
    wait_until("the condition, the taint and the Lease are gone", || Signs::of(node) == Signs::default());
    println!("repaired: well after {:.0?}", began.elapsed());
    // The limits are passed before the last batch is done.
    wait_until("only the two lookalikes have slices without a pod", || guard.metric("leaked_slices") == 2.0);
    wait_until("all mounts are counted", || guard.metric("removed_mounts_total") >= LEAK.mounts() as f64);
    assert_eq!(guard.metric("removed_mounts_total"), LEAK.mounts() as f64);
    // Once a pod's volume is unmounted, the kubelet may get to its slice first.
    let slices = guard.metric("removed_slices_total");
    assert!(slices >= LEAK.unreadable_pods as f64, "{slices}");
    let log = guard.process.log();
    assert!(log.contains("/srv/shared"), "it does not say why it left the recursive bind: {log}");
    println!(
        "repaired: the guard removed {slices} slices; its peak is {} KiB\n{log}",
        guard.process.peak_memory()
    );
    guard
}
