//! On a healthy node the guard is small, and does nothing.

use std::time::Instant;

use holdfast_model::Kind;
use holdfast_testkit::guest::wait_until;
use holdfast_testkit::objects::deployment;
use serde_json::json;

use crate::guard::{Guard, Signs};
use crate::node::{Node, pod_with_volume};

const REPLICAS: [usize; 8] = [1, 8, 2, 10, 4, 9, 1, 0];
const MOST_MEMORY_KIB: u64 = 20 * 1024;

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn through_replica_churn_it_raises_nothing_and_removes_nothing_in_under_20_mib() {
    let node = Node::start();
    looking_makes_no_job_and_changes_no_mount(&node);

    let (before, began) = (node.inventory(), Instant::now());
    let guard = Guard::start(&node, "--repair");
    churn(&node);
    node.wait_until_back_at(&before);
    guard.wait_for_looks(2);

    assert_eq!(Signs::of(&node), Signs::default());
    guard.assert_has_removed_nothing();
    assert_eq!(["failed_looks_total", "failed_api_calls_total"].map(|name| guard.metric(name)), [0.0; 2]);
    let peak = guard.process.peak_memory();
    println!(
        "churn: in {:.0?}, {} looks, {} API calls, {:.1?} of CPU and a peak of {peak} KiB\n{}",
        began.elapsed(),
        guard.metric("looks_total"),
        guard.metric("api_calls_total"),
        guard.process.cpu_time(),
        guard.process.log(),
    );
    assert!(peak < MOST_MEMORY_KIB);
}

/// The counters also catch a unit or a mount that came and went.
fn looking_makes_no_job_and_changes_no_mount(node: &Node) {
    // The kernel wakes `findmnt` at any change of the table. Its trace shows that even if the change has been undone.
    let changes_a_mount = |command| {
        let script = format!(
            "LIBMOUNT_DEBUG=diff findmnt --poll --task 1 >/tmp/trace 2>&1 &
             until grep -q 'DIFF.*alloc' /tmp/trace; do sleep 1; done
             sleep 1; {command} >/dev/null; sleep 2; kill $!; cat /tmp/trace"
        );
        node.guest.exec(&script).contains("analyze new")
    };
    let work = || node.guest.exec("systemctl show --property NNames,NInstalledJobs");

    let before = work();
    for _ in 0..3 {
        assert!(!changes_a_mount("holdfast node guard --once"));
    }
    assert_eq!(work(), before);
    assert!(changes_a_mount("sh -c 'mount -t tmpfs probe /mnt && umount /mnt'"), "the probe is blind");
}

fn churn(node: &Node) {
    let api = &node.plane.api;
    let _controllers = node.plane.stock_controllers("deployment,replicaset");
    let web = api.create(&deployment(0, &pod_with_volume("web")));
    for replicas in REPLICAS {
        api.patch(&web, &json!({"spec": {"replicas": replicas}})).unwrap();
        wait_until(&format!("{replicas} pods run"), || {
            assert_eq!(Signs::of(node), Signs::default());
            let pods = api.list(Kind::Pod);
            pods.len() == replicas && pods.iter().all(|pod| pod["status"]["phase"] == "Running")
        });
    }
}
