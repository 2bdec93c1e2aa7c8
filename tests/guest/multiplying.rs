//! A crashing pod with nested Bidirectional mounts doubles them at each restart.

use holdfast_testkit::guest::pod;
use holdfast_testkit::objects::Edit;
use serde_json::{Value, json};

use crate::guard::{Guard, Signs};
use crate::node::Node;

/// Ten restarts would otherwise take half an hour.
const SHORT_BACK_OFF: &str = "\
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
";

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn a_pod_that_multiplies_mounts_is_named_and_keeps_them() {
    let node = Node::without_kubelet(&[]);
    node.start_kubelet(SHORT_BACK_OFF);
    let guard = Guard::start(&node, "--repair");
    node.plane.api.create(&crasher());

    let message = Signs::wait_for(&node, "MountsMultiplying", "pod default/crasher");
    assert!(message.contains("/srv/agent/plugins is mounted"), "{message}");
    let copies =
        || node.guest.exec("grep -c ' /srv/agent/plugins ' /proc/1/mountinfo").parse::<usize>().unwrap();
    let before = copies();
    assert!(before > 500, "{before}");
    guard.wait_for_looks(8);
    guard.assert_has_removed_nothing();
    assert!(copies() >= before);
}

/// It stops crashing before it brings the guest down.
fn crasher() -> Value {
    let script = "[ $(grep -c /data/plugins /proc/mounts) -gt 500 ] && exec sleep infinity";
    let volume = |name, path| json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}});
    let mount = |name, path| json!({"name": name, "mountPath": path, "mountPropagation": "Bidirectional"});
    pod("crasher")
        .with("spec.volumes", [volume("outer", "/srv/agent"), volume("inner", "/srv/agent/plugins")])
        .with("spec.containers.0.volumeMounts", [mount("outer", "/data"), mount("inner", "/data/plugins")])
        .with("spec.containers.0.securityContext.privileged", true)
        .with("spec.containers.0.command", ["sh", "-c", script])
}
