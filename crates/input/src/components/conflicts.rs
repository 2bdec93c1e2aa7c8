//! Whether stock is doing the work of a loop, going by its Leases and its pods.

use std::fmt;
use std::time::Duration;

use holdfast_model::{Key, Name, Time, format_duration, well_known};
use holdfast_protocol::Loop;
use holdfast_protocol::election::LeaseSpec;
use serde_json::Value;

use super::command_line::CommandLine;
use super::program::Program;

const CONTROLLER_MANAGER_LEASE: &str = "kube-controller-manager";
/// vpa-updater evicts nothing unless this Lease is fresh.
const ADMISSION_LEASE: &str = "vpa-admission-controller";
const ADMISSION_LEASE_LASTS: Duration = Duration::from_secs(60);
/// The node controllers of kube-controller-manager, each with its older name, if it has one.
const NODE_CONTROLLERS: [&[&str]; 2] =
    [&["node-lifecycle-controller", "nodelifecycle"], &["taint-eviction-controller"]];

/// A stock controller that is doing the work of one of holdfast's loops.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConflictingController {
    pub of: Loop,
    evidence: String,
    /// Where it runs, as far as that can be told.
    namespace: Name,
}

/// A pod that runs one of stock's programs.
pub struct StockPod {
    key: Key,
    command_line: CommandLine,
}

/// The Leases and pods from which conflicting controllers are detected.
#[derive(Default)]
pub struct ConflictingControllers {
    pub leases: Vec<(Key, LeaseSpec)>,
    pub pods: Vec<StockPod>,
}

impl StockPod {
    pub fn of(pod: &Value) -> Option<Self> {
        if pod["status"]["phase"] != "Running" || !pod["metadata"]["deletionTimestamp"].is_null() {
            return None;
        }
        let command_line = pod["spec"]["containers"].as_array()?.iter().find_map(CommandLine::of)?;
        let key = Key::new(pod["metadata"]["namespace"].as_str()?, pod["metadata"]["name"].as_str()?);
        Some(Self { key, command_line })
    }

    /// As kube-controller-manager reads its list: the first mention counts, or else `*`.
    fn runs_controller(&self, names: &[&str]) -> bool {
        let list = &self.command_line.controllers;
        let mention = list.iter().find(|item| names.contains(&item.trim_start_matches('-')));
        mention.map_or(list.is_empty() || list.iter().any(|item| item == "*"), |item| !item.starts_with('-'))
    }
}

impl ConflictingControllers {
    pub fn lease_names(control_loop: Loop) -> &'static [&'static str] {
        match control_loop {
            Loop::Scheduler => &["kube-scheduler"],
            Loop::NodeLifecycle => &[CONTROLLER_MANAGER_LEASE],
            Loop::Vertical => &[ADMISSION_LEASE, "vpa-updater", "vpa-recommender-lease"],
            Loop::Autoscaler => &["cluster-autoscaler"],
            // Each NodePool says whether Karpenter consolidates it.
            Loop::Consolidation => &[],
        }
    }

    /// The programs that do an autoscaler's work from any namespace, and need no Lease for it.
    pub fn autoscaler_programs(control_loop: Loop) -> &'static [Program] {
        match control_loop {
            Loop::Scheduler | Loop::NodeLifecycle | Loop::Consolidation => &[],
            Loop::Vertical => &[Program::VpaRecommender, Program::VpaUpdater],
            Loop::Autoscaler => &[Program::ClusterAutoscaler],
        }
    }

    /// The holder of kube-controller-manager's Lease. The flags can change only when the holder does.
    pub fn controller_manager(&self) -> Option<&Name> {
        self.leases.iter().find(|(key, _)| key.name == CONTROLLER_MANAGER_LEASE).map(|(_, spec)| &spec.holder)
    }

    /// The stock controller that does this loop's work. kube-scheduler conflicts only with a scheduler that serves
    /// `default-scheduler`.
    pub fn of(&self, control_loop: Loop, now: Time) -> Option<ConflictingController> {
        // One in another namespace belongs to a hosted control plane.
        let system = self.pods.iter().filter(|pod| pod.key.namespace == well_known::SYSTEM_NAMESPACE);
        let mut managers =
            system.filter(|pod| pod.command_line.program == Program::ControllerManager).peekable();
        let programs = Self::autoscaler_programs(control_loop);
        let autoscaler = self.pods.iter().find(|pod| programs.contains(&pod.command_line.program));
        let by_pod = |pod: &StockPod| format!("the pod {} runs {}", pod.key, pod.command_line.program);
        let by_lease = || self.live_lease(control_loop, now);
        let evidence = match control_loop {
            Loop::Scheduler | Loop::Consolidation => by_lease(),
            Loop::NodeLifecycle if managers.peek().is_none() => {
                let unseen = "and its flags cannot be seen, so it is taken to run its node controllers";
                by_lease().map(|lease| format!("{lease}, {unseen}"))
            }
            Loop::NodeLifecycle => managers.find_map(|pod| {
                let names = NODE_CONTROLLERS.into_iter().find(|names| pod.runs_controller(names))?;
                Some(format!("{} with its {}", by_pod(pod), names[0]))
            }),
            Loop::Vertical | Loop::Autoscaler => autoscaler.map(by_pod).or_else(by_lease),
        };
        let namespace = autoscaler.map_or(well_known::SYSTEM_NAMESPACE, |pod| &pod.key.namespace).into();
        evidence.map(|evidence| ConflictingController { of: control_loop, evidence, namespace })
    }

    fn live_lease(&self, control_loop: Loop, now: Time) -> Option<String> {
        let names = Self::lease_names(control_loop);
        let mut leases = self.leases.iter().filter(|(key, _)| names.contains(&key.name.as_str()));
        leases.find_map(|(key, LeaseSpec { holder, duration, renewed, .. })| {
            let lasts = if key.name == ADMISSION_LEASE { ADMISSION_LEASE_LASTS } else { *duration };
            let end = Some((*renewed)? + lasts).filter(|end| now < *end && !holder.is_empty())?;
            let left = Duration::from_secs(end.since(now.whole_seconds()).as_secs());
            Some(format!("{holder} holds the Lease {key}, for another {}", format_duration(left)))
        })
    }
}

