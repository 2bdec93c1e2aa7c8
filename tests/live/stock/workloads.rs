//! The simulator's workload and budget controllers against kube-controller-manager's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use holdfast_model::{Budget, Kind};
use holdfast_sim::Report;
use holdfast_testkit::objects::*;
use holdfast_testkit::random::Dice;
use holdfast_testkit::{Client, ControlPlane, Kubelet, eventually, linger, wait_until};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{app_of, await_budgets, comes_to, dump, has_no_scale, is_dying, is_ready, node_of, rehearsal};

const SCALE_DOWNS: u64 = 24;
const ROLLOUTS: u64 = 16;

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn the_simulated_workload_controllers_act_as_the_real_ones_do() {
    let plane = ControlPlane::start();
    let _controllers = plane.stock_controllers("deployment,replicaset,statefulset,daemonset,disruption");
    compare_scale_downs(&plane.api);
    [Kind::Deployment, Kind::ReplicaSet, Kind::Pod, Kind::Node]
        .into_iter()
        .for_each(|kind| plane.api.clear(kind));
    let _others = (plane.stock_scheduler(), Kubelet::start(&plane.api));
    compare_rollouts(&plane.api);
    compare_budgets(&plane.api);
}

fn target(workload: &Value) -> String {
    format!("{}/{}", kind_of(workload).name().to_lowercase(), name_of(workload))
}

/// Scales each for real, and returns the steps that do the same.
fn scale<'a>(api: &Client, at: &str, sizes: impl IntoIterator<Item = (&'a Value, u32)>) -> Vec<Value> {
    let step = |(workload, replicas)| {
        api.patch(workload, &json!({"spec": {"replicas": replicas}})).unwrap();
        json!({"at": at, "scale": target(workload), "replicas": replicas})
    };
    sizes.into_iter().map(step).collect()
}

fn living(api: &Client) -> Vec<Value> {
    api.list(Kind::Pod).into_iter().filter(|pod| !is_dying(pod)).collect()
}

fn compare_scale_downs(api: &Client) {
    api.create_all(&["n1", "n2", "n3"].map(|name| node(name, "64")));
    let workloads: Vec<(Value, u32)> = (0..SCALE_DOWNS).map(|seed| uneven_workload(api, seed)).collect();
    let objects = dump(api);
    let steps = scale(api, "0s", workloads.iter().map(|(workload, replicas)| (workload, *replicas)));
    let report = rehearsal(&objects, json!({"steps": steps}), Duration::from_secs(1)).run(0).unwrap();

    let survivors = report.pods.iter().filter(|pod| !pod.terminating);
    let predicted: BTreeSet<String> = survivors.map(|pod| pod.key.name.to_string()).collect();
    let names = || living(api).iter().map(|pod| name_of(pod).to_owned()).collect::<BTreeSet<_>>();
    let real = comes_to("the surplus pods are deleted", names, |real| real.len() == predicted.len());
    assert_eq!(real, predicted);
    let pods = objects.iter().filter(|object| kind_of(object) == Kind::Pod).count();
    println!("{SCALE_DOWNS} scale-downs: agreed on which {} of {pods} pods go", pods - real.len());
}

