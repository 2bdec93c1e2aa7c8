//! `kubectl drain --ignore-daemonsets --delete-emptydir-data --force`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::{counted, some_of};
use holdfast_model::{Budget, Cause, Finding, Key, Kind, Name, Node, Pod, Severity, Taint, Time, well_known};

use super::{Cluster, Task};
use crate::api::{Death, EvictionRefusal};

const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Drain {
    began: Time,
    /// The pods that were on the node when the drain began, and are not yet gone.
    left: Vec<(Arc<Pod>, Option<EvictionRefusal>)>,
}

impl Cluster {
    pub(crate) fn begin_drain(&mut self, node: &Node) {
        let (name, cordon) = (node.meta.name(), Taint::no_schedule(well_known::UNSCHEDULABLE));
        let taints = node.taints.iter().filter(|taint| **taint != cordon).chain([&cordon]).cloned().collect();
        self.api.put(Node { cordoned: true, taints, ..node.clone() });
        let pods = self.api.pods_on(name).filter(|pod| !pod.mirror && !pod.meta.is_owned_by(Kind::DaemonSet));
        self.drains.insert(
            name.clone(),
            Drain { began: self.now(), left: pods.map(|pod| (pod.clone(), None)).collect() },
        );
        self.wake(Task::Drain(name.clone()));
    }

    /// kubectl retries every five seconds. Only the retries that follow a change are played.
    pub(super) fn wake_drains(&mut self) {
        let now = self.now();
        for (node, drain) in &self.drains {
            let tries = now.since(drain.began).as_secs() / RETRY_AFTER.as_secs() + 1;
            self.tasks.add(
                drain.began + Duration::from_secs(tries * RETRY_AFTER.as_secs()),
                Task::Drain(node.clone()),
            );
        }
    }

    pub(super) fn continue_drain(&mut self, node: &Name) -> Option<Time> {
        let (api, drain) = (&mut self.api, self.drains.get_mut(node)?);
        drain.left.retain_mut(|(pod, refusal)| {
            let Some(current) =
                api.store().get::<Pod>(&pod.meta.key).filter(|current| current.uid() == pod.uid())
            else {
                return false;
            };
            if current.is_terminating() {
                *refusal = None;
            } else if !matches!(refusal, Some(EvictionRefusal::SeveralBudgets(_))) {
                let death = Death::observed(
                    Cause::Eviction,
                    "kubectl drain",
                    format!("evicted by the drain of {node}"),
                );
                *refusal = api.evict(&pod.meta.key, death).err();
            }
            true
        });
        if drain.left.is_empty() {
            self.drains.shift_remove(node);
        }
        None
    }

    /// What keeps each drain that is unfinished at the end.
    pub(crate) fn drain_findings(&self) -> BTreeSet<Finding> {
        let mut findings = BTreeSet::new();
        for (node, drain) in &self.drains {
            let mut report = |severity, rule, object, message| {
                findings.insert(Finding { severity, rule, object, message })
            };
            let refusals: BTreeSet<(&Key, bool)> = (drain.left.iter())
                .filter_map(|(_, refusal)| match refusal.as_ref()? {
                    EvictionRefusal::Budget(budget) => Some((budget, false)),
                    EvictionRefusal::SeveralBudgets(budgets) => budgets.first().zip(Some(true)),
                    EvictionRefusal::NotFound => None,
                })
                .collect();
            for &(key, is_one_of_several) in &refusals {
                let status = self
                    .api
                    .store()
                    .get::<Budget>(key)
                    .map(|budget| budget.status.clone())
                    .unwrap_or_default();
                let cause = match is_one_of_several {
                    true => {
                        "shares a pod with another budget, and the Eviction API refuses such pods".to_owned()
                    }
                    false => format!(
                        "allows no disruption: it needs {} and has {}",
                        counted(status.desired, "healthy pod"),
                        status.healthy
                    ),
                };
                let message = format!("the drain of {node} is blocked: PodDisruptionBudget {key} {cause}");
                report(
                    Severity::Error,
                    "drain-blocked",
                    format!("PodDisruptionBudget/{}", key.name),
                    message,
                );
            }
            let remaining: Vec<_> =
                self.api.pods_on(node).filter(|pod| pod.is_terminating()).map(|pod| &pod.meta.key).collect();
            if refusals.is_empty() && !remaining.is_empty() {
                let message =
                    format!("the drain of {node} still waits for {} to terminate", some_of(remaining));
                report(Severity::Warning, "drain-unfinished", format!("Node/{node}"), message);
            }
        }
        findings
    }
}
