//! The live scheduler with long lists, odd objects, volumes, and an API server that dies.

use holdfast_model::Kind;
use holdfast_testkit::objects::*;
use holdfast_testkit::{ControlPlane, eventually, linger, wait_until};
use serde_json::{Value, json};

use crate::{bound_node, condition, holdfast, told};

fn ours(name: &str, cpu: &str) -> Value {
    pod(name, cpu).with("spec.schedulerName", "holdfast")
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn it_fills_nodes_exactly_through_paged_lists_and_an_outage() {
    let mut plane = ControlPlane::start();
    let api = plane.api.clone();
    api.create_all(&(0..6).map(|number| node(&format!("n{number}"), "1")).collect::<Vec<_>>());
    // More than one page, and ten more than there is room for.
    api.create_all(&(0..610).map(|number| ours(&format!("pod-{number}"), "10m")).collect::<Vec<_>>());
    let mut scheduler = holdfast(&plane);
    let tally = || {
        let pods = api.list(Kind::Pod);
        let on = |node: String| pods.iter().filter(|pod| pod["spec"]["nodeName"] == node).count();
        let refused = pods.iter().filter(|pod| condition(pod, "PodScheduled")["status"] == "False").count();
        ((0..7).map(|number| on(format!("n{number}"))).collect::<Vec<_>>(), refused)
    };

    // The server dies with bindings in flight.
    wait_until("some pod is bound", || api.get(&ours("pod-0", ""))["spec"]["nodeName"].is_string());
    plane.kill_api_server();
    plane.start_api_server();
    let (on_nodes, _) = eventually("every pod has an answer", || {
        Some(tally()).filter(|(bound, refused)| bound.iter().sum::<usize>() + refused == 610)
    });
    assert_eq!(on_nodes, [100, 100, 100, 100, 100, 100, 0]);
    assert!(scheduler.log().contains("watching pods again"), "{}", scheduler.log());

    api.create(&node("n6", "1"));
    wait_until("the rest are on the new node", || tally() == (vec![100, 100, 100, 100, 100, 100, 10], 0));
    assert!(scheduler.is_running());
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn odd_pods_are_never_bound_wrongly_and_stop_nothing() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.create_all(&[node("n1", "2"), node("vast", "9Ei").with("spec.unschedulable", true)]);
    let _scheduler = holdfast(&plane);

    let device = api.create(
        &ours("device", "1m")
            .with("spec.resourceClaims.0", json!({"name": "gpu", "resourceClaimName": "gpu"})),
    );
    let gated = api.create(&ours("gated", "1m").with("spec.schedulingGates.0.name", "example.com/wait"));
    let foreign = api.create(&pod("foreign", "1m"));
    let huge = api.create(&ours("huge", "9e30"));
    let lost = api.create(
        &ours("lost", "1")
            .on("no-such-node")
            .with("metadata.annotations", json!({"holdfast.dev/lost-rooms": "\u{1b}[2J"})),
    );
    api.delete(&lost, Some(u32::MAX)).unwrap();

    told(api, &device, "Dynamic Resource Allocation is not implemented");
    told(api, &huge, "Insufficient cpu");
    assert_eq!(bound_node(api, &api.create(&ours("plain", "1"))), "n1");
    linger(1);
    for pod in [&device, &gated, &foreign, &huge] {
        assert_eq!(api.get(pod)["spec"]["nodeName"], Value::Null, "{}", name_of(pod));
    }
    assert_eq!(api.get(&foreign)["metadata"]["resourceVersion"], foreign["metadata"]["resourceVersion"]);
    api.patch(&gated, &json!({"spec": {"schedulingGates": null}})).unwrap();
    assert_eq!(bound_node(api, &gated), "n1");
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn claims_that_bind_late_are_bound_before_their_pods() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let local = |name: &str, node| {
        volume(name, "local", "1Gi").with("spec.nodeAffinity.required", nodes_with(HOSTNAME, node))
    };
    api.create_all(&[node("n1", "4"), node("n2", "4"), local("disk-1", "n1"), local("disk-2", "n2")]);
    api.create_all(&[
        late_storage_class("local", "kubernetes.io/no-provisioner"),
        late_storage_class("cloud", "disk.test"),
    ]);
    let _processes = (plane.stock_controllers("persistentvolume-binder"), holdfast(&plane));
    let with_claim = |name: &str, class| {
        (api.create(&claim(name, class, "1Gi")), api.create(&ours(name, "1").claiming(name)))
    };

    let pairs = ["first", "second"].map(|name| with_claim(name, "local"));
    let mut places = pairs.map(|(claim, pod)| {
        (bound_node(api, &pod), api.get(&claim)["spec"]["volumeName"].as_str().map(str::to_owned))
    });
    places.sort();
    assert_eq!(
        places,
        [("n1".to_owned(), Some("disk-1".to_owned())), ("n2".to_owned(), Some("disk-2".to_owned()))]
    );
    told(api, &with_claim("third", "local").1, "2 node(s) didn't find available persistent volumes to bind");

    let (claim, pod) = with_claim("provisioned", "cloud");
    let chosen = eventually("a node is selected", || {
        api.get(&claim)["metadata"]["annotations"]["volume.kubernetes.io/selected-node"]
            .as_str()
            .map(str::to_owned)
    });
    assert_eq!(told(api, &pod, "waits for a volume")["spec"]["nodeName"], Value::Null);
    let reference = json!({"namespace": "default", "name": "provisioned", "uid": claim["metadata"]["uid"]});
    api.create(&volume("made", "cloud", "1Gi").with("spec.claimRef", reference));
    assert_eq!(bound_node(api, &pod), chosen);
}
