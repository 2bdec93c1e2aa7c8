//! What the pretend AWS has, and how its groups behave.

use jiff::{SignedDuration, Timestamp};

use super::{Group, Loss, Machine};

pub(super) const HOOKED: &str = "Terminating:Wait";

#[derive(Default)]
pub(super) struct Account {
    pub(super) fleets: Vec<Fleet>,
    launched: u64,
}

/// A group with all that belongs to it.
pub(super) struct Fleet {
    pub(super) group: Group,
    pub(super) created: Timestamp,
    pub(super) machines: Vec<Machine>,
    pub(super) hooks: Vec<Hook>,
    pub(super) launch_hook: Option<Hook>,
    pub(super) waits: Vec<Wait>,
    /// In the order of their recording.
    pub(super) activities: Vec<Activity>,
    pub(super) launch_error: Option<String>,
}

pub(super) struct Hook {
    pub(super) name: String,
    pub(super) heartbeat: SignedDuration,
}

impl Hook {
    pub(super) fn hold(&self, id: &str) -> Wait {
        Wait {
            id: id.to_owned(),
            hook: self.name.clone(),
            heartbeat: self.heartbeat,
            since: Timestamp::now(),
        }
    }
}

/// A hook that holds an instance back.
pub(super) struct Wait {
    pub(super) id: String,
    pub(super) hook: String,
    pub(super) heartbeat: SignedDuration,
    pub(super) since: Timestamp,
}

pub(super) struct Activity {
    pub(super) at: Timestamp,
    pub(super) description: String,
    pub(super) cause: String,
    pub(super) status: &'static str,
    pub(super) message: Option<String>,
}

/// A `Cause`: sentences that each begin with the time.
fn cause(sentences: &[&str]) -> String {
    let now = Timestamp::now();
    sentences.iter().map(|sentence| format!("At {now:.0} {sentence}.")).collect::<Vec<_>>().join("  ")
}

impl Account {
    pub(super) fn create(&mut self, group: Group) {
        let (machines, hooks, waits, activities) = Default::default();
        self.fleets.push(Fleet {
            group,
            created: Timestamp::now(),
            machines,
            hooks,
            launch_hook: None,
            waits,
            activities,
            launch_error: None,
        });
        self.settle();
    }

    pub(super) fn change<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        self.settle();
        let result = change(self);
        self.settle();
        result
    }

    pub(super) fn find(&mut self, name: &str) -> Option<&mut Fleet> {
        self.fleets.iter_mut().find(|fleet| fleet.group.name == name)
    }

    pub(super) fn fleet(&mut self, name: &str) -> &mut Fleet {
        self.find(name).unwrap_or_else(|| panic!("there is no group {name}"))
    }

    pub(super) fn fleet_of(&mut self, id: &str) -> Option<&mut Fleet> {
        self.fleets.iter_mut().find(|fleet| fleet.machines.iter().any(|own| own.id == id))
    }

    fn settle(&mut self) {
        for fleet in &mut self.fleets {
            fleet.release_hooked();
            fleet.match_desired(&mut self.launched);
        }
    }

    pub(super) fn rebalance(&mut self, name: &str) -> Option<Machine> {
        let fleet = self.fleets.iter_mut().find(|fleet| fleet.group.name == name).expect("the group");
        let (emptiest, victim) = (fleet.emptiest_zone(), fleet.victim()?);
        let (fewest, most) = (fleet.count_in(&emptiest), fleet.count_in(&victim.zone));
        if most < fewest + 2 || fleet.suspends("AZRebalance") {
            return None;
        }
        let zones = format!("{emptiest} {}", victim.zone);
        let uneven = format!(
            "availability zones {zones} had {fewest} {most} instances respectively. \
             An instance was launched to aid in balancing the group's zones"
        );
        fleet.launch(&mut self.launched, cause(&[&uneven])).then(|| {
            fleet.shed(&format!(
                "instances were launched to balance instances in zones {zones} with other zones resulting in \
                 more than desired number of instances in the group"
            ));
            victim
        })
    }
}

