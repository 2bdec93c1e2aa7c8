//! Follows each new instance until it is a Ready node, and removes those that never become one.

use std::time::Duration;

use holdfast_model::{Aspect, AutoscalerEvent, Finding, Instance, InstanceState, Name, Set, format_duration};

use crate::Shared;
use crate::autoscaler::Autoscaler;
use crate::autoscaler::down::{Headcount, Keep};
use crate::autoscaler::fleet::{Group, Stage};

/// While we could not reach the API server, a kubelet may not have reached it either.
const TIME_TO_REGISTER: Duration = Duration::from_secs(60);

impl Autoscaler {
    pub(super) fn follow_newcomers(&mut self, shared: &mut Shared, group: &mut Group) {
        let (now, patience, name) = (shared.now, group.settings.max_provision_time, group.name().clone());
        let is_read = self.cloud.outage.is_none();
        let heard_by = self.sighted_since + TIME_TO_REGISTER;
        let journal = self.records.of(&name);
        let mut earlier = std::mem::take(&mut journal.unregistered);
        let failed_at = journal.backoff.as_ref().map(|backoff| backoff.since);
        let mut failure = None;
        for member in &mut group.members {
            let id = Name::from(member.instance.id());
            let first_seen = earlier.remove(&id);
            let since = first_seen.unwrap_or(now);
            let late = |what| format!("instance {id} {what} in {}", format_duration(patience)).into();
            match (member.stage, &member.instance.state) {
                (Stage::Unregistered, InstanceState::Failed(why)) => {
                    member.stage = Stage::Stillborn;
                    if failed_at < Some(since) {
                        failure = Some((AutoscalerEvent::ScaleUpFailed, why.clone()));
                    }
                }
                (Stage::Unregistered, _)
                    if is_read && self.next_scan.has_come(now, (since + patience).max(heard_by)) =>
                {
                    member.stage = Stage::Stillborn;
                    if failed_at < Some(since + patience) && !self.bereft.contains_key(&id) {
                        failure = Some((AutoscalerEvent::ScaleUpTimedOut, late("did not register")));
                    }
                }
                (Stage::Unregistered | Stage::Starting, _) => {}
                (stage, _) => {
                    let ready = member.node.as_ref().and_then(|node| node.condition(Aspect::Ready)?.since);
                    match first_seen.map(|_| stage) {
                        Some(Stage::Ready) => {
                            journal.boot_seconds = Some(ready.unwrap_or(now).since(since).as_secs())
                        }
                        Some(Stage::Unready) => {
                            failure = Some((AutoscalerEvent::ScaleUpTimedOut, late("was not Ready")))
                        }
                        _ => {}
                    }
                    continue;
                }
            }
            if member.node.is_some() {
                self.bereft.swap_remove(&id);
            }
            if first_seen.is_some() || member.node.is_none() {
                journal.unregistered.insert(id, since);
            }
        }
        if let Some((event, why)) = failure {
            self.back_off(shared, &name, event, why);
        }
    }

    pub(super) fn remove_stillborn(
        &mut self,
        shared: &mut Shared,
        group: &Group,
        anonymous: Option<&Name>,
        findings: &mut Vec<Finding>,
    ) {
        let name = group.name();
        let stillborn: Set<&str> = group
            .members
            .iter()
            .filter(|own| own.stage == Stage::Stillborn)
            .map(|own| own.instance.id())
            .collect();
        let intended = self.records.of(name).terminations.iter().filter(|(_, own)| own.node.is_none());
        let spared: Vec<Name> =
            intended.map(|(id, _)| id.clone()).filter(|id| !stillborn.contains(&**id)).collect();
        spared.iter().for_each(|id| self.drop_intent(name, id));
        if stillborn.is_empty() {
            return;
        }
        let mut headcount = self.headcount(shared, &group.cloud, None);
        for member in group.members.iter().filter(|member| member.stage == Stage::Stillborn) {
            let (instance, id) = (&member.instance, member.instance.id());
            if self.is_terminating(name, id) {
                continue;
            }
            let obstacle = match (self.obstacle(shared, &headcount, group, instance), anonymous) {
                (_, Some(node)) => format!("it could be node {node}, which has no spec.providerID"),
                (Some(keep), _) => {
                    self.next_scan.set(keep.until());
                    keep.to_string()
                }
                (None, None) => {
                    headcount.take(instance);
                    if self.intend_termination(shared, name, id, None) {
                        self.terminate(shared, name, instance, None);
                    }
                    continue;
                }
            };
            self.drop_intent(name, id);
            let message =
                format!("instance {id} of group {name} has no Node, and is not terminated: {obstacle}");
            findings.push(group.cloud.finding("instance-unregistered", message));
        }
    }

    fn obstacle(
        &self,
        shared: &Shared,
        headcount: &Headcount,
        group: &Group,
        instance: &Instance,
    ) -> Option<Keep> {
        let is_forced = group.settings.forces_unregistered_out;
        let of_size = headcount
            .check(instance)
            .err()
            .filter(|keep| !(is_forced && matches!(keep, Keep::Minimum { .. })));
        let retry_at = self.records.journal.groups.get(group.name()).and_then(|own| own.scale_down_failed);
        let retry_at =
            retry_at.map(|at| at + group.settings.delay_after_failure).filter(|at| shared.now < *at);
        let after_failure = retry_at.map(|until| Keep::Delay {
            setting: "scale-down-delay-after-failure",
            group: group.name().clone(),
            until,
        });
        self.standstill(shared).or(of_size).or(after_failure)
    }
}
