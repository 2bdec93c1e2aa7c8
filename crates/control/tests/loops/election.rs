//! The times of an election, to the millisecond. The simulator's campaign tries the orders of events.

use std::time::Duration;

use holdfast_control::{EnabledLoops, Replica};
use holdfast_model::{Kind, Map, Name, Time, Version};
use holdfast_protocol::election::{LeaseAction, LeaseReply, LeaseSpec};
use holdfast_protocol::telemetry::Observation;
use holdfast_protocol::{Input, Loop, Loops, Output, Reply, Settings};
use holdfast_testkit::objects::*;

use crate::START;

const SECOND: Duration = Duration::from_secs(1);
const MILLI: Duration = Duration::from_millis(1);
const SCHEDULER: &str = "holdfast-scheduler";

/// One replica, whose calls on the Leases are answered at once while `is_reachable`.
struct Rig {
    replica: Replica,
    enabled_loops: EnabledLoops,
    leases: Map<Name, (Version, LeaseSpec)>,
    is_reachable: bool,
    now: Time,
    leading: Vec<Loop>,
    /// How often it has asked for lists.
    lists: usize,
}

impl Rig {
    fn new(node_lifecycle: bool) -> Self {
        let enabled_loops = EnabledLoops {
            scheduler_names: vec!["holdfast".into()],
            node_lifecycle,
            ..EnabledLoops::default()
        };
        let replica = Replica::new(Settings::default(), enabled_loops.clone(), Some("us".into()), 0);
        Self {
            replica,
            enabled_loops,
            leases: Map::default(),
            is_reachable: true,
            now: START,
            leading: Vec::new(),
            lists: 0,
        }
    }

    /// By a clock that is years behind ours.
    fn rival_renews(&mut self, lease: &str) {
        let holding = LeaseSpec {
            holder: "rival".into(),
            duration: SECOND * 30,
            renewed: Some(Time::default()),
            ..LeaseSpec::default()
        };
        self.leases.insert(lease.into(), (format!("rival {:?}", self.now).into(), holding));
    }

    fn poll(&mut self) -> Output {
        loop {
            let output = self.replica.poll(self.now);
            self.lists += usize::from(output.wants_lists);
            for observation in &output.observations {
                if let Observation::Leads(loops) = observation {
                    self.leading.clone_from(loops);
                }
            }
            if output.lease_calls.is_empty() || !self.is_reachable {
                return output;
            }
            for call in output.lease_calls {
                let (stored, name) = (self.leases.get(&call.lease.name).cloned(), call.lease.name.clone());
                let reply = match (call.action, stored) {
                    (LeaseAction::Read, Some((version, holding))) => LeaseReply::Is(version, holding),
                    (LeaseAction::Read | LeaseAction::Replace(..), None) => LeaseReply::Absent,
                    (LeaseAction::Replace(assumed, _), Some((version, _))) if assumed != version => {
                        LeaseReply::Outdated
                    }
                    (LeaseAction::Create(_), Some(_)) => LeaseReply::Outdated,
                    (LeaseAction::Create(holding) | LeaseAction::Replace(_, holding), _) => {
                        let version = Version::from(call.id.0.to_string());
                        self.leases.insert(name, (version.clone(), holding.clone()));
                        LeaseReply::Is(version, holding)
                    }
                };
                self.replica.handle(self.now, Input::LeaseReply(call.id, reply));
            }
        }
    }

    /// Polls only when it asks to be, and at the end.
    fn wait(&mut self, time: Duration) -> Output {
        let end = self.now + time;
        loop {
            let output = self.poll();
            if self.now == end {
                return output;
            }
            self.now = [output.elect_at, output.wake_at, Some(end)]
                .into_iter()
                .flatten()
                .min()
                .unwrap()
                .max(self.now + MILLI);
        }
    }