impl Fleet {
    fn members(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|own| own.is_in_service() || own.state.starts_with("Pending"))
    }

    fn count_in(&self, zone: &str) -> usize {
        self.members().filter(|own| own.zone == zone).count()
    }

    fn emptiest_zone(&self) -> String {
        self.group.zones.iter().min_by_key(|zone| self.count_in(zone)).expect("a zone").clone()
    }

    /// The oldest of the fullest zone that is not protected from scale-in.
    fn victim(&self) -> Option<Machine> {
        self.members()
            .filter(|own| !(own.is_protected && own.is_in_service()))
            .min_by_key(|own| std::cmp::Reverse(self.count_in(&own.zone)))
            .cloned()
    }

    fn suspends(&self, process: &str) -> bool {
        self.group.suspended.iter().any(|own| own == process)
    }

    pub(super) fn set_state(&mut self, id: &str, state: &str) {
        self.machines.iter_mut().find(|own| own.id == id).expect("the instance").state = state.to_owned();
    }

    pub(super) fn record(&mut self, at: Timestamp, description: String, cause: String, status: &'static str) {
        self.activities.push(Activity { at, description, cause, status, message: None });
    }

    fn release_hooked(&mut self) {
        self.waits.retain(|wait| Timestamp::now() < wait.since + wait.heartbeat);
        for machine in self.machines.iter_mut().filter(|own| own.state == HOOKED) {
            if !self.waits.iter().any(|wait| wait.id == machine.id) {
                machine.state = "Terminating:Proceed".to_owned();
            }
        }
    }

    fn match_desired(&mut self, launched: &mut u64) {
        let (actual, desired) = (self.members().count(), self.group.desired);
        for _ in desired..actual {
            self.shed(&format!(
                "a user request explicitly set group desired capacity changing the desired capacity from \
                 {actual} to {desired}"
            ));
        }
        let short = format!(
            "an instance was started in response to a difference between desired and actual capacity, \
             increasing the capacity from {actual} to {desired}"
        );
        for _ in actual..desired {
            self.launch(launched, cause(&[&short]));
        }
    }

    fn launch(&mut self, launched: &mut u64, cause: String) -> bool {
        let at = Timestamp::now();
        if self.suspends("Launch") {
            return false;
        }
        if let Some(error) = &self.launch_error {
            // Real groups try again after a pause, not at each call.
            let is_fresh =
                |last: &Activity| last.message.is_some() && at.duration_since(last.at).as_secs() < 60;
            if !self.activities.last().is_some_and(is_fresh) {
                let description = format!("Launching a new EC2 instance.  Status Reason: {error}");
                let message = Some(error.clone());
                self.activities.push(Activity { at, description, cause, status: "Failed", message });
            }
            return false;
        }
        *launched += 1;
        let id = format!("i-{launched:017x}");
        self.record(at, format!("Launching a new EC2 instance: {id}"), cause, "Successful");
        self.machines.push(Machine {
            id,
            zone: self.emptiest_zone(),
            state: "InService".to_owned(),
            is_protected: self.group.protects_new_instances,
        });
        true
    }

    /// Terminates an instance of the group's own choosing, because it has one too many.
    fn shed(&mut self, why: &str) {
        let Some(Machine { id, .. }) = self.victim() else { return };
        let actual = self.members().count();
        let gap = format!(
            "an instance was taken out of service in response to a difference between desired and actual \
             capacity, shrinking the capacity from {actual} to {}",
            actual - 1
        );
        self.terminate(&id, cause(&[why, &gap, &format!("instance {id} was selected for termination")]));
    }

    pub(super) fn take(&mut self, id: &str, loss: Loss) {
        const OUT: &str = "was taken out of service in response to";
        let cause = match loss {
            Loss::HealthCheck => {
                cause(&[&format!("an instance {OUT} an EC2 instance status checks failure")])
            }
            Loss::Spot => cause(&[&format!("an instance {OUT} an EC2 Spot Instance interruption notice")]),
            Loss::InstanceRefresh => cause(&[
                &format!("an instance {OUT} an instance refresh"),
                &format!("instance {id} was selected for termination"),
            ]),
            Loss::Request { shrinks: false } => cause(&[&format!("instance {id} {OUT} a user request")]),
            Loss::Request { shrinks: true } => {
                self.group.desired -= 1;
                let (from, to) = (self.group.desired + 1, self.group.desired);
                cause(&[&format!(
                    "instance {id} {OUT} a user request, shrinking the capacity from {from} to {to}"
                )])
            }
            Loss::Other(text) => text.to_owned(),
        };
        self.terminate(id, cause);
    }

    fn terminate(&mut self, id: &str, cause: String) {
        self.waits.retain(|wait| wait.id != id);
        self.waits.extend(self.hooks.iter().map(|hook| hook.hold(id)));
        let (state, status) = if self.hooks.is_empty() {
            ("Terminating", "InProgress")
        } else {
            (HOOKED, "MidTerminatingLifecycleAction")
        };
        self.set_state(id, state);
        self.record(Timestamp::now(), format!("Terminating EC2 instance: {id}"), cause, status);
    }
}