/// A workload whose pods differ in all that its controller ranks them by, and the size to scale it to.
fn uneven_workload(api: &Client, seed: u64) -> (Value, u32) {
    let dice = &mut Dice::new(seed);
    let (name, replicas) = (format!("uneven-{seed}"), dice.between(5, 8));
    let template = pod(&name, "10m").with("spec.schedulerName", "none");
    let workload = workload(dice.pick(&["Deployment", "Deployment", "ReplicaSet"]), &template);
    let workload = api.create(&workload.with("spec.replicas", replicas));
    let pods = eventually("its pods exist", || {
        let own: Vec<Value> = living(api).into_iter().filter(|pod| app_of(pod) == name).collect();
        (own.len() == replicas as usize).then_some(own)
    });
    // One of each at most, as pods of one second have no order. The last pod is Ready.
    let mut ailments =
        ["unbound", "starting", "unready"].into_iter().filter(|_| dice.chance(25)).collect::<Vec<_>>();
    let ready = pods.len() - ailments.len();
    for (index, pod) in pods.iter().enumerate() {
        let ailment = ailments.pop();
        if ailment == Some("unbound") {
            continue;
        }
        let cost = json!({"controller.kubernetes.io/pod-deletion-cost": dice.pick(&["0", "0", "0", "0", "-5", "5"])});
        api.patch(pod, &json!({"metadata": {"annotations": cost}})).unwrap();
        let binding =
            object("v1", "Binding", name_of(pod)).with("target.name", dice.pick(&["n1", "n2", "n3"]));
        api.post(&format!("/api/v1/namespaces/default/pods/{}/binding", name_of(pod)), &binding).unwrap();
        // Ages count by their power of two in nanoseconds, and these are far from the edges.
        let age = Duration::from_nanos(3 << dice.between(44, 46)) + Duration::from_secs(60 * index as u64);
        let since = format!("{:.0}", Timestamp::now() - age);
        let (phase, is_ready) = match ailment {
            Some("starting") => ("Pending", "False"),
            Some(_) => ("Running", "False"),
            None => ("Running", "True"),
        };
        let conditions = json!([{"type": "Ready", "status": is_ready, "lastTransitionTime": since}]);
        api.set_status(pod, &json!({"phase": phase, "conditions": conditions})).unwrap();
    }
    wait_until("its controller has seen them", || api.get(&workload)["status"]["readyReplicas"] == ready);
    (workload, dice.between(1, replicas - 1))
}

/// How many pods each app has on each node, or on none.
type Census = BTreeMap<(String, String), usize>;

fn census<'a>(pods: impl Iterator<Item = (&'a str, &'a str)>) -> Census {
    let mut census = Census::new();
    pods.for_each(|(app, node)| *census.entry((app.to_owned(), node.to_owned())).or_default() += 1);
    census
}

#[track_caller]
fn assert_comes_to_rest_as(api: &Client, report: &Report) {
    let predicted = census(report.pods.iter().map(|pod| {
        (pod.owners.last().unwrap().split_once('/').unwrap().1, pod.node.as_deref().unwrap_or_default())
    }));
    let real = || census(api.list(Kind::Pod).iter().map(|pod| (app_of(pod), node_of(pod))));
    comes_to(&format!("the pods are {predicted:?}"), real, |real| *real == predicted);
    wait_until("the bound pods are Ready", || {
        living(api).iter().all(|pod| is_ready(pod) || node_of(pod).is_empty())
    });
    linger(2);
    assert_eq!(real(), predicted);
}