    /// Shows it a pod that fits, and returns what it does.
    fn show_work(&mut self) -> Output {
        let objects = [node("n1", "1"), pod("web", "1").with("spec.schedulerName", "holdfast")]
            .map(|own| converted(&own));
        for kind in self.enabled_loops.watched(&Settings::default()) {
            let listed = objects.iter().filter(|own| own.kind() == kind).cloned().collect();
            self.replica.handle(self.now, Input::Listed(kind, listed));
        }
        self.replica.handle(self.now, Input::Unavailable(Kind::DisruptionLimit));
        self.poll()
    }
}

#[test]
fn a_lease_is_taken_its_holders_duration_after_it_was_first_read_and_then_the_cluster_is_listed_anew() {
    let mut rig = Rig::new(false);
    rig.rival_renews(SCHEDULER);
    rig.wait(SECOND * 30 - MILLI);
    assert!(rig.show_work().requests.is_empty());
    assert_eq!((rig.leading.len(), rig.lists), (0, 1));

    assert!(rig.wait(MILLI).requests.is_empty(), "its view is from before");
    assert_eq!((rig.leading.as_slice(), rig.lists), (&[Loop::Scheduler][..], 2));
    assert_eq!(rig.show_work().requests.len(), 1);
}

#[test]
fn deleting_a_lease_does_not_free_it_early() {
    let mut rig = Rig::new(false);
    rig.rival_renews(SCHEDULER);
    rig.wait(SECOND);
    rig.leases.clear();
    rig.wait(SECOND * 29);
    assert_eq!(rig.leading, []);
    rig.wait(SECOND * 3);
    assert_eq!(rig.leading, [Loop::Scheduler]);
}

#[test]
fn a_leader_that_cannot_renew_fences_its_writes_stops_at_the_deadline_and_starts_afresh() {
    let mut rig = Rig::new(false);
    rig.poll();
    rig.is_reachable = false;
    rig.wait(SECOND * 10 - MILLI);
    let fence = rig.show_work().fence;
    assert_eq!(
        [fence.allowance(rig.now), fence.allowance(rig.now + MILLI)],
        [Some(SECOND * 5 + MILLI), None]
    );
    rig.wait(MILLI);
    assert_eq!(rig.leading, []);

    // Its binding may land until the Lease would have passed.
    rig.is_reachable = true;
    rig.wait(SECOND * 5 - MILLI);
    assert_eq!((rig.leading.len(), rig.lists), (0, 1));
    rig.wait(MILLI);
    assert_eq!((rig.leading.len(), rig.lists), (1, 2));
}

#[test]
fn a_loop_that_another_does_not_want_is_taken_after_a_head_start() {
    let mut rig = Rig::new(true);
    rig.rival_renews(SCHEDULER);
    rig.wait(SECOND * 10 - MILLI);
    assert_eq!(rig.leading, []);
    rig.wait(MILLI);
    assert_eq!(rig.leading, [Loop::NodeLifecycle]);
}

#[test]
fn a_later_lease_is_offered_once_to_the_holder_of_the_first() {
    let mut rig = Rig::new(true);
    rig.wait(SECOND);
    let mut leadings = vec![rig.leading.len()];
    for _ in 0..300 {
        rig.rival_renews(SCHEDULER);
        rig.wait(SECOND);
        leadings.push(rig.leading.len());
    }
    leadings.dedup();
    assert_eq!(leadings, [2, 0, 1], "the rival does not take it, and so it comes back for good");
}

#[test]
fn a_leader_that_stops_gives_its_lease_back_only_when_its_writes_are_over() {
    let mut rig = Rig::new(false);
    rig.poll();
    let binding = rig.show_work().requests.remove(0);
    rig.replica.handle(rig.now, Input::Stop);
    rig.replica.handle(rig.now, Input::Reply(binding.id, Reply::Unknown));
    assert!(!rig.wait(SECOND * 5).has_stopped && rig.leases[SCHEDULER].1.holder == "us");
    rig.replica.handle(rig.now, Input::Reply(binding.id, Reply::Done));
    assert!(rig.poll().has_stopped && rig.leases[SCHEDULER].1.holder.is_empty());
}
