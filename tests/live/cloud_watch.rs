//! The ledger beside a cloud that acts on its own, and an autoscaler: ours, or stock's as the test plays it.

use holdfast_model::Kind;
use holdfast_model::well_known::{DELETION_CANDIDATE, TO_BE_DELETED};
use holdfast_testkit::aws::{Aws, Fault, Group, Loss, Machine};
use holdfast_testkit::objects::*;
use holdfast_testkit::{ControlPlane, Kubelet, LIMITED, eventually};
use serde_json::{Value, json};

use crate::{
    HOLDFAST, bound_node, death_of, install_definitions, once_up, printed, ready_node, verdict, why,
};

fn register(plane: &ControlPlane, names: &[&str], machines: &[Machine]) {
    for (name, machine) in names.iter().zip(machines) {
        plane.api.create(
            &ready_node(name).label(ZONE, &machine.zone).with("spec.providerID", machine.provider_id()),
        );
    }
}

fn taint(plane: &ControlPlane, node: &str, key: &str, effect: &str) {
    plane.kubectl(&format!("taint node {node} {key}={}:{effect}", jiff::Timestamp::now().as_second()));
}

/// As stock's autoscaler announces an eviction.
fn scale_down_event(pod: &Value) -> Value {
    let about =
        json!({"kind": "Pod", "namespace": "default", "name": name_of(pod), "uid": pod["metadata"]["uid"]});
    object("v1", "Event", name_of(pod))
        .with("involvedObject", about)
        .with("reason", "ScaleDown")
        .with("message", "the autoscaler's own words")
        .with("source.component", "cluster-autoscaler")
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn beside_the_stock_autoscaler_a_rebalance_is_traced_to_its_scale_down() {
    let (plane, aws) = (ControlPlane::start(), Aws::start());
    let api = &plane.api;
    plane.allow(&[("get,list,watch", "*")]);
    aws.create_group(Group::new("workers", 3).in_zones("ab"));
    // The first and the last are in one zone.
    let (names, machines) = (["busy", "idle", "spare"], aws.machines("workers"));
    register(&plane, &names, &machines);
    api.create(&pod("job", "3").on("busy"));
    let small = api.create(&pod("small", "10m").on("idle"));
    let flags =
        format!("watch --kubeconfig={LIMITED} --cloud-provider=aws --nodes=0:10:workers --scan-interval=1s");
    let start_watch = || once_up(plane.run_with(&aws.env(), HOLDFAST, &flags));
    let watch = start_watch();

    taint(&plane, "idle", DELETION_CANDIDATE, "PreferNoSchedule");
    assert_eq!(why(&plane, "node/idle")["alive"][0]["scaleDown"]["state"], "unneeded");
    taint(&plane, "idle", TO_BE_DELETED, "NoSchedule");
    assert!(printed(&plane, "why pod/small").contains("has been removing its node idle"));
    api.post("/api/v1/namespaces/default/events", &scale_down_event(&small)).unwrap();
    api.evict(&small).unwrap();
    aws.take(&machines[1].id, Loss::Request { shrinks: true });
    let by_stock = ["scale-down", "observed", "cluster-autoscaler"];
    assert_eq!(verdict(&death_of(&plane, "pod/small", "to scale down idle")), by_stock);
    assert_eq!(verdict(&death_of(&plane, "node/idle", "terminated on request")), by_stock);
    assert!(printed(&plane, "why node/idle").contains("the Node object has not been deleted"));

    drop(watch);
    aws.finish(&machines[1].id);
    plane.kubectl("delete node idle");
    let _watch = start_watch();
    assert_eq!(aws.rebalance("workers").unwrap().id, machines[0].id);
    let reason = "after the scale-down of idle";
    assert_eq!(verdict(&death_of(&plane, "node/busy", reason)), ["zone-rebalance", "observed", "cloud"]);

    let _stock = plane.stock_controllers("podgc");
    plane.kubectl("delete node busy");
    assert_eq!(
        verdict(&death_of(&plane, "pod/job", reason)),
        ["node-lost", "observed", "pod-garbage-collector"]
    );
    let text = printed(&plane, "why node/busy");
    assert!(text.contains("zone rebalancing") && text.contains(reason), "{text}");
    let deaths = eventually("only one node is alive", || {
        let mut answer = why(&plane, "zone/us-east-1a --ledger holdfast.db");
        (answer["alive"].as_array()?.len() == 1).then(|| answer["disruptions"].take())
    });
    assert_eq!(deaths.as_array().unwrap().len(), 2, "{deaths}");
    assert_eq!(why(&plane, "")["disruptions"].as_array().unwrap().len(), 4);

    let calls = aws.calls("*");
    assert!(
        !calls.is_empty() && calls.iter().all(|call| call["Action"].starts_with("Describe")),
        "{calls:?}"
    );
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn our_own_drains_are_on_record_as_decided_even_if_the_cloud_shows_no_activities() {
    for shows_activities in [true, false] {
        let (plane, aws) = (ControlPlane::start(), Aws::start());
        let api = &plane.api;
        install_definitions(&plane);
        aws.create_group(Group::new("workers", 2));
        aws.add_hook("workers", "drain", 300);
        if !shows_activities {
            aws.fail("DescribeScalingActivities", Fault::Deny, usize::MAX);
        }
        let machines = aws.machines("workers");
        let _stock = (plane.stock_controllers("deployment,replicaset"), plane.stock_scheduler());
        let _kubelet = Kubelet::start(api);
        register(&plane, &["idle"], &machines);
        api.create(&deployment(1, &pod("web", "100m").grace(1)));
        bound_node(api, &eventually("it has a pod", || api.list(Kind::Pod).pop()));
        register(&plane, &["busy"], &machines[1..]);
        api.create(&pod("job", "3").on("busy").grace(1));
        let flags = "run --controllers autoscaler --leader-elect=false --ledger holdfast.db --cloud-provider=aws \
            --nodes=0:10:workers --scan-interval=1s --scale-down-unneeded-time=2s --node-delete-delay-after-taint=1s";
        let _run = once_up(plane.run_with(&aws.env(), HOLDFAST, flags));

        let decided = |cause| [cause, "decided", "holdfast/autoscaler"];
        assert_eq!(verdict(&death_of(&plane, "deployment/web", "to scale down idle")), decided("scale-down"));
        assert_eq!(verdict(&death_of(&plane, "node/idle", r#""kind":"Node""#)), decided("scale-down"));
        assert!(printed(&plane, "why node/busy").contains("the autoscaler keeps it: its pods request more"));

        aws.take(&machines[1].id, Loss::InstanceRefresh);
        let reason = if shows_activities { "for an instance refresh" } else { "is terminating its machine" };
        assert_eq!(verdict(&death_of(&plane, "pod/job", reason)), decided("cloud"));
    }
}
