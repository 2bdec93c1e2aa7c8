//! `kubectl drain --ignore-daemonsets --delete-emptydir-data --force`.

mod blockers;
mod holds;
mod turns;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::some_of;
use holdfast_model::{Change, DisruptionLimit, Key, Kind, Map, Name, Node, Object, Pod, Set, Time};
use holdfast_protocol::{Attribution, Cause, EvictionAnswer, Finding, Rule, WebhookMode};

pub use self::blockers::Blocker;
use self::blockers::blocker;
use self::holds::BudgetHold;
pub use self::turns::NodeDrain;
use self::turns::Turns;
pub(crate) use self::turns::node_drains;
use super::{Actor, Cluster, Context, PodTransition, Task};
use crate::api::{Api, EvictionRefusal};

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// How often kubectl looks whether the pods are gone.
const POLL_EVERY: Duration = Duration::from_secs(1);
/// The actor of its evictions.
pub(crate) const DRAINER: &str = "kubectl drain";

/// The runs of `kubectl drain`.
#[derive(Default)]
pub(crate) struct Drains {
    by_node: Map<Name, Drain>,
    turns: Turns,
    holds: Map<Key, BudgetHold>,
}

/// The drain of one node, while it is under way.
struct Drain {
    began: Time,
    /// The pods that were on the node when the drain began, and are not yet gone.
    left: Vec<(Arc<Pod>, Attempt)>,
    /// kubectl has turned to the next node.
    is_over: bool,
}

/// How the last eviction of a pod stands.
enum Attempt {
    /// It has not been tried, or was accepted.
    Clear,
    /// With the number of the call.
    AtWebhook(u64),
    HeldByWebhook(String),
    Refused(EvictionRefusal),
}

impl Attempt {
    /// kubectl tries again only where a budget said "not now".
    fn is_final_refusal(&self) -> bool {
        matches!(self, Self::Refused(EvictionRefusal::SeveralBudgets(_)))
    }
}

impl Drain {
    fn next_try(&self, now: Time) -> Time {
        now.next_tick(self.began, RETRY_AFTER)
    }
}

fn evict(api: &mut Api, pod: &Pod, node: &Name) -> Attempt {
    let attribution =
        Attribution::observed(Cause::Eviction, DRAINER, format!("evicted by the drain of {node}"));
    api.evict(&pod.meta.key, attribution).map_or_else(Attempt::Refused, |()| Attempt::Clear)
}

impl Actor for Drains {
    type Key = Name;

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: ()) {
        if let Some(Object::DisruptionLimit(_) | Object::Budget(_)) = change.latest() {
            self.wake_for_retry(cx);
        }
    }

    fn on_pod_transition(&mut self, cx: &mut Context, change: &PodTransition<'_>) {
        let Some(node) = &change.pod.node else { return };
        let Some(drain) = self.by_node.get(node) else { return };
        let is_gone = |pod: &Pod| cx.api.store().pod(&pod.meta.key, pod.uid()).is_none();
        if drain.left.iter().all(|(pod, attempt)| attempt.is_final_refusal() || is_gone(pod)) {
            cx.tasks.add(cx.api.now.next_tick(drain.began, POLL_EVERY), Task::Drain(node.clone()));
        }
        self.wake_for_retry(cx);
    }

    fn sync(&mut self, cx: &mut Context, node: &Name, _: ()) -> Option<Time> {
        let (api, drain) = (&mut cx.api, self.by_node.get_mut(node)?);
        let is_enforced = api.settings().eviction_webhook == WebhookMode::Enforce;
        drain.left.retain_mut(|(pod, attempt)| {
            let Some(current) = api.store().pod(&pod.meta.key, pod.uid()) else { return false };
            match attempt {
                _ if current.is_terminating() => *attempt = Attempt::Clear,
                Attempt::Refused(EvictionRefusal::SeveralBudgets(_)) | Attempt::AtWebhook(_) => {}
                _ if !is_enforced => *attempt = evict(api, pod, node),
                _ => *attempt = Attempt::AtWebhook(cx.webhook_calls.make(pod)),
            }
            true
        });
        let is_just_over = !drain.is_over && drain.left.iter().all(|(_, attempt)| attempt.is_final_refusal());
        drain.is_over |= is_just_over;
        if drain.left.is_empty() {
            self.by_node.shift_remove(node);
            self.note_drained(cx, node);
        }
        self.note_holds(cx);
        if is_just_over {
            self.begin_next_turn(cx);
        }
        None
    }
}

impl Drains {
    pub(crate) fn begin_drain(&mut self, cx: &mut Context, node: &Node) {
        cordon(cx, node.meta.name());
        self.list_for_eviction(cx, node.meta.name());
        cx.wake(Task::Drain(node.meta.name().clone()));
    }

    pub(super) fn list_for_eviction(&mut self, cx: &mut Context, name: &Name) {
        let pods = cx.api.pods_on(name).filter(|pod| !pod.mirror && !pod.meta.is_owned_by(Kind::DaemonSet));
        let left = pods.map(|pod| (pod.clone(), Attempt::Clear)).collect();
        self.by_node.insert(name.clone(), Drain { began: cx.now(), left, is_over: false });
    }

