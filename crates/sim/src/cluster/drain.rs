//! `kubectl drain --ignore-daemonsets --delete-emptydir-data --force`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::{counted, some_of};
use holdfast_model::{
    Budget, BudgetStatus, Cause, Finding, Key, Kind, Name, Node, Pod, Severity, Taint, Time, well_known,
};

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
        self.api.put(Node { unschedulable: Some(true), taints, ..node.clone() });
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
            let blockers: Vec<_> =
                drain.left.iter().filter_map(|(_, refusal)| self.blocker(refusal.as_ref()?)).collect();
            findings.extend(blockers.iter().map(|(budget, cause)| Finding {
                severity: Severity::Error,
                rule: "drain-blocked",
                object: format!("PodDisruptionBudget/{}", budget.name),
                message: format!("the drain of {node} is blocked: PodDisruptionBudget {budget} {cause}"),
            }));
            let is_there = |pod: &&Arc<Pod>| self.api.pods_on(node).any(|own| own.uid() == pod.uid());
            let remaining: Vec<_> =
                drain.left.iter().map(|(pod, _)| pod).filter(is_there).map(|pod| &pod.meta.key).collect();
            if blockers.is_empty() && !remaining.is_empty() {
                let message = format!(
                    "the drain of {node} has not finished: it still waits for {}",
                    some_of(remaining)
                );
                findings.insert(Finding {
                    severity: Severity::Warning,
                    rule: "drain-unfinished",
                    object: format!("Node/{node}"),
                    message,
                });
            }
        }
        findings
    }

    /// The budget that would refuse the eviction again, and why.
    fn blocker<'a>(&self, refusal: &'a EvictionRefusal) -> Option<(&'a Key, String)> {
        match refusal {
            EvictionRefusal::NotFound => None,
            EvictionRefusal::SeveralBudgets(budgets) => {
                Some((budgets.first()?, "shares a pod with another budget, and the Eviction API refuses such pods".to_owned()))
            }
            EvictionRefusal::Budget(key) => match self.api.store().get::<Budget>(key)?.status {
                BudgetStatus { allowed: 1.., .. } => None,
                BudgetStatus { healthy, desired, .. } if healthy > desired => Some((
                    key,
                    "allows no disruption: unless it gives minAvailable as a number, its pods need an owner that has replicas".to_owned(),
                )),
                BudgetStatus { healthy, desired, .. } => {
                    Some((key, format!("allows no disruption: it needs {} and has {healthy}", counted(desired, "healthy pod"))))
                }
            },
        }
    }
}
