//! The simulator under `--policy stock` against the real components, on the same clusters.
//! docs/stock.md has the figures that these tests print.

mod drain;
mod nodes;
mod preemption;
mod random_drains;
mod workloads;

use std::time::Duration;

use holdfast_input::read_text;
use holdfast_model::Kind;
use holdfast_protocol::Policy;
use holdfast_sim::{Options, Simulation};
use holdfast_testkit::Client;
use holdfast_testkit::objects::*;
use serde_json::Value;

const DUMPED: [Kind; 9] = [
    Kind::Namespace,
    Kind::PriorityClass,
    Kind::Node,
    Kind::Deployment,
    Kind::ReplicaSet,
    Kind::StatefulSet,
    Kind::DaemonSet,
    Kind::PodDisruptionBudget,
    Kind::Pod,
];

fn dump(api: &Client) -> Vec<Value> {
    DUMPED.into_iter().flat_map(|kind| api.list(kind)).collect()
}

/// `scenario` is the spec of a Scenario.
fn rehearsal(objects: &[Value], scenario: Value, length: Duration) -> Simulation {
    let scenario = object("holdfast.dev/v1alpha1", "Scenario", "rehearsal").with("spec", scenario);
    let text = Value::from_iter(objects.iter().cloned().chain([scenario])).to_string();
    let options = Options { policy: Policy::Stock, duration: Some(length), ..Options::default() };
    Simulation::new(read_text("dump.json", &text).unwrap(), &options).unwrap()
}

fn is_dying(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

fn is_ready(pod: &Value) -> bool {
    crate::condition(pod, "Ready")["status"] == "True" && !is_dying(pod)
}

/// Empty if it has none.
fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].as_str().unwrap_or_default()
}

fn app_of(pod: &Value) -> &str {
    pod["metadata"]["labels"]["app"].as_str().unwrap_or(name_of(pod))
}

/// Waits until the disruption controller has counted the pods as they are now.
fn await_budgets(api: &Client) {
    holdfast_testkit::wait_until("the budgets are up to date", || {
        let pods = api.list(Kind::Pod);
        api.list(Kind::PodDisruptionBudget).iter().all(|budget| {
            let is_covered = |pod: &&Value| {
                pod["metadata"]["namespace"] == budget["metadata"]["namespace"]
                    && budget["spec"]["selector"] == app(app_of(pod))
            };
            let healthy = pods.iter().filter(is_covered).filter(|pod| is_ready(pod)).count();
            let status = &budget["status"];
            has_no_scale(budget) || (status["observedGeneration"] == 1 && status["currentHealthy"] == healthy)
        })
    });
}

/// The controller then allows nothing, and leaves the rest of the status as it was.
fn has_no_scale(budget: &Value) -> bool {
    crate::condition(budget, "DisruptionAllowed")["reason"] == "SyncFailed"
}

/// Polls until `real` is `is_expected`, and fails with the last value if it never is.
#[track_caller]
fn comes_to<T: PartialEq + std::fmt::Debug>(
    what: &str,
    mut real: impl FnMut() -> T,
    is_expected: impl Fn(&T) -> bool,
) -> T {
    /// Tells what was last seen, if the wait fails.
    struct Last<T: std::fmt::Debug>(Option<T>);
    impl<T: std::fmt::Debug> Drop for Last<T> {
        fn drop(&mut self) {
            self.0.iter().for_each(|last| eprintln!("the real cluster has {last:?}"));
        }
    }
    let mut last = Last(None);
    holdfast_testkit::eventually(what, || {
        last.0 = Some(real());
        last.0.take_if(|now| is_expected(now))
    })
}