impl fmt::Display for ConflictingController {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { of, evidence, namespace } = self;
        let turn_off = |names| {
            format!("Turn it off with `kubectl -n {namespace} scale --replicas=0 deployment {names}`")
        };
        let remedy = match of {
            Loop::Scheduler => {
                "Stop kube-scheduler, which has no flag for that, or run beside it with --scheduler-name=holdfast"
            }
            Loop::NodeLifecycle => {
                "Give kube-controller-manager --controllers=*,-node-lifecycle-controller,-taint-eviction-controller, which \
                 managed clusters do not allow"
            }
            Loop::Vertical => &turn_off("vpa-updater vpa-recommender vpa-admission-controller"),
            Loop::Autoscaler => &turn_off("cluster-autoscaler"),
            Loop::Consolidation => "Set consolidateAfter to Never in the NodePools",
        };
        let name = of.name();
        write!(f, "stock is doing the work of {name}: {evidence}. {remedy}. ")?;
        write!(f, "If it is not in the way, give --despite-stock={name}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NOW: Time = Time::from_millis(1_000_000);

    fn pod(command: &str) -> StockPod {
        pod_in("kube-system", command)
    }

    fn pod_in(namespace: &str, command: &str) -> StockPod {
        let containers = json!([{"command": command.split(' ').collect::<Vec<_>>()}]);
        StockPod::of(&json!({"metadata": {"namespace": namespace, "name": "p"}, "spec": {"containers": containers}, "status": {"phase": "Running"}})).unwrap()
    }

    fn lease(name: &str, holder: &str, age: u64) -> (Key, LeaseSpec) {
        let (duration, renewed) = (Duration::from_secs(15), Some(NOW - Duration::from_secs(age)));
        (
            Key::new("kube-system", name),
            LeaseSpec { holder: holder.into(), duration, renewed, ..LeaseSpec::default() },
        )
    }

    #[test]
    fn a_controller_manager_conflicts_until_both_its_node_controllers_are_off() {
        for (flags, conflicts) in [
            ("--v=2", true),
            ("--controllers=*,bootstrapsigner", true),
            ("--controllers=*,-node-lifecycle-controller", true),
            ("--controllers=*,-taint-eviction-controller", true),
            ("--controllers=nodelifecycle", true),
            ("--controllers=*,-node-lifecycle-controller,-taint-eviction-controller", false),
            ("--controllers *,-nodelifecycle --controllers=-taint-eviction-controller", false),
            ("--controllers=deployment,replicaset", false),
        ] {
            let (leases, pods) = (
                vec![lease(CONTROLLER_MANAGER_LEASE, "a", 1)],
                vec![pod(&format!("kube-controller-manager {flags}"))],
            );
            assert_eq!(
                ConflictingControllers { leases, pods }.of(Loop::NodeLifecycle, NOW).is_some(),
                conflicts,
                "{flags}"
            );
        }
    }

    #[test]
    fn a_lease_counts_while_it_is_held_and_fresh() {
        for (control_loop, lease, conflicts) in [
            (Loop::Autoscaler, lease("cluster-autoscaler", "a", 14), true),
            (Loop::Autoscaler, lease("cluster-autoscaler", "a", 15), false),
            (Loop::Autoscaler, lease("cluster-autoscaler", "", 0), false),
            (Loop::Autoscaler, lease("kube-scheduler", "a", 0), false),
            (Loop::Vertical, lease(ADMISSION_LEASE, "a", 59), true),
            (Loop::NodeLifecycle, lease(CONTROLLER_MANAGER_LEASE, "a", 0), true),
        ] {
            let controllers = ConflictingControllers { leases: vec![lease.clone()], pods: Vec::new() };
            assert_eq!(controllers.of(control_loop, NOW).is_some(), conflicts, "{lease:?}");
        }
    }

    #[test]
    fn outside_kube_system_an_updater_counts_and_a_controller_manager_does_not() {
        let pods = vec![pod_in("vpa", "vpa-updater"), pod_in("guest", "kube-controller-manager")];
        let controllers = ConflictingControllers { leases: Vec::new(), pods };
        assert!(controllers.of(Loop::Vertical, NOW).unwrap().to_string().contains("kubectl -n vpa scale"));
        assert_eq!(controllers.of(Loop::NodeLifecycle, NOW), None);
    }

    #[test]
    fn a_pod_counts_without_a_lease() {
        let controllers = ConflictingControllers {
            leases: Vec::new(),
            pods: vec![pod("./cluster-autoscaler --leader-elect=false")],
        };
        assert_eq!(
            Loop::ALL.map(|control_loop| controllers.of(control_loop, NOW).is_some()),
            [false, false, false, true, false]
        );
    }
}