/// Each new template needs a node with room for only some of its pods. Where the rollout stalls shows its
/// surge and its unavailable pods, whatever the timing. Then it is scaled as it stands.
fn compare_rollouts(api: &Client) {
    let on = |node: &str| json!({HOSTNAME: node});
    api.create(&node("old", "64").with("status.allocatable.pods", "250"));
    let (mut workloads, mut total) = (Vec::new(), 0);
    for seed in 0..ROLLOUTS {
        let dice = &mut Dice::new(seed);
        let (name, replicas) = (format!("rolling-{seed}"), dice.between(3, 7));
        api.create(&node(&name, &format!("{}m", 50 + 100 * dice.between(0, replicas))));
        let template = pod(&name, "100m").grace(1).with("spec.nodeSelector", on("old"));
        let (surge, unavailable) = dice.pick(&[
            (json!("25%"), json!("25%")),
            (json!(0), json!(1)),
            (json!(2), json!(0)),
            (json!("50%"), json!("40%")),
            (json!(0), json!("10%")),
        ]);
        let workload = match seed % 8 {
            0 => workload("StatefulSet", &template)
                .with("spec.updateStrategy.rollingUpdate.partition", seed / 8),
            1 => workload("Deployment", &template).with("spec.strategy.type", "Recreate"),
            _ => workload("Deployment", &template).with(
                "spec.strategy.rollingUpdate",
                json!({"maxSurge": surge, "maxUnavailable": unavailable}),
            ),
        };
        let workload = workload.with("spec.replicas", replicas);
        api.create(&workload);
        workloads.push((workload.with("spec.template.spec.nodeSelector", on(&name)), dice.between(2, 10)));
        total += replicas as usize;
    }
    wait_until("all run", || living(api).iter().filter(|pod| is_ready(pod)).count() == total);

    let objects = dump(api);
    let play = |steps: &[Value]| {
        rehearsal(&objects, json!({"steps": steps}), Duration::from_secs(600)).run(0).unwrap()
    };
    let mut steps = Vec::new();
    for (workload, _) in &workloads {
        api.patch(workload, &json!({"spec": {"template": workload["spec"]["template"]}})).unwrap();
        steps.push(json!({"at": "1s", "apply": [workload]}));
    }
    assert_comes_to_rest_as(api, &play(&steps));
    let stalled: BTreeSet<String> =
        living(api).iter().filter(|pod| !is_ready(pod)).map(|pod| app_of(pod).to_owned()).collect();
    steps.extend(scale(api, "5m", workloads.iter().map(|(workload, replicas)| (workload, *replicas))));
    assert_comes_to_rest_as(api, &play(&steps));
    println!(
        "{ROLLOUTS} rollouts, of which {} stall: agreed on each, and again once it is scaled",
        stalled.len()
    );
    assert!((1..workloads.len()).contains(&stalled.len()));
}

/// Every kind of budget, over the stalled rollouts, a DaemonSet and bare pods.
fn compare_budgets(api: &Client) {
    api.create(&workload("DaemonSet", &pod("daemon", "0")));
    api.create_all(&["bare-1", "bare-2"].map(|name| pod(name, "0").label("app", "bare").on("old")));
    wait_until("they run", || {
        let is_new = |pod: &&Value| ["daemon", "bare"].contains(&app_of(pod)) && is_ready(pod);
        living(api).iter().filter(is_new).count() == api.list(Kind::Node).len() + 2
    });
    let mut objects = dump(api);
    let apps = (0..ROLLOUTS / 2)
        .map(|seed| format!("rolling-{seed}"))
        .chain(["daemon", "bare", "nobody"].map(Into::into));
    for app in apps {
        for rule in ["minAvailable", "maxUnavailable"] {
            for (index, amount) in [json!(1), json!(3), json!("34%"), json!("100%")].into_iter().enumerate() {
                let name = format!("{app}-{}-{index}", rule.to_lowercase());
                // As it is before its controller has seen it.
                objects.push(api.create(&budget(&app, rule, amount).with("metadata.name", name)));
            }
        }
    }
    await_budgets(api);
    let report = rehearsal(&objects, json!({}), Duration::from_secs(5)).run(0).unwrap();
    let budgets = api.list(Kind::PodDisruptionBudget);
    for real in &budgets {
        let ours =
            &report.cluster.all::<Budget>().find(|own| own.meta.name() == name_of(real)).unwrap().status;
        let counts = [
            ("disruptionsAllowed", ours.allowed),
            ("desiredHealthy", ours.desired),
            ("currentHealthy", ours.healthy),
        ];
        for (field, count) in counts.into_iter().take(if has_no_scale(real) { 2 } else { 3 }) {
            assert_eq!(real["status"][field], count, "{field} of {}", name_of(real));
        }
    }
    let open = budgets.iter().filter(|budget| budget["status"]["disruptionsAllowed"] != 0).count();
    println!("agreed on the status of {} budgets, of which {open} allow a disruption", budgets.len());
}
