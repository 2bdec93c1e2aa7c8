//! `kubectl drain --ignore-daemonsets --delete-emptydir-data --force`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::{counted, some_of};
use holdfast_model::{
    Account, Answer, Budget, BudgetStatus, Cause, DisruptionLimit, Eviction, Finding, Key, Kind, Name, Node,
    Pod, Severity, Time, Webhook,
};

use super::{Cluster, Task};
use crate::api::{Api, EvictionRefusal};

const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Drain {
    began: Time,
    /// The pods that were on the node when the drain began, and are not yet gone.
    left: Vec<(Arc<Pod>, Attempt)>,
}

/// How the last eviction of a pod stands.
enum Attempt {
    /// It has not been tried, or was accepted.
    Clear,
    AtWebhook {
        id: u64,
    },
    HeldByWebhook(String),
    Refused(EvictionRefusal),
}

impl Drain {
    fn next_try(&self, now: Time) -> Time {
        let tries = now.since(self.began).as_secs() / RETRY_AFTER.as_secs() + 1;
        self.began + Duration::from_secs(tries * RETRY_AFTER.as_secs())
    }
}

fn evict(api: &mut Api, pod: &Pod, node: &Name) -> Attempt {
    let account =
        Account::observed(Cause::Eviction, "kubectl drain", format!("evicted by the drain of {node}"));
    api.evict(&pod.meta.key, account).map_or_else(Attempt::Refused, |()| Attempt::Clear)
}

impl Cluster {
    pub(crate) fn begin_drain(&mut self, node: &Node) {
        let (name, mut cordoned) = (node.meta.name(), Node { unschedulable: Some(true), ..node.clone() });
        cordoned.taints = cordoned.taints_in_line();
        self.api.put(cordoned);
        let pods = self.api.pods_on(name).filter(|pod| !pod.mirror && !pod.meta.is_owned_by(Kind::DaemonSet));
        let left = pods.map(|pod| (pod.clone(), Attempt::Clear)).collect();
        self.drains.insert(name.clone(), Drain { began: self.now(), left });
        self.wake(Task::Drain(name.clone()));
    }

    /// kubectl retries every five seconds. Only the retries that could end differently are played.
    pub(super) fn wake_drains(&mut self) {
        for (node, drain) in &self.drains {
            self.tasks.add(drain.next_try(self.api.now), Task::Drain(node.clone()));
        }
    }

    pub(super) fn continue_drain(&mut self, node: &Name) -> Option<Time> {
        let (api, drain) = (&mut self.api, self.drains.get_mut(node)?);
        let is_enforced = api.settings().eviction_webhook == Webhook::Enforce;
        drain.left.retain_mut(|(pod, attempt)| {
            let Some(current) = api.store().pod(&pod.meta.key, pod.uid()) else { return false };
            match attempt {
                _ if current.is_terminating() => *attempt = Attempt::Clear,
                Attempt::Refused(EvictionRefusal::SeveralBudgets(_)) | Attempt::AtWebhook { .. } => {}
                _ if !is_enforced => *attempt = evict(api, pod, node),
                _ => {
                    self.webhook_calls_made += 1;
                    let id = self.webhook_calls_made;
                    self.webhook_calls.push(Eviction {
                        id,
                        pod: pod.meta.key.clone(),
                        uid: None,
                        is_dry_run: false,
                    });
                    *attempt = Attempt::AtWebhook { id };
                }
            }
            true
        });
        if drain.left.is_empty() {
            self.drains.shift_remove(node);
        }
        None
    }

    /// The webhook has answered, or cannot. Returns the pod, if it was then evicted.
    pub(crate) fn on_answer(&mut self, answered: u64, answer: Answer) -> Option<Arc<Pod>> {
        if self.descheduler_calls.contains_key(&answered) {
            return self.answer_descheduler(answered, &answer);
        }
        let is_it = |attempt: &Attempt| matches!(attempt, Attempt::AtWebhook { id } if *id == answered);
        let (node, drain) =
            self.drains.iter_mut().find(|(_, own)| own.left.iter().any(|(_, own)| is_it(own)))?;
        let next_try = drain.next_try(self.api.now);
        let (pod, attempt) = drain.left.iter_mut().find(|(_, attempt)| is_it(attempt))?;
        *attempt = match answer {
            Answer::Refused(why) => {
                // Time alone ends no pause.
                if DisruptionLimit::pausing(self.api.store()).is_none() {
                    self.tasks.add(next_try, Task::Drain(node.clone()));
                }
                Attempt::HeldByWebhook(why)
            }
            Answer::Granted | Answer::LetThrough => evict(&mut self.api, pod, node),
        };
        matches!(attempt, Attempt::Clear).then(|| pod.clone())
    }

    /// The calls that were on their way are lost. Unless the API server is too, they fail open.
    pub(crate) fn drop_webhook_calls(&mut self, fail_open: bool) {
        self.drop_descheduler_calls(fail_open);
        for (node, drain) in &mut self.drains {
            for (pod, attempt) in
                drain.left.iter_mut().filter(|(_, own)| matches!(own, Attempt::AtWebhook { .. }))
            {
                *attempt = if fail_open { evict(&mut self.api, pod, node) } else { Attempt::Clear };
            }
        }
        self.wake_drains();
    }

    /// What keeps each drain that is unfinished at the end.
    pub(crate) fn drain_findings(&self) -> BTreeSet<Finding> {
        let mut findings = BTreeSet::new();
        for (node, drain) in &self.drains {
            let blockers: Vec<_> =
                drain.left.iter().filter_map(|(_, attempt)| self.blocker(attempt)).collect();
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
                let hold = drain.left.iter().find_map(|(_, attempt)| match attempt {
                    Attempt::HeldByWebhook(why) => Some(format!(", and {why}")),
                    _ => None,
                });
                let message = format!(
                    "the drain of {node} has not finished: it still waits for {}{}",
                    some_of(remaining),
                    hold.unwrap_or_default()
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
    fn blocker<'a>(&self, attempt: &'a Attempt) -> Option<(&'a Key, String)> {
        let Attempt::Refused(refusal) = attempt else { return None };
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