    /// kubectl retries every five seconds. Only the retries that could end differently are played.
    pub(super) fn wake_for_retry(&self, cx: &mut Context) {
        for (node, drain) in &self.by_node {
            cx.tasks.add(drain.next_try(cx.api.now), Task::Drain(node.clone()));
        }
    }

    /// The webhook has answered, or cannot. Returns the pod, if it was then evicted.
    pub(super) fn on_answer(
        &mut self,
        cx: &mut Context,
        id: u64,
        answer: EvictionAnswer,
    ) -> Option<Arc<Pod>> {
        let is_it = |attempt: &Attempt| matches!(attempt, Attempt::AtWebhook(call) if *call == id);
        let has_it = |drain: &Drain| drain.left.iter().any(|(_, attempt)| is_it(attempt));
        let (node, drain) = self.by_node.iter_mut().find(|(_, drain)| has_it(drain))?;
        let next_try = drain.next_try(cx.api.now);
        let (pod, attempt) = drain.left.iter_mut().find(|(_, attempt)| is_it(attempt))?;
        *attempt = match answer {
            EvictionAnswer::Refused(why) => {
                // Time alone ends no pause.
                if DisruptionLimit::pausing(cx.api.store()).is_none() {
                    cx.tasks.add(next_try, Task::Drain(node.clone()));
                }
                Attempt::HeldByWebhook(why)
            }
            EvictionAnswer::Granted | EvictionAnswer::LetThrough => evict(&mut cx.api, pod, node),
        };
        let evicted = matches!(attempt, Attempt::Clear).then(|| pod.clone());
        self.note_holds(cx);
        evicted
    }

    /// The calls that were on their way are lost. Unless the API server is too, they fail open.
    pub(super) fn drop_webhook_calls(&mut self, cx: &mut Context, fail_open: bool) {
        for (node, drain) in &mut self.by_node {
            let waiting =
                drain.left.iter_mut().filter(|(_, attempt)| matches!(attempt, Attempt::AtWebhook(_)));
            for (pod, attempt) in waiting {
                *attempt = if fail_open { evict(&mut cx.api, pod, node) } else { Attempt::Clear };
            }
        }
        self.wake_for_retry(cx);
    }

    /// Whether time alone will take some drain further.
    pub(crate) fn wait_out_grace(&self, cx: &Context) -> bool {
        let mut pods = self.by_node.keys().flat_map(|node| self.left_to_drain(cx, node));
        pods.any(|pod| cx.api.grace_end(pod) > Some(cx.now()))
    }

    fn left_to_drain<'a>(&self, cx: &'a Context, node: &Name) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.attempts_on(node).filter_map(|(pod, _)| cx.api.store().pod(&pod.meta.key, pod.uid()))
    }

    fn attempts_on(&self, node: &Name) -> impl Iterator<Item = &(Arc<Pod>, Attempt)> + use<'_> {
        self.by_node.get(node).into_iter().flat_map(|drain| &drain.left)
    }
}

pub(super) fn cordon(cx: &mut Context, name: &Name) {
    let Some(node) = cx.node(name) else { return };
    let mut cordoned = Node { unschedulable: Some(true), ..Node::clone(node) };
    cordoned.taints = cordoned.reconciled_taints();
    cx.api.put(cordoned);
}

/// What keeps each drain that is unfinished at the end.
pub(crate) fn drain_findings(cluster: &Cluster) -> BTreeSet<Finding> {
    let mut findings = BTreeSet::new();
    for (node, drain) in &cluster.drains.by_node {
        let blockers = blockers_of(cluster, node);
        for Blocker { budget, cause, .. } in &blockers {
            let message = format!("the drain of {node} is blocked: PodDisruptionBudget {budget} {cause}");
            let object = format!("PodDisruptionBudget/{}", budget.name);
            findings.insert(Finding::error(Rule::DrainBlocked, object, message));
        }
        let remaining: Vec<_> =
            cluster.drains.left_to_drain(&cluster.cx, node).map(|pod| &pod.meta.key).collect();
        if blockers.is_empty() && !remaining.is_empty() {
            let hold = drain.left.iter().find_map(|(_, attempt)| match attempt {
                Attempt::HeldByWebhook(why) => Some(format!(", and {why}")),
                _ => None,
            });
            let is_down =
                cluster.cx.is_silent(node) || cluster.cx.node(node).is_some_and(|node| !node.is_ready());
            let otherwise = if is_down { ", and the node is not Ready, so nothing stops them" } else { "" };
            let (pods, hold) = (some_of(remaining), hold.as_deref().unwrap_or(otherwise));
            let message = format!("the drain of {node} has not finished: it still waits for {pods}{hold}");
            findings.insert(Finding::warning(Rule::DrainUnfinished, format!("Node/{node}"), message));
        }
    }
    findings
}

/// The budgets that would refuse an eviction again.
pub(super) fn blockers_of(cluster: &Cluster, node: &Name) -> Set<Blocker> {
    let blocker = |(_, attempt): &(_, Attempt)| match attempt {
        Attempt::Refused(refusal) => blocker(cluster, refusal),
        _ => None,
    };
    cluster.drains.attempts_on(node).filter_map(blocker).collect()
}
