//! An uneven cluster on a real API server: questions that are asked of it, and the loss of one of its zones.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use holdfast_model::well_known::ZONE;
use holdfast_model::{Kind, Map, Set};
use holdfast_testkit::objects::{Edit, UNREACHABLE, kind_of, name_of, object};
use serde_json::{Value, json};

use super::stage::Stage;
use super::{STOCK, Scheduler};
use crate::Bench;
use crate::cost::Cost;
use crate::fleet::cluster::{Fleet, URGENT, ZONES};
use crate::fleet::{MAX_GROWTH, SIZES};
use crate::table::{Goal, Unit};

const QUESTIONS: [(&str, &str); 3] = [
    ("Drain a node", "whatif drain node/general-1"),
    ("Why", "why node/general-1"),
    ("Take a snapshot", "snapshot"),
];
/// kube-scheduler backs off for up to 10 s, so after this no more pods are bound.
const QUIET: Duration = Duration::from_secs(20);

pub(crate) fn questions(bench: &mut Bench) {
    let [small, large] = SIZES.map(|nodes| {
        let (stage, pods) = all_but_pods(bench, objects_of(Fleet::usual(nodes, bench.seed)));
        stage.create(pods.len(), |number| pods[number].clone());
        QUESTIONS.map(|(_, arguments)| {
            let ask = |holdfast: &Path| cpu_seconds(&stage, holdfast, arguments);
            (ask(&bench.holdfast), bench.release.as_deref().map(ask))
        })
    });
    for (((title, _), (tenth, _)), (whole, earlier)) in QUESTIONS.into_iter().zip(small).zip(large) {
        let tenth = ("a tenth of the size", Some(tenth));
        bench.table.ratio(title, Unit::Seconds, whole, tenth, Goal::AtMost(MAX_GROWTH));
        if earlier.is_some() {
            bench.table.ratio("", Unit::Seconds, whole, ("the release", earlier), Goal::None);
        }
    }
}

fn cpu_seconds(stage: &Stage, holdfast: &Path, arguments: &str) -> f64 {
    let mut command = Command::new(holdfast);
    command.args(arguments.split(' ')).arg("--kubeconfig").arg(stage.plane.path("kubeconfig"));
    let (status, cost) = Cost::of_run(command.env_clear().stdout(Stdio::null()).stderr(Stdio::null()));
    assert!(matches!(status.code(), Some(0 | 1 | 3)), "no answer to `{arguments}`: {status}");
    cost.cpu_seconds
}

#[derive(Clone, Copy)]
struct Recovery {
    /// This and the next are from the creation of the first replacement until the last bind.
    seconds: f64,
    cpu_seconds: f64,
    bound: usize,
    victims: usize,
}

pub(crate) fn lost_zone(bench: &mut Bench) {
    let stock = (!bench.is_alone).then(|| recover(bench, Scheduler::Stock));
    let ours = recover(bench, Scheduler::Holdfast);
    let mut beside_stock = |measure, unit, of: fn(Recovery) -> f64, goal| {
        bench.table.ratio(measure, unit, of(ours), (STOCK, stock.map(of)), goal);
    };
    beside_stock("CPU time", Unit::Seconds, |run| run.cpu_seconds, Goal::AtMost(0.1));
    beside_stock("Until the last bind", Unit::Seconds, |run| run.seconds, Goal::AtMost(1.0));
    beside_stock("Pods bound", Unit::Plain, |run| run.bound as f64, Goal::AtLeast(0.99));
    beside_stock("Victims", Unit::Plain, |run| run.victims as f64, Goal::None);
}

/// The zone's nodes are tainted and its pods gone when the scheduler starts. Their replacements then arrive.
fn recover(bench: &Bench, scheduler: Scheduler) -> Recovery {
    let (mut objects, mut lost) = (objects_of(Fleet::usual(SIZES[1], bench.seed)), Set::default());
    for node in objects
        .iter_mut()
        .filter(|own| kind_of(own) == Kind::Node && own["metadata"]["labels"][ZONE] == ZONES[0])
    {
        node["spec"]["taints"] = json!([{"key": UNREACHABLE, "effect": "NoSchedule"}]);
        lost.insert(name_of(node).to_owned());
    }
    let (stage, pods) = all_but_pods(bench, objects);
    // With no grace period a victim goes at once, so only the schedulers are timed.
    let pods = pods.into_iter().map(|pod| pod.grace(0).with("status", Value::Null));
    let (replaced, staying): (Vec<Value>, Vec<Value>) = pods.partition(|pod| {
        pod["spec"]["nodeName"].as_str().is_some_and(|node| lost.contains(node))
            && pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"
    });
    stage.create(staying.len(), |number| staying[number].clone());

    let process = scheduler.start_and_wait(bench, &stage, URGENT);
    let (binds, began, before) = (stage.follow_binds(), Instant::now(), Cost::so_far(&process));
    let (mut last, mut bound) = ((began, before), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            stage.create(replaced.len(), |number| replaced[number].clone().with("spec.nodeName", ""))
        });
        while let Some(at) = binds.next_within(QUIET) {
            (last, bound) = ((at, Cost::so_far(&process)), bound + 1);
        }
    });
    let victims = staying.len() + 1 + replaced.len() - stage.plane.api.list(Kind::Pod).len();
    Recovery {
        seconds: (last.0 - began).as_secs_f64(),
        cpu_seconds: last.1.cpu_seconds - before.cpu_seconds,
        bound,
        victims,
    }
}

fn objects_of(fleet: Fleet) -> Vec<Value> {
    let mut objects = Vec::new();
    fleet.each_object(&mut |object| objects.push(object));
    objects
}

/// Creates the objects that are not pods. Returns the pods, with the UIDs that the server has given their owners.
fn all_but_pods(bench: &Bench, mut objects: Vec<Value>) -> (Stage, Vec<Value>) {
    let stage = Stage::new(bench);
    stage.plane.install(&bench.holdfast, "crds --vpa", &[Kind::VerticalPodAutoscaler]);
    let namespaces: Set<&str> =
        objects.iter().filter_map(|own| own["metadata"]["namespace"].as_str()).collect();
    for namespace in namespaces.into_iter().filter(|namespace| *namespace != "default") {
        stage.plane.api.create(&object("v1", "Namespace", namespace));
    }
    let mut uids = Map::<String, Value>::default();
    let adopted =
        |object: &Value, uids: &Map<String, Value>| match object["metadata"]["ownerReferences"][0]["name"]
            .as_str()
        {
            Some(owner) => object.clone().with("metadata.ownerReferences.0.uid", uids[owner].clone()),
            None => object.clone(),
        };
    let pods: Vec<Value> = objects.extract_if(.., |own| kind_of(own) == Kind::Pod).collect();
    let (replica_sets, rest): (Vec<Value>, Vec<Value>) =
        objects.into_iter().partition(|own| kind_of(own) == Kind::ReplicaSet);
    for (objects, owners) in [
        (rest, &[Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet][..]),
        (replica_sets, &[Kind::ReplicaSet]),
    ] {
        stage.create(objects.len(), |number| adopted(&objects[number], &uids));
        let created = owners.iter().flat_map(|kind| stage.plane.api.list(*kind));
        uids.extend(created.map(|owner| (name_of(&owner).to_owned(), owner["metadata"]["uid"].clone())));
    }
    let pods = pods.iter().map(|pod| adopted(pod, &uids)).collect();
    (stage, pods)
}
